"""The sizes and layers of a model, by its family."""
