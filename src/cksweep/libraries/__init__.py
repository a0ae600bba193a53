"""Other libraries as competitors: which can solve a problem, and the process in which one runs."""
