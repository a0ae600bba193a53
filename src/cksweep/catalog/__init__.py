"""Program folders: their descriptions, sources and Python functions."""
