"""What is kept on disk: journals and finished records."""
