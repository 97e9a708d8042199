"""Measures the real trainers' commands on a GPU that has no network."""
