"""Turning variables, experiment files and tensors into problems."""
