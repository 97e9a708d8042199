"""The places where a model is found: a folder, a download cache, the catalogue and the hub."""
