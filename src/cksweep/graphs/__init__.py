"""Turns a whole model into steps: problems for the tuned programs, and generated kernels between them."""
