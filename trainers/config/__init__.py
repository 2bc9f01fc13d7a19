"""The recipe (a training configuration), its YAML file, and its validation. Imports no torch."""
