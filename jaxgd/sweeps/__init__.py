"""Many starts: blocks, threads and devices, traced calls, progress and checkpoints."""
