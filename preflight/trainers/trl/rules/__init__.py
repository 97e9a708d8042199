"""What TRL refuses between its start and the first step, as read from each minor release."""
