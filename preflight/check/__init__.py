"""One check from start to end: gather the facts, assess them, and decide."""
