"""A study's trials, and their records in the store."""
