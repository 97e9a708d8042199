"""How a job treats a vision tower, and the pictures that its rows feed to it."""
