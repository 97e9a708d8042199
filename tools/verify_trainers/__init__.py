"""Runs right and wrong commands through the real trainers, and compares preflight with what happened."""
