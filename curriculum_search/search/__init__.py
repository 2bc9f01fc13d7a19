"""Many recipes, and which of them is best."""
