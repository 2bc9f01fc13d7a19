"""A study: one search, as records in the store and an output folder that points to them.

Each trial is recorded when it is chosen and when it ends. Everything else (Optuna's study,
MLflow's runs, the report) is made from those records.
"""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from curriculum_search.space.sample import Params, recipe_settings
from curriculum_search.space.settings import SearchSettings
from curriculum_search.study import upgrade
from curriculum_search.study.description import DESCRIPTION, Inputs, StudyDescription
from curriculum_search.study.stand_ins import Facts, curriculum_facts, stand_in_registry
from curriculum_search.study.trial import Final, Role, State, Trial
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import SCHEDULE_KEYS, Registry, load_registry
from trainers.config.upgrade import upgraded, upgraded_registry
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.errors import Damaged, InputError, TrainingError
from trainers.files import name_of, read_json, write_json
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import Graph
from trainers.plugins import Plugin
from trainers.progress import Point
from trainers.store import open_store

UNFINISHED, SETUP = "unfinished.json", "setup"
CHOSEN = ("number", "role", "params", "baseline", "confirms", "scale", "promotes")
LINKS = ("derived_from", "compared", "inherited")
SO_FAR = ("state", "step", "steps_trained", "seconds", "setup_seconds")
OUTCOME = (
    *SO_FAR,
    "valid_score",
    "valid_bleu",
    "one_pass_bleu",
    "scores",
    "teacher_scores",
    "error",
)
RUN_AGAIN = "The study's `run` command makes it again."

log = logging.getLogger(__name__)


