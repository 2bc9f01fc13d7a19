"""A study: a search or a comparison, as records in the store and a folder that points to them.

Each trial has a write-once record from when it is chosen, and an *outcome* record from when it
ends. Everything else (Optuna's study, MLflow's runs, the report) is derived from those records.
"""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Self

from curriculum_search.space.sample import Params, expanded, recipe_settings
from curriculum_search.space.settings import SearchSettings
from curriculum_search.study import upgrade
from curriculum_search.study.description import DESCRIPTION_FILE, StudyDescription
from curriculum_search.study.stand_ins import curriculum_facts, study_registry
from curriculum_search.study.trial import Role, State, StoredFinal, Trial
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import SCHEDULE_KEYS, Registry
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.errors import Damaged, InputError, TrainingError
from trainers.files import content_hash, read_json, write_json
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.scores import SPEED_FIELDS
from trainers.progress import CurvePoint
from trainers.store import Store, open_store

PROGRESS_FILE = "unfinished.json"
SHARED_PROGRESS_KEY = "setup"
TRIAL_FIELDS = ("number", "role", "params", "baseline", "confirms", "scale", "promotes")
OPTIONAL_TRIAL_FIELDS = ("derived_from", "compared", "inherited")
PROGRESS_FIELDS = ("state", "step", "steps_trained", "seconds", "setup_seconds", "teacher_seconds")
OUTCOME_FIELDS = (
    *PROGRESS_FIELDS,
    "valid_score",
    "valid_bleu",
    "one_pass_bleu",
    "scores",
    "teacher_scores",
    "error",
)
READ_THREADS = 8
"""The number of records read concurrently, which hides a bucket's latency."""
RERUN_REMEDY = "The study's `run` command makes it again."

log = logging.getLogger(__name__)


