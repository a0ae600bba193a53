"""Runs a whole model with its layers' winners, checks its answer and times it."""
