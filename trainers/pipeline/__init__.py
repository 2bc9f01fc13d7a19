"""From a recipe to a model folder, through the graph of artefacts in the store."""
