"""What every stage uses. Nothing here knows about a job."""