class Study:
    def __init__(self, out: Path, description: StudyDescription, run_plugins: bool) -> None:
        """Unless its plugins are run, stand-ins take their place."""
        self.out, self.description, self._run_plugins = out, description, run_plugins
        self.key = f"studies/{description.id}"
        inputs = {name: description.inputs(name) for name in (None, *description.compared)}
        registry = self._registry({}, inputs[None])
        self.search = SearchSettings.model_validate(description.search, context=registry)
        self.metric = registry.metrics[self.search.metric]
        self.store = open_store(description.store_address(out))
        datasets = {
            key: self._open_dataset(key) for key in {own.dataset for own in inputs.values()}
        }
        self._datasets = {name: datasets[own.dataset] for name, own in inputs.items()}
        self.dataset = self._datasets[None]
        self.datasets = [datasets[key] for key in description.datasets]
        tested = {int(n): f"{self.key}/tested/{n}" for n in self._names("tested")}
        self.tests: dict[int, dict[Split, str]] = {
            n: self.store.read_record(key) for n, key in tested.items()
        }
        """By a trial's number, the keys of the test scores that this study has asked for."""
        self.final: Final | None = None
        self._teachers: dict[str, dict[str, Any]] = {}
        self.under_way: dict[str, float] = {}
        """The share done of each thing that is being made for all trials, such as the teacher."""
        unfinished, numbers = self._noted_progress(), range(len(self._names("trials")))
        with ThreadPoolExecutor(8) as pool:  # a bucket answers slowly, but many at once
            self.trials = list(pool.map(lambda n: self._read(n, unfinished.get(str(n))), numbers))
        upgrade.records(self)

    @classmethod
    def create(cls, out: Path, description: StudyDescription) -> Self:
        """`description` is of a space that the user has named, so its plugins are trusted."""
        out.mkdir(parents=True, exist_ok=True)
        before = StudyDescription.find(out)
        if before and before.id != description.id:
            if not before.has_only_failed(out):  # it began while this one's data was prepared
                raise InputError(f"Another `run` has taken {out}. Choose another --out.")
            (out / UNFINISHED).unlink(missing_ok=True)
        write_json(out / DESCRIPTION, asdict(description))
        store = open_store(description.store_address(out))
        outcomes = f"studies/{description.id}/outcomes"
        with ThreadPoolExecutor(8) as pool:  # a trial whose outcome is removed ends again
            list(pool.map(store.has_intact, (f"{outcomes}/{n}" for n in store.names(outcomes))))
        study = cls(out, description, run_plugins=True)
        ended = [trial for trial in study.trials if trial.was_tried]
        # When nothing has ever worked, the machine is a likelier cause than the recipes.
        doomed = all(trial.state == "failed" for trial in ended)
        for trial in ended:
            if trial.lost:
                log.info("Retrying trial %d, which was lost to a machine failure.", trial.number)
                study.final = None  # it was held without this run
            if trial.lost or doomed or (trial.scores and not store.has_intact(trial.scores)):
                study._discard_outcome(trial)
        study.requeue()
        return study

    @classmethod
    def open(cls, out: Path, trust_plugins: bool = False) -> Self:
        if not (out / DESCRIPTION).is_file():
            raise InputError(f"{out} holds no study. Give the folder that `run` had as --out.")
        study = cls(out, StudyDescription.read(out), trust_plugins)
        if not study.is_running():
            study.requeue()
        return study

    def reopened(self) -> "Study":
        """A copy from the records, for another thread to read."""
        return Study(self.out, self.description, run_plugins=False)

    def follow(self, news: Mapping[int, dict[str, Any]]) -> None:
        """Catch up with the run that has sent the `standing` of these trials."""
        while len(self.trials) <= max(news, default=-1):
            self.trials.append(self._read(len(self.trials), None))
        for number, values in news.items():
            vars(self.trials[number]).update(values)

    def is_running(self) -> bool:
        return self.key in self.store.held_keys()

    def requeue(self) -> None:
        self.under_way.clear()
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "queued"

    def with_role(self, *roles: Role) -> list[Trial]:
        return [trial for trial in self.trials if trial.role in roles]

    def graph(self, trial: Trial) -> Graph:
        return Graph(trial.recipe, self.metric)

    def dataset_of(self, trial: Trial) -> Dataset:
        return self._datasets[trial.compared]

    def workspace(self, trial: Trial, machine: str = "") -> Workspace:
        return Workspace(self.dataset_of(trial), self.store, machine)

    def scores(self, trial: Trial) -> dict[str, Any]:
        """A complete trial's scores and translations."""
        with _remedied(RUN_AGAIN):
            if (record := self.store.read_record(str(trial.scores))) is None:
                raise Damaged(f"{self.store.address}/{trial.scores}")
        return dict(record)

    def test_scores(self, trial: Trial, split: Split) -> dict[str, Any]:
        """Its record on a test set, if any."""
        key = self.tests.get(trial.number, {}).get(split)
        return (key and self.store.read_record(key)) or {}

    def was_tested(self, trial: Trial) -> bool:
        return trial.number in self.tests

    def record_test(self, trial: Trial, keys: dict[Split, str]) -> None:
        """Studies share a store's scores, but each shows test scores only once it is asked."""
        self.store.record(f"{self.key}/tested/{trial.number}", lambda: keys)
        self.tests[trial.number] = keys

    @property
    def standing_final(self) -> Final | None:
        return self.final if self.final and self.final.trials == len(self.trials) else None

    def add(self, trial: Trial) -> None:
        recipe = {k: v for k, v in trial.recipe.resolved().items() if k not in ("data", "plugins")}
        recipe.get("pretrain", {}).pop("corpora", None)
        record = trial.values(*CHOSEN) | {"recipe": recipe}
        record |= {name: link for name, link in trial.values(*LINKS).items() if link}
        if facts := curriculum_facts(trial.recipe.curriculum):
            record["plugins"] = facts
        stored = self.store.record(f"{self.key}/trials/{trial.number}", lambda: record)
        if name_of(stored) != name_of(record):
            raise TrainingError("Another `run` has taken this study over.")
        self.trials.append(trial)

    def conclude(self, trial: Trial, state: State) -> None:
        if trial.recipe.needs_teacher and not trial.error:
            trial.teacher_scores = self.workspace(trial).key(trial.sample.graph.teacher_scores)
        outcome = trial.values(*OUTCOME, "curve") | {"state": state}
        outcome |= trial.values("latency_ms") if trial.latency_ms else {}
        outcome |= trial.values("lost") if trial.lost else {}
        self.store.record(f"{self.key}/outcomes/{trial.number}", lambda: outcome)
        trial.state, trial.curve = state, []

    def curve(self, trial: Trial) -> list[Point]:
        if not trial.finished:
            return list(trial.curve)
        return list(self.store.read_record(f"{self.key}/outcomes/{trial.number}")["curve"])

    def teacher_scores(self, trial: Trial) -> dict[str, Any]:
        """Its teacher's record on the validation set, once the trial has ended with one."""
        if not (key := trial.teacher_scores):
            return {}
        if key not in self._teachers:  # many trials have one teacher, and a bucket is slow to ask
            with _remedied(RUN_AGAIN):
                self._teachers[key] = self.store.read_record(key) or {}
        return self._teachers[key]

    def teacher_bleu(self, trial: Trial) -> float | None:
        return self.teacher_scores(trial).get("bleu")

    def note_progress(self) -> None:
        """Save how far the open trials are, for `report` and after a crash. No work rests on it."""
        unfinished = {str(t.number): t.values(*SO_FAR) for t in self.trials if not t.finished}
        write_json(self.out / UNFINISHED, {SETUP: self.under_way, **unfinished})

    def _discard_outcome(self, trial: Trial) -> None:
        """Queue a finished trial again. Its outcome is removed, as no record is overwritten."""
        self.store.remove(f"{self.key}/outcomes/{trial.number}")
        trial.state = "queued"
        trial.error = None
        trial.lost = False
        trial.scores = None

    def _noted_progress(self) -> dict[str, dict[str, Any]]:
        path = self.out / UNFINISHED
        try:
            noted = read_json(path) if path.exists() else {}
            self.under_way = {name: float(done) for name, done in noted.pop(SETUP, {}).items()}
            return {number: {k: own[k] for k in SO_FAR} for number, own in noted.items()}
        except (AttributeError, Damaged, KeyError, TypeError, ValueError):
            log.warning("%s is damaged. Only the open trials' count of time is lost.", path)
            return {}

    def _names(self, kind: str) -> list[str]:
        return [name for name in self.store.names(f"{self.key}/{kind}") if name.isdecimal()]

    def _open_dataset(self, key: str) -> Dataset:
        if not self.store.has(key):
            raise InputError(
                f"The store of {self.out} is not at {self.store.address}, or lacks {key}. "
                "Put it back."
            )
        with _remedied(RUN_AGAIN):
            return Dataset(self.store, key)

    def _registry(self, facts: Facts, inputs: Inputs) -> Registry:
        plugins = tuple(map(Plugin.model_validate, inputs.plugins))
        if self._run_plugins or not plugins:
            return load_registry(plugins)
        return stand_in_registry(facts, self.description.metric, plugins)

    def _read(self, number: int, so_far: dict[str, Any] | None) -> Trial:
        key = f"{self.key}/trials/{number}"
        remedy = f"Restore it, or `run` with another --out and --store {self.store.address}."
        with _remedied(remedy):
            if (chosen := self.store.read_record(key)) is None:
                raise Damaged(f"{self.store.address}/{key}")
        inputs = self.description.inputs(chosen.get("compared"))
        if "pretrain" in chosen["recipe"]:
            chosen["recipe"]["pretrain"]["corpora"] = inputs.helpers
        registry = self._registry(chosen.pop("plugins", {}), inputs)
        chosen["recipe"] = Recipe.model_validate(
            upgraded(chosen["recipe"] | {"data": inputs.data}),
            context=upgraded_registry(registry, chosen["recipe"]["version"]),
        )
        with _remedied(RUN_AGAIN):
            outcome = self.store.read_record(f"{self.key}/outcomes/{number}")
        if outcome:
            so_far = upgrade.outcome(outcome | {"curve": []})
        return Trial(**chosen, **so_far or {})


