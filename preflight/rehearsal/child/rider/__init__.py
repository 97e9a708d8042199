"""The code that rides in each Python process of a tried command. Like all of `child`, it imports no preflight."""
