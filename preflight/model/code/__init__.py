"""Reading a model's custom code without running it."""