def standing(trial: Trial) -> dict[str, Any]:
    """A copy of all in a trial that changes as it runs."""
    return deepcopy(trial.values(*OUTCOME, "latency_ms", "lost", "curve"))


@contextmanager
def _remedied(remedy: str) -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise Damaged(damage.path, remedy) from None


def settings(study: Study, trial: Trial) -> Params:
    """All that have an effect, by dotted key. As in its params, steps are those of full length."""
    return recipe_settings(_at_full_length(study, trial)) | trial.params


def as_written(study: Study, trial: Trial) -> Params:
    """The values that its space gave it, with none filled in."""
    description = study.description
    fixed = {k: v for k, v in description.definition.items() if k not in description.searched}
    return fixed | trial.params


def _at_full_length(study: Study, trial: Trial) -> Recipe:
    """Compressing rounds the steps, so they are taken from the space."""
    recipe = trial.recipe
    if trial.scale == 1:
        return recipe
    if trial.confirms is not None:
        return study.trials[trial.confirms].recipe
    written = as_written(study, trial)
    keys = {f"curriculum.{name}": name for name in SCHEDULE_KEYS}
    schedule = {n: written[k] for k, n in keys.items() if k in written and recipe.has_effect(k)}
    for key in (key for key in trial.params if key.startswith("curriculum.stages.")):
        schedule = with_value(schedule, key.removeprefix("curriculum."), trial.params[key])
    training = recipe.training.model_copy(update={"warmup_steps": written["training.warmup_steps"]})
    curriculum = recipe.curriculum.rescheduled(**schedule)
    return recipe.model_copy(update={"curriculum": curriculum, "training": training})
