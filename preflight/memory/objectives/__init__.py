"""The passes of a step, for each task that does more than predict the next token. Each module has its `PASSES`."""
