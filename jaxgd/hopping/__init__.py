"""Basin hopping for one walker. The engine runs the descents between its hops."""
