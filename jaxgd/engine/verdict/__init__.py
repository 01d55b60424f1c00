"""What is claimed for an end: a quick screen, and thorough probes for the doubtful cases."""
