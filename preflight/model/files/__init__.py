"""Reading a checkpoint's files without loading its weights."""
