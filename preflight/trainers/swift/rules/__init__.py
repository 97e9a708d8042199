"""What ms-swift refuses between its start and the first step, by topic."""
