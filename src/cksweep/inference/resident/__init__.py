"""Runs many short launches as one, where the driver takes longer to launch them than they take to run."""