class Study:
    """A study's trials and datasets. Get one from `create`, `open` or `load`."""

    def __init__(
        self,
        out: Path,
        description: StudyDescription,
        store: Store,
        datasets: Mapping[str, Dataset],
        registry: Registry,
    ) -> None:
        """Make a study without trials in the folder `out`.

        `datasets` is by store key, and `registry` holds the study's metric.
        """
        self.out = out
        self.description = description
        self.store = store
        self.key = description.key
        self.search = SearchSettings.model_validate(description.search, context=registry)
        self.metric = registry.metrics[self.search.metric]
        self._datasets = datasets
        self.dataset = datasets[description.dataset]
        self.datasets = [datasets[key] for key in description.datasets]
        self.trials: list[Trial] = []
        self.stored_final: StoredFinal | None = None
        """A stored result that concludes the study, until a trial is added or retried."""
        self.shared_progress: dict[str, float] = {}
        """The fraction done of each shared artefact that is being made, such as the teacher."""
        self._read_cached = cache(store.read_record)

    @classmethod
    def load(cls, out: Path, description: StudyDescription, trust_plugins: bool = False) -> Self:
        """Read a study's records from its store. Stand-ins replace plugins that are not trusted."""
        store = open_store(description.store_address(out))
        datasets = {key: _open_dataset(store, key, out) for key in set(description.datasets)}
        registry = study_registry(description.plugins, trust_plugins, description.metric, {})
        study = cls(out, description, store, datasets, registry)
        study._load_trials(trust_plugins)
        return study

    @classmethod
    def create(cls, out: Path, description: StudyDescription) -> Self:
        """Start or resume a study. The user has named its space, so its plugins are trusted."""
        out.mkdir(parents=True, exist_ok=True)
        previous = StudyDescription.find(out)
        if previous and previous.id != description.id:
            if not previous.has_only_failed(out):  # it started while our data was being prepared
                raise InputError(f"Another `run` has taken {out}. Choose another --out.")
            (out / PROGRESS_FILE).unlink(missing_ok=True)
        write_json(out / DESCRIPTION_FILE, asdict(description))
        store = open_store(description.store_address(out))
        outcomes_prefix = f"{description.key}/outcomes"
        # `has_intact` deletes a damaged outcome, so that its trial is run again.
        with ThreadPoolExecutor(READ_THREADS) as pool:
            list(
                pool.map(
                    store.has_intact,
                    (f"{outcomes_prefix}/{name}" for name in store.names(outcomes_prefix)),
                )
            )
        study = cls.load(out, description, trust_plugins=True)
        study._discard_retryable_outcomes()
        study.requeue()
        return study

    @classmethod
    def open(cls, out: Path, trust_plugins: bool = False) -> Self:
        """Load the study in a folder. Unless it is running, its unfinished trials are queued."""
        description = StudyDescription.find(out)
        if description is None:
            raise InputError(f"{out} holds no study. Give the folder that `run` had as --out.")
        study = cls.load(out, description, trust_plugins)
        if not study.is_running():
            study.requeue()
        return study

    def apply_updates(self, snapshots: Mapping[int, dict[str, Any]]) -> None:
        """Update this copy of a running study from each `trial_snapshot`, by trial number."""
        while len(self.trials) <= max(snapshots, default=-1):
            self.trials.append(self._read_trial(len(self.trials), {}, trust_plugins=False))
            self.stored_final = None
        for number, snapshot in snapshots.items():
            vars(self.trials[number]).update(snapshot)

    def is_running(self) -> bool:
        """Return whether a `run` holds the study's lease in the store."""
        return self.key in self.store.leased_keys()

    def requeue(self) -> None:
        """Mark the running trials as queued, and reset the progress of shared artefacts."""
        self.shared_progress.clear()
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "queued"

    def with_role(self, *roles: Role) -> list[Trial]:
        return [trial for trial in self.trials if trial.role in roles]

    def graph(self, trial: Trial) -> ArtefactGraph:
        """Return the graph of the artefacts that a trial needs, scored by the study's metric."""
        return ArtefactGraph(trial.recipe, self.metric)

    def dataset_of(self, trial: Trial) -> Dataset:
        return self._datasets[self.description.inputs(trial.compared).dataset]

    def workspace(self, trial: Trial, machine: str = "") -> Workspace:
        """Return the context that maps a trial's artefacts to store keys.

        `machine` identifies the hardware, for artefacts that depend on it, such as a latency.
        """
        return Workspace(self.dataset_of(trial), self.store, machine)

    def scores(self, trial: Trial) -> dict[str, Any]:
        """Return the record of a complete trial's validation scores and translations."""
        return self._required_record(str(trial.scores), RERUN_REMEDY)

    def test_scores(self, trial: Trial, split: Split) -> dict[str, Any]:
        """Return the record of a trial's scores on a test set; empty if there is none."""
        key = (trial.test_keys or {}).get(split)
        record = self.store.read_record(key) if key else None
        return record or {}

    def was_tested(self, trial: Trial) -> bool:
        """Return whether this study has scored the trial on the test sets."""
        return trial.test_keys is not None

    def record_test(self, trial: Trial, keys: dict[Split, str]) -> None:
        """Record the store keys of a trial's test scores, by split.

        Studies share the scores in a store, but each shows only those that it has asked for.
        """
        self.store.record(f"{self.key}/tested/{trial.number}", lambda: keys)
        trial.test_keys = keys

    def add(self, trial: Trial) -> None:
        """Append a new trial, and record it in the store without its paths and plugin sources.

        Raises if another process has recorded a different trial under the same number.
        """
        recipe = {
            key: value
            for key, value in trial.recipe.resolved().items()
            if key not in ("data", "plugins")
        }
        recipe.get("pretrain", {}).pop("corpora", None)
        record = trial.values(*TRIAL_FIELDS) | {"recipe": recipe}
        optional = trial.values(*OPTIONAL_TRIAL_FIELDS) | {
            "plugins": curriculum_facts(trial.recipe.curriculum)
        }
        record |= {name: value for name, value in optional.items() if value}
        stored = self.store.record(f"{self.key}/trials/{trial.number}", lambda: record)
        if content_hash(stored) != content_hash(record):
            raise TrainingError("Another `run` has taken this study over.")
        self.trials.append(trial)
        self.stored_final = None

    def record_outcome(self, trial: Trial, state: State) -> None:
        """Finish a trial in `state`, and move its training curve from memory to the store."""
        if trial.recipe.needs_teacher and state == "complete":
            trial.teacher_scores = self.workspace(trial).key(trial.sample.graph.teacher_scores)
        outcome = trial.values(*OUTCOME_FIELDS, "curve") | {"state": state}
        outcome |= {
            name: value for name, value in trial.values(*SPEED_FIELDS, "lost").items() if value
        }
        self.store.record(f"{self.key}/outcomes/{trial.number}", lambda: outcome)
        trial.state = state
        trial.curve = []

    def curve(self, trial: Trial) -> list[CurvePoint]:
        """Return a trial's training curve: from memory, or from its outcome once it has ended."""
        if not trial.finished:
            return list(trial.curve)
        return list(self.store.read_record(f"{self.key}/outcomes/{trial.number}")["curve"])

    def teacher_scores(self, trial: Trial) -> dict[str, Any]:
        """Return the validation record of a finished trial's teacher; empty if there is none."""
        if not trial.teacher_scores:
            return {}
        with _remedy_on_damage(RERUN_REMEDY):
            # Cached, because many trials share one teacher and a bucket is slow to read.
            return self._read_cached(trial.teacher_scores) or {}

    def teacher_bleu(self, trial: Trial) -> float | None:
        return self.teacher_scores(trial).get("bleu")

    def save_progress(self) -> None:
        """Save the unfinished trials' progress, for `report` and for accounting after a crash.

        Resuming does not depend on this file.
        """
        unfinished = {
            str(trial.number): trial.values(*PROGRESS_FIELDS)
            for trial in self.trials
            if not trial.finished
        }
        write_json(
            self.out / PROGRESS_FILE, {SHARED_PROGRESS_KEY: self.shared_progress, **unfinished}
        )

    def _load_trials(self, trust_plugins: bool) -> None:
        """Read every trial, with its test keys and saved progress, and any stored final result."""
        extra_values = self._read_progress()
        for name in self._recorded_numbers("tested"):
            test_keys = self.store.read_record(f"{self.key}/tested/{name}")
            extra_values.setdefault(name, {})["test_keys"] = test_keys

        def read(number: int) -> Trial:
            return self._read_trial(number, extra_values.get(str(number), {}), trust_plugins)

        with ThreadPoolExecutor(READ_THREADS) as pool:
            self.trials = list(pool.map(read, range(len(self._recorded_numbers("trials")))))
        self.stored_final = upgrade.load_stored_final(
            self.trials,
            self.description.begun_in,
            self.search.initial_seed_count,
            self.store,
            self.key,
        )

    def _read_trial(self, number: int, extra_values: dict[str, Any], trust_plugins: bool) -> Trial:
        """Build a trial from its records. Its outcome, if any, overrides `extra_values`."""
        remedy = f"Restore it, or `run` with another --out and --store {self.store.address}."
        record = self._required_record(f"{self.key}/trials/{number}", remedy)
        with _remedy_on_damage(RERUN_REMEDY):
            outcome = self.store.read_record(f"{self.key}/outcomes/{number}") or {}
        inputs = self.description.inputs(record.get("compared"))
        facts = record.pop("plugins", {})
        registry = study_registry(inputs.plugins, trust_plugins, self.description.metric, facts)
        recipe = inputs.recipe(record.pop("recipe"), registry)
        values = upgrade.upgrade_trial(
            record | extra_values | outcome | {"curve": []},
            self.description.begun_in,
            recipe,
            self.metric,
            Workspace(self._datasets[inputs.dataset], self.store),
        )
        return Trial(recipe=recipe, **values)

    def _read_progress(self) -> dict[str, dict[str, Any]]:
        """Restore `shared_progress`, and return each unfinished trial's saved fields by number."""
        path = self.out / PROGRESS_FILE
        defaults = {"teacher_seconds": 0}  # older releases did not save it
        try:
            saved = read_json(path) if path.exists() else {}
            self.shared_progress = {
                name: float(fraction)
                for name, fraction in saved.pop(SHARED_PROGRESS_KEY, {}).items()
            }
            return {
                number: {name: (defaults | values)[name] for name in PROGRESS_FIELDS}
                for number, values in saved.items()
            }
        except (AttributeError, Damaged, KeyError, TypeError, ValueError):
            log.warning("%s is damaged. Only the open trials' count of time is lost.", path)
            return {}

    def _discard_retryable_outcomes(self) -> None:
        """Requeue the trials that hit a machine failure or have damaged scores; all if all failed.

        Their outcomes are removed, since a record is never overwritten.
        """
        ended = [trial for trial in self.trials if trial.was_tried]
        # When nothing has ever worked, the machine is a likelier cause than the recipes.
        all_failed = all(trial.state == "failed" for trial in ended)
        for trial in ended:
            if trial.lost:
                log.info("Retrying trial %d, which was lost to a machine failure.", trial.number)
                self.stored_final = None  # it was computed without this run
            has_damaged_scores = trial.scores and not self.store.has_intact(trial.scores)
            if trial.lost or all_failed or has_damaged_scores:
                self.store.remove(f"{self.key}/outcomes/{trial.number}")
                trial.state = "queued"
                trial.error = None
                trial.lost = False
                trial.scores = None

    def _required_record(self, key: str, remedy: str) -> dict[str, Any]:
        """Read a record. If it is damaged or missing, raise `Damaged` with this remedy."""
        with _remedy_on_damage(remedy):
            record = self.store.read_record(key)
        if record is None:
            raise Damaged(f"{self.store.address}/{key}", remedy)
        return dict(record)

    def _recorded_numbers(self, kind: str) -> list[str]:
        """Return the trial numbers that have a record of a kind, such as `trials` or `tested`."""
        return [name for name in self.store.names(f"{self.key}/{kind}") if name.isdecimal()]


