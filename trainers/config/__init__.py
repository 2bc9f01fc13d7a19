"""The recipe, its YAML file, and which of its settings have an effect. No torch."""
