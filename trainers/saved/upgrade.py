"""What a model folder from an earlier release does not say about itself."""

from pathlib import Path

from trainers.files import read_json
from trainers.pipeline.graph import Graph
from trainers.saved.model_files import BEGUN, DESCRIPTION, LOCK, ModelDescription


def recipe_version(folder: Path) -> int | None:
    """The format of the recipe that `train` began the folder with, if it has."""
    if (folder / BEGUN).exists():
        return int(read_json(folder / BEGUN))
    if (folder / DESCRIPTION).exists():
        return 1 if ModelDescription.read(folder).version == 1 else None
    return 1 if (folder / LOCK).exists() else None


def identities(graph: Graph) -> tuple[str, ...]:
    """Those that a folder of this model may have. The first ones counted unused settings too."""
    return graph.identity, graph.identity_under(graph.as_written)
