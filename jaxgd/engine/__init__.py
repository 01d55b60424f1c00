"""The loop, the lane pool, the verdict, and the ways of running them."""
