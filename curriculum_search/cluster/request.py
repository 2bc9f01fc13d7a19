"""What `run --cluster` or `compare --cluster` asks of the head."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from trainers.config.file import RecipeFile
from trainers.files import name_of

INBOX = "inbox"


class Request(BaseModel, frozen=True):
    space: Path
    values: dict[str, Any]
    """The space's, with --set applied and its plugins' text. The data's paths are the laptop's, and
    are never read."""
    changes: list[str] | None
    """The keys that were set, if it is a space that we ship."""
    recipes: dict[str, dict[str, Any]]
    """In place of those, the values of a comparison's recipes, by name."""
    seeds: int
    first_seed: int | None
    datasets: list[str]
    """The keys of the prepared data, which has been sent to the inbox."""
    origin: Path | None
    out: Path
    store: str
    again: str
    """The command as the user typed it."""

    def subject(self) -> StudySpec:
        if not self.recipes:
            file = RecipeFile(self.space, self.values, overridden=self.changes or [])
            return StudySpec(Space(file, is_shipped=self.changes is not None))
        files = {name: RecipeFile(Path(f"{name}.yaml"), own) for name, own in self.recipes.items()}
        spaces = {name: Space(file) for name, file in files.items()}
        return StudySpec.comparison(spaces, self.seeds, self.first_seed)

    @property
    def name(self) -> str:
        return name_of(self.model_dump(mode="json", exclude={"again", "space", "changes"}))
