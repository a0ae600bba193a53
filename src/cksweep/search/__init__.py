"""Chooses what to try next. Nothing here knows of devices or programs."""
