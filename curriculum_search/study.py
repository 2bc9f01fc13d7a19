"""A study: one search, as records in the store and an output folder that points to them.

Each trial is recorded when it is chosen and again when it ends. Everything else (Optuna's study,
MLflow's runs, the report) is made from those records.
"""

import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from curriculum_search.search.settings import SearchSettings
from curriculum_search.search.space import Params, Sample, Space
from trainers.data.dataset import Dataset, Text
from trainers.errors import InputError
from trainers.leases import held_keys
from trainers.progress import Point
from trainers.recipe import Recipe
from trainers.store import Store, name_of, read_json, read_versioned, require_unused, write_json
from trainers.training.artefacts import Artefacts

STUDY_VERSION = 1
DESCRIPTION, UNFINISHED = "study.json", "unfinished.json"

Role = Literal["search", "baseline", "confirmation"]
State = Literal["queued", "running", "complete", "pruned", "failed"]


@dataclass(eq=False)
class Trial:
    number: int
    role: Role
    params: Params
    recipe: Recipe
    baseline: str | None = None
    confirms: int | None = None
    """The number of the trial that this one repeats with another seed."""
    state: State = "queued"
    valid_bleu: float | None = None
    error: str | None = None
    probes: list[float] = field(default_factory=list)
    step: int = 0
    steps_trained: int = 0
    seconds: float = 0
    """Of a whole device."""
    setup_seconds: float = 0
    """The part of `seconds` that went into a teacher and a distilled corpus for all to share."""
    curve: list[Point] = field(default_factory=list)

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.params, self.recipe)

    @property
    def steps(self) -> int:
        return self.sample.path.steps

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def one_pass_bleu(self) -> float | None:
        return self.curve[-1].get("one_pass_bleu") if self.state == "complete" else None

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


CHOSEN = ("number", "role", "params", "baseline", "confirms")
SO_FAR = ("state", "probes", "step", "steps_trained", "seconds", "setup_seconds")
OUTCOME = (*SO_FAR, "valid_bleu", "error", "curve")


@dataclass(frozen=True)
class Description:
    """The contents of study.json."""

    version: int
    name: str
    id: str
    store: str
    dataset: str
    data: Any
    search: dict[str, Any]
    searched: list[str]
    definition: dict[str, Any]


def describe(space: Space, text: Text, out: Path, store: Path | None) -> Description:
    """The study that `run` would keep in `out`. Refuses an `out` that is used for anything else."""
    definition = space.definition() | {"data": text.key}
    # By its first place too, so that another --out is another study on the same store.
    identity = name_of(definition, str(out.resolve()))
    if (out / DESCRIPTION).exists():
        before = Description(**read_versioned(out / DESCRIPTION, STUDY_VERSION))
        changed = [key for key in definition if before.definition.get(key) != definition[key]]
        if changed:
            raise InputError(
                f"{out} holds another study: this one differs in {', '.join(changed[:4])}. "
                f"Choose another --out, with --store {out / before.store} to reuse what it trained."
            )
        if store and store.resolve() != (out / before.store).resolve():
            raise InputError(
                f"{out} holds a study whose store is {out / before.store}. Leave --store out, "
                "or choose another --out."
            )
        store, identity = out / before.store, before.id
    else:
        require_unused(out)
    root = (store or out / "store").resolve()
    # A store inside the folder moves with it.
    where = (
        os.path.relpath(root, out.resolve()) if root.is_relative_to(out.resolve()) else str(root)
    )
    return Description(
        version=STUDY_VERSION,
        name=space.name,
        id=identity,
        store=where,
        dataset=text.key,
        data=space.typical.recipe.spelt_out()["data"],
        search=space.search.model_dump(),
        searched=list(space.ranges),
        definition=definition,
    )


class Study:
    def __init__(self, out: Path, description: Description) -> None:
        self.out, self.description = out, description
        self.key = f"studies/{description.id}"
        self.search = SearchSettings.model_validate(description.search)
        self.store = Store(out / description.store)
        if not self.store.find(description.dataset):
            raise InputError(f"The store of {out} is not at {self.store.root}. Put it back there.")
        self.dataset = Dataset(self.store, description.dataset)
        unfinished = read_json(out / UNFINISHED) if (out / UNFINISHED).exists() else {}
        numbers = sorted(map(int, self.store.names(f"{self.key}/trials")))
        self.trials = [self._read(number, unfinished.get(str(number), {})) for number in numbers]

    @classmethod
    def create(cls, out: Path, description: Description) -> Self:
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / DESCRIPTION, asdict(description))
        study = cls(out, description)
        if all(trial.state == "failed" for trial in study.trials if trial.finished):
            # When nothing has ever worked, the machine is a likelier cause than the recipes.
            for trial in study.trials:
                study.store.remove(f"{study.key}/outcomes/{trial.number}")
                trial.state, trial.error = "queued", None
        study.requeue()
        return study

    @classmethod
    def open(cls, out: Path) -> Self:
        if not (out / DESCRIPTION).is_file():
            raise InputError(f"{out} holds no study. Give the folder that `run` had as --out.")
        study = cls(out, Description(**read_versioned(out / DESCRIPTION, STUDY_VERSION)))
        if not study.is_running():
            study.requeue()
        return study

    def is_running(self) -> bool:
        return self.key in held_keys(self.store)

    def requeue(self) -> None:
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "queued"

    def with_role(self, *roles: Role) -> list[Trial]:
        return [trial for trial in self.trials if trial.role in roles]

    def artefacts(self, trial: Trial) -> Artefacts:
        return Artefacts(trial.recipe, self.dataset, self.store)

    def add(
        self, role: Role, sample: Sample, baseline: str | None = None, confirms: int | None = None
    ) -> Trial:
        trial = Trial(len(self.trials), role, sample.params, sample.recipe, baseline, confirms)
        # Without the data's paths, which may change: its contents are part of the study's id.
        recipe = {key: value for key, value in trial.recipe.spelt_out().items() if key != "data"}
        record = trial.values(*CHOSEN) | {"recipe": recipe}
        self.store.record(f"{self.key}/trials/{trial.number}", lambda: record)
        self.trials.append(trial)
        return trial

    def record_outcome(self, trial: Trial) -> None:
        self.store.record(f"{self.key}/outcomes/{trial.number}", lambda: trial.values(*OUTCOME))

    def note_progress(self) -> None:
        """For `report`, and for the count of steps after a crash. Losing this loses no work."""
        unfinished = {t.number: t.values(*SO_FAR) for t in self.trials if not t.finished}
        write_json(self.out / UNFINISHED, unfinished)

    def _read(self, number: int, so_far: dict[str, Any]) -> Trial:
        chosen = self.store.read_record(f"{self.key}/trials/{number}")
        chosen["recipe"] = Recipe.model_validate(chosen["recipe"] | {"data": self.description.data})
        return Trial(
            **chosen, **(self.store.read_record(f"{self.key}/outcomes/{number}") or so_far)
        )
