"""What `run --cluster` or `compare --cluster` asks of the head."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from curriculum_search.space.comparison import Comparison, Design
from curriculum_search.space.space import Space
from trainers.config.file import RecipeFile
from trainers.files import name_of

INBOX = "inbox"


class Request(BaseModel, frozen=True):
    space: Path
    editions: list[dict[str, Any]]
    """The space's values, with --set applied and its plugins' text, and then those of any space
    that the command used to stand for. The data's paths are the laptop's, and are never read."""
    recipes: dict[str, dict[str, Any]]
    """In place of those, the values of a comparison's recipes, by name."""
    seeds: int
    datasets: list[str]
    """The keys of the prepared data, which has been sent to the inbox."""
    origin: Path | None
    out: Path
    store: str
    again: str
    """The command as the user typed it."""

    def designs(self) -> list[Design]:
        if not self.recipes:
            return [Space(RecipeFile(self.space, values)) for values in self.editions]
        files = {name: RecipeFile(Path(f"{name}.yaml"), own) for name, own in self.recipes.items()}
        return [Comparison({name: Space(file) for name, file in files.items()}, self.seeds)]

    @property
    def name(self) -> str:
        return name_of(self.model_dump(mode="json", exclude={"again", "space"}))
