"""On PYTHONPATH of a measured job. It holds nothing else, so it can't shadow a library."""