def _open_dataset(store: Store, key: str, out: Path) -> Dataset:
    if not store.has(key):
        raise InputError(
            f"The store of {out} is not at {store.address}, or lacks {key}. Put it back."
        )
    with _remedy_on_damage(RERUN_REMEDY):
        return Dataset(store, key)


def trial_snapshot(trial: Trial) -> dict[str, Any]:
    """Return a copy of the fields of a trial that change as it runs."""
    return deepcopy(trial.values(*OUTCOME_FIELDS, *SPEED_FIELDS, "lost", "curve"))


@contextmanager
def _remedy_on_damage(remedy: str) -> Iterator[None]:
    """Replace the advice in any `Damaged` error of the block with `remedy`."""
    try:
        yield
    except Damaged as damage:
        raise Damaged(damage.path, remedy) from None


def effective_settings(study: Study, trial: Trial) -> Params:
    """Return a trial's hyperparameters that have an effect, by dotted key, at full run length."""
    return recipe_settings(_full_length_recipe(study, trial)) | expanded(trial.params)


def specified_settings(study: Study, trial: Trial) -> Params:
    """Return the values that the space gave a trial, by dotted key, without deriving any others."""
    description = study.description
    fixed = {
        key: value
        for key, value in description.definition.items()
        if key not in description.searched
    }
    return fixed | trial.params


def _full_length_recipe(study: Study, trial: Trial) -> Recipe:
    """Return a trial's recipe as it was before its steps were scaled down by `trial.scale`.

    Scaling rounds the steps, so it cannot be inverted: they are taken from the space instead.
    """
    recipe = trial.recipe
    if trial.scale == 1:
        return recipe
    if trial.confirms is not None:
        return study.trials[trial.confirms].recipe
    specified = specified_settings(study, trial)
    dotted_keys = {name: f"curriculum.{name}" for name in SCHEDULE_KEYS}
    schedule = {
        name: specified[key]
        for name, key in dotted_keys.items()
        if key in specified and recipe.has_effect(key)
    }
    for key, value in trial.params.items():
        if key.startswith("curriculum.stages."):
            schedule = with_value(schedule, key.removeprefix("curriculum."), value)
    warmup_steps = specified["training.warmup_steps"]
    training = recipe.training.model_copy(update={"warmup_steps": warmup_steps})
    curriculum = recipe.curriculum.with_schedule(**schedule)
    return recipe.model_copy(update={"curriculum": curriculum, "training": training})
