"""Following a shell script as bash would, up to the commands that it starts. None of them is run."""

UNKNOWN = "\0"  # stands in a word for what only running something would tell; no real argument can hold it
LENGTH_LIMIT = 128 * 1024
MOST_NESTED = 16
# An environment that a script activates is recorded in the variables that activation really sets.
VIRTUAL_ENV, CONDA_ENV = "VIRTUAL_ENV", "CONDA_DEFAULT_ENV"
