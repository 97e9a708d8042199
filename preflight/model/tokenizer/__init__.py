"""Reading a tokenizer's files without loading it."""
