"""Judging a trainer's keys and values as its own parser would. Each trainer's parser.py says how that one behaves."""
