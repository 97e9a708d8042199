"""The one command that fixes every finding about versions."""
