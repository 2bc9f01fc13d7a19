"""The request for a study, as the commands, the Python API and a cluster's head all state it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from curriculum_search.formatting import format_command
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec, comparison_name
from curriculum_search.space.starter import command_line_settings, study_name
from trainers.config.file import RecipeFile, value_at
from trainers.errors import InputError
from trainers.files import content_hash

INBOX = Path("inbox")
"""The folder on a cluster's head that receives requests and their encoded corpora."""
REQUEST_VERSION = 3
"""The version of the JSON that is sent to a head. Raise it when a field changes."""


@dataclass(frozen=True)
class Upload:
    """A study that was resolved on the user's machine and sent to a cluster's head.

    Its values have the overrides applied and hold their plugins' source. Their data paths are those
    of the user's machine, and are never read.
    """

    path: Path
    """The file of the space, which gives the study its name."""
    values: dict[str, Any]
    """The contents of that file."""
    changes: list[str] | None
    """The keys that were overridden, if the space ships with the package. Otherwise None."""
    recipes: dict[str, dict[str, Any]]
    """The values of a comparison's recipes, by name. Empty in a search."""
    seeds: int
    """The number of seeds that each compared recipe is trained on."""
    first_seed: int
    dataset_keys: list[str]
    """The dataset of the space, or of each compared recipe."""
    sent_keys: list[str]
    """The datasets and features that are in the head's inbox."""

    @classmethod
    def from_spec(cls, spec: StudySpec, dataset_keys: list[str], sent_keys: list[str]) -> Self:
        return cls(
            path=spec.space.file.path,
            values=spec.space.file.versioned_values,
            changes=spec.overridden_keys,
            recipes={name: space.file.versioned_values for name, space in spec.compared.items()},
            seeds=spec.search.initial_seed_count,
            first_seed=spec.first_seed,
            dataset_keys=dataset_keys,
            sent_keys=sent_keys,
        )

    def spec(self) -> StudySpec:
        """Rebuild the study's spec on the head."""
        if not self.recipes:
            file = RecipeFile(self.path, self.values, overridden=self.changes or [])
            return StudySpec(Space(file, is_shipped=self.changes is not None))
        recipes = {
            name: Space(RecipeFile(Path(f"{name}.yaml"), values))
            for name, values in self.recipes.items()
        }
        return StudySpec.comparison(recipes, self.seeds, self.first_seed)


@dataclass(frozen=True)
class StudyRequest:
    """The inputs and locations of a study. A field that matches an option has its meaning.

    The study is of the first of these that is given: `upload`, `recipes`, `corpus` or `space`.
    """

    space: str = "demo"
    scale: float | None = None
    corpus: dict[str, Any] | None = None
    """A `data` section, from `--train` and the like, for which a space is generated."""
    recipes: list[str] = field(default_factory=list)
    """The files to compare."""
    seeds: int = 5
    upload: Upload | None = None
    data: Path | None = None
    overrides: list[str] = field(default_factory=list)
    """Assignments such as `curriculum.window=3`, applied in order."""
    hours: float | None = None
    out: Path | None = None
    store: str | None = None
    origin: Path | None = None
    """The folder of a study whose store and trials are taken over."""
    typed_command: str | None = None
    """The command as the user typed it, if the request comes from one."""

    def __post_init__(self) -> None:
        if self.hours is not None and not 0 < self.hours < math.inf:
            raise InputError(f"--hours is {self.hours:g}. Give a number above 0, such as 1 or 0.5.")
        if self.origin and self.store:
            raise InputError("--from takes over that study's store. Leave out --store.")

    @classmethod
    def from_json(cls, text: str) -> Self:
        return TypeAdapter(cls).validate_json(text)

    def to_json(self) -> str:
        return TypeAdapter(StudyRequest).dump_json(self).decode()

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two uploads of the same study, however they were typed."""
        excluded_fields: dict[str, Any] = {"typed_command": True, "upload": {"path", "changes"}}
        return content_hash(
            TypeAdapter(StudyRequest).dump_python(self, mode="json", exclude=excluded_fields)
        )

    @property
    def folder(self) -> Path:
        """The study's folder: `out`, or by default a folder under studies/."""
        if self.out:
            return self.out
        if self.recipes:
            return Path("studies", comparison_name(self.recipes))
        if self.corpus is not None:
            return Path("studies", study_name(self.corpus_file()))
        suffix = "" if self.scale is None else f"-scale-{self.scale:g}"
        return Path("studies", Path(self.space).stem + suffix)

    @property
    def resume_command(self) -> str:
        """The command that messages offer for resuming the study."""
        assignments = (f"--set={assignment}" for assignment in self.overrides)
        options = {"out": self.out, "data": self.data, "store": self.store, "hours": self.hours}
        return self.typed_command or format_command("run", self.space, *assignments, **options)

    @property
    def sets_trials(self) -> bool:
        """Whether the overrides, applied in order, leave `search.trials` with a value."""
        file = RecipeFile(Path("The command line"), {})
        for assignment in self.overrides:
            if assignment.partition("=")[0].strip() in ("search", "search.trials"):
                file.override(assignment)
        return value_at(file.values, "search.trials") is not None

    def corpus_file(self) -> RecipeFile:
        """Return `corpus` and the overrides as a partial space, for `Starter` to complete."""
        return command_line_settings(self.corpus or {}, self.data or Path(), self.overrides)
