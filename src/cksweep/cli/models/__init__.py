"""The commands that run whole models."""
