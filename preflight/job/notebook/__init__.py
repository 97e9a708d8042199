"""Reading a notebook: its cells, its magics, and the shell lines that install packages or start the training."""
