"""Checkpoints of noise, with made-up tokenizers."""
