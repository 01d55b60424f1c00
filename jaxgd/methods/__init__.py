"""The method protocol, and one file for each method."""
