"""Holds a whole model's outputs to its reference's."""
