"""The build system: a recipe's models, corpora and scores as a graph of cached artefacts."""
