"""Spaces: their ranges, their samples, and a first one for a corpus."""
