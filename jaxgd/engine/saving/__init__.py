"""Checkpoints, and knowing the sweep that one belongs to."""
