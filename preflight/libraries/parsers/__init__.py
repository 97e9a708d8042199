"""What a trainer's parser takes: read from installed source, or from the facts of its releases."""
