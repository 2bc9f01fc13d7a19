"""Search spaces: their ranges, their samples, and the starter space for a new corpus."""
