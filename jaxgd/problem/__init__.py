"""The user's function as a flat problem: pytrees, closures, bounds and derivatives."""
