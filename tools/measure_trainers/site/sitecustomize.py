"""Starts the probe in each Python process of a measured job."""

from tools.measure_trainers.probe import start

start()
