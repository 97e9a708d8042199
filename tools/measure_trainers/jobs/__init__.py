"""The jobs to measure, in the order of their importance."""
