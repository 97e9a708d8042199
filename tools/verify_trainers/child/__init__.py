"""Scripts that the interpreter of a stack runs. They import nothing of preflight."""
