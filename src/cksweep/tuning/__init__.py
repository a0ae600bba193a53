"""Searching, checking and timing one problem on one device."""
