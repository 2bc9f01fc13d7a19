"""Writing results among the user's own files."""
