"""What may leave the machine in a report, and how the rest is hidden."""
