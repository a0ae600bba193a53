"""Runs, checks and times a language model, whose state stays on the device."""
