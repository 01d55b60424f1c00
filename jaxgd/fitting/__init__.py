"""What follows a fit: the errors of its parameters."""
