"""A study: one search, as records in the store and an output folder that points to them.

Each trial is recorded when it is chosen, when it passes a probe, and when it ends. Everything else
(Optuna's study, MLflow's runs, the report) is made from those records.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from curriculum_search.cluster.launched import cluster_setting
from curriculum_search.search.settings import SearchSettings
from curriculum_search.search.space import Params, Sample, Space
from trainers.data.dataset import Dataset
from trainers.errors import InputError, TrainingError
from trainers.files import name_of, read_json, read_versioned, require_unused, write_json
from trainers.progress import Point
from trainers.recipe import Recipe
from trainers.store import is_bucket, open_store
from trainers.training.artefacts import Artefacts
from trainers.training.trajectory import Trajectory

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
    one_pass_bleu: float | None = None
    scores: str | None = None
    """The key of its scores and translations, once it is complete."""
    error: str | None = None
    probes: list[float] = field(default_factory=list)
    step: int = 0
    steps_trained: int = 0
    seconds: float = 0
    """Of a whole device."""
    setup_seconds: float = 0
    """The part of `seconds` that went into a teacher and a distilled corpus for all to share."""
    curve: list[Point] = field(default_factory=list)
    """Only while it is unfinished, so that a long study does not fill the memory."""

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.params, self.recipe)

    @property
    def steps(self) -> int:
        return self.sample.path.steps

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


CHOSEN = ("number", "role", "params", "baseline", "confirms")
SO_FAR = ("state", "probes", "step", "steps_trained", "seconds", "setup_seconds")
OUTCOME = (*SO_FAR, "valid_bleu", "one_pass_bleu", "scores", "error")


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
    helpers: Any = None
    """`pretrain.corpora`."""

    def store_address(self, out: Path) -> str:
        return self.store if is_bucket(self.store) else str(out / self.store)


def describe(space: Space, dataset: str, out: Path, store: str | None) -> Description:
    """The study that `run` would keep in `out`. Refuses an `out` that is used for anything else."""
    definition = space.definition() | {"data": dataset}
    # By its first place too, so that another --out is another study on the same store.
    identity = name_of(definition, str(out.resolve()))
    where = _relative(store or cluster_setting("store") or str(out / "store"), out)
    if (out / DESCRIPTION).exists():
        before = Description(**read_versioned(out / DESCRIPTION, STUDY_VERSION))
        kept_at = before.store_address(out)
        keys = definition | before.definition
        changed = [key for key in keys if before.definition.get(key) != definition.get(key)]
        if changed:
            raise InputError(
                f"{out} holds another study: this one differs in {', '.join(changed[:4])}. "
                f"Choose another --out, with --store {kept_at} to reuse what it trained."
            )
        if store and where != before.store:
            raise InputError(
                f"{out} holds a study whose store is {kept_at}. Give that as --store, "
                "or choose another --out."
            )
        where, identity = before.store, before.id
    else:
        require_unused(out)
    typical = space.typical.recipe.spelt_out()
    return Description(
        version=STUDY_VERSION,
        name=space.name,
        id=identity,
        store=where,
        dataset=dataset,
        data=typical["data"],
        search=space.search.model_dump(),
        searched=list(space.ranges),
        definition=definition,
        helpers=typical.get("pretrain", {}).get("corpora"),
    )


def _relative(store: str, out: Path) -> str:
    """A store inside the study's folder moves with it."""
    if is_bucket(store):
        return store.rstrip("/")
    root, out = Path(store).resolve(), out.resolve()
    return os.path.relpath(root, out) if root.is_relative_to(out) else str(root)


class Study:
    def __init__(self, out: Path, description: Description) -> None:
        self.out, self.description = out, description
        self.key = f"studies/{description.id}"
        self.search = SearchSettings.model_validate(description.search)
        self.store = open_store(description.store_address(out))
        if not self.store.has(description.dataset):
            raise InputError(f"The store of {out} is not at {self.store.address}. Put it back.")
        self.dataset = Dataset(self.store, description.dataset)
        self._teachers: dict[str, dict[str, Any]] = {}
        unfinished = read_json(out / UNFINISHED) if (out / UNFINISHED).exists() else {}
        numbers = sorted(map(int, self.store.names(f"{self.key}/trials")))
        with ThreadPoolExecutor(8) as pool:  # a bucket answers slowly, but many at once
            self.trials = list(pool.map(lambda n: self._read(n, unfinished.get(str(n))), numbers))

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
        return self.key in self.store.held_keys()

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
        recipe.get("pretrain", {}).pop("corpora", None)
        record = trial.values(*CHOSEN) | {"recipe": recipe}
        stored = self.store.record(f"{self.key}/trials/{trial.number}", lambda: record)
        if name_of(stored) != name_of(record):
            raise TrainingError("Another `run` has taken this study over.")
        self.trials.append(trial)
        return trial

    def record_survival(self, trial: Trial) -> None:
        """Later trials raise the bar, so a probe that was passed must not be judged again."""
        key = f"{self.key}/survivals/{trial.number}/{len(trial.probes)}"
        self.store.record(key, lambda: trial.values(*SO_FAR))

    def conclude(self, trial: Trial, state: State) -> None:
        outcome = trial.values(*OUTCOME, "curve") | {"state": state}
        self.store.record(f"{self.key}/outcomes/{trial.number}", lambda: outcome)
        trial.state, trial.curve = state, []

    def curve(self, trial: Trial) -> list[Point]:
        if not trial.finished:
            return list(trial.curve)
        return list(self.store.read_record(f"{self.key}/outcomes/{trial.number}")["curve"])

    def teacher_scores(self, trial: Trial) -> dict[str, Any]:
        """Its teacher's record on the validation set, once the trial has ended with one."""
        if trial.state not in ("complete", "pruned") or not trial.recipe.needs_teacher:
            return {}
        # By the plan's name, since many trials have one teacher and a bucket is slow to ask.
        if (name := Trajectory.of_teacher(trial.recipe).name) not in self._teachers:
            key = self.artefacts(trial).teacher_score_key("valid")
            self._teachers[name] = self.store.read_record(key) or {}
        return self._teachers[name]

    def teacher_bleu(self, trial: Trial) -> float | None:
        return self.teacher_scores(trial).get("bleu")

    def note_progress(self) -> None:
        """For `report`, and for the count of steps after a crash. Losing this loses no work."""
        unfinished = {t.number: t.values(*SO_FAR) for t in self.trials if not t.finished}
        write_json(self.out / UNFINISHED, unfinished)

    def _read(self, number: int, so_far: dict[str, Any] | None) -> Trial:
        chosen = self.store.read_record(f"{self.key}/trials/{number}")
        if "pretrain" in chosen["recipe"]:
            chosen["recipe"]["pretrain"]["corpora"] = self.description.helpers
        chosen["recipe"] = Recipe.model_validate(chosen["recipe"] | {"data": self.description.data})
        if outcome := self.store.read_record(f"{self.key}/outcomes/{number}"):
            return Trial(**chosen, **outcome | {"curve": []})
        trial, survivals = Trial(**chosen, **so_far or {}), f"{self.key}/survivals/{number}"
        if (passed := len(self.store.names(survivals))) > len(trial.probes):
            return Trial(**chosen, **self.store.read_record(f"{survivals}/{passed}"))
        return trial
