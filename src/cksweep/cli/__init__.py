"""The `cksweep` command."""
