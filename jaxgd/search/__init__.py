"""Drawing starts, and telling minima apart."""
