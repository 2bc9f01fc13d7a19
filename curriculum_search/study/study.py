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
from functools import cache
from pathlib import Path
from typing import Any, Self

from curriculum_search.space.sample import Params, recipe_settings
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
from trainers.progress import CurvePoint
from trainers.store import Store, open_store

UNFINISHED = "unfinished.json"
SETUP = "setup"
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
READ_THREADS = 8
"""A bucket answers slowly, but many requests at once."""
RUN_AGAIN = "The study's `run` command makes it again."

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
        """Make a study without trials. `datasets` is by key, and `registry` has the metric."""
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
        """The share done of each thing that is being made for all trials, such as the teacher."""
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
            if not previous.has_only_failed(out):  # it began while this one's data was prepared
                raise InputError(f"Another `run` has taken {out}. Choose another --out.")
            (out / UNFINISHED).unlink(missing_ok=True)
        write_json(out / DESCRIPTION_FILE, asdict(description))
        store = open_store(description.store_address(out))
        outcomes = f"{description.key}/outcomes"
        # This removes the damaged outcomes, so that their trials end again.
        with ThreadPoolExecutor(READ_THREADS) as pool:
            list(pool.map(store.has_intact, (f"{outcomes}/{n}" for n in store.names(outcomes))))
        study = cls.load(out, description, trust_plugins=True)
        study._discard_retryable_outcomes()
        study.requeue()
        return study

    @classmethod
    def open(cls, out: Path, trust_plugins: bool = False) -> Self:
        """Load the study in a folder. Unless it is running, its open trials count as queued."""
        description = StudyDescription.find(out)
        if description is None:
            raise InputError(f"{out} holds no study. Give the folder that `run` had as --out.")
        study = cls.load(out, description, trust_plugins)
        if not study.is_running():
            study.requeue()
        return study

    def apply_updates(self, news: Mapping[int, dict[str, Any]]) -> None:
        """Catch up with the run that has sent the `standing` of these trials."""
        while len(self.trials) <= max(news, default=-1):
            self.trials.append(self._read_trial(len(self.trials), {}, trust_plugins=False))
            self.stored_final = None
        for number, values in news.items():
            vars(self.trials[number]).update(values)

    def is_running(self) -> bool:
        return self.key in self.store.leased_keys()

    def requeue(self) -> None:
        self.shared_progress.clear()
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "queued"

    def with_role(self, *roles: Role) -> list[Trial]:
        return [trial for trial in self.trials if trial.role in roles]

    def graph(self, trial: Trial) -> ArtefactGraph:
        return ArtefactGraph(trial.recipe, self.metric)

    def dataset_of(self, trial: Trial) -> Dataset:
        return self._datasets[self.description.inputs(trial.compared).dataset]

    def workspace(self, trial: Trial, machine: str = "") -> Workspace:
        return Workspace(self.dataset_of(trial), self.store, machine)

    def scores(self, trial: Trial) -> dict[str, Any]:
        """A complete trial's scores and translations."""
        return self._required_record(str(trial.scores), RUN_AGAIN)

    def test_scores(self, trial: Trial, split: Split) -> dict[str, Any]:
        """Its record on a test set, if any."""
        key = (trial.test_keys or {}).get(split)
        return (key and self.store.read_record(key)) or {}

    def was_tested(self, trial: Trial) -> bool:
        return trial.test_keys is not None

    def record_test(self, trial: Trial, keys: dict[Split, str]) -> None:
        """Studies share a store's scores, but each shows test scores only once it is asked."""
        self.store.record(f"{self.key}/tested/{trial.number}", lambda: keys)
        trial.test_keys = keys

    def add(self, trial: Trial) -> None:
        recipe = {k: v for k, v in trial.recipe.resolved().items() if k not in ("data", "plugins")}
        recipe.get("pretrain", {}).pop("corpora", None)
        record = trial.values(*CHOSEN) | {"recipe": recipe}
        optional = trial.values(*LINKS) | {"plugins": curriculum_facts(trial.recipe.curriculum)}
        record |= {name: value for name, value in optional.items() if value}
        stored = self.store.record(f"{self.key}/trials/{trial.number}", lambda: record)
        if content_hash(stored) != content_hash(record):
            raise TrainingError("Another `run` has taken this study over.")
        self.trials.append(trial)
        self.stored_final = None

    def record_outcome(self, trial: Trial, state: State) -> None:
        if trial.recipe.needs_teacher and not trial.error:
            trial.teacher_scores = self.workspace(trial).key(trial.sample.graph.teacher_scores)
        outcome = trial.values(*OUTCOME, "curve") | {"state": state}
        outcome |= {k: v for k, v in trial.values("latency_ms", "lost").items() if v}
        self.store.record(f"{self.key}/outcomes/{trial.number}", lambda: outcome)
        trial.state = state
        trial.curve = []

    def curve(self, trial: Trial) -> list[CurvePoint]:
        if not trial.finished:
            return list(trial.curve)
        return list(self.store.read_record(f"{self.key}/outcomes/{trial.number}")["curve"])

    def teacher_scores(self, trial: Trial) -> dict[str, Any]:
        """Its teacher's record on the validation set, once the trial has ended with one."""
        with _remedied(RUN_AGAIN):  # many trials have one teacher, and a bucket is slow to ask
            return (trial.teacher_scores and self._read_cached(trial.teacher_scores)) or {}

    def teacher_bleu(self, trial: Trial) -> float | None:
        return self.teacher_scores(trial).get("bleu")

    def save_progress(self) -> None:
        """Save how far the open trials are, for `report` and after a crash. No work rests on it."""
        unfinished = {str(t.number): t.values(*SO_FAR) for t in self.trials if not t.finished}
        write_json(self.out / UNFINISHED, {SETUP: self.shared_progress, **unfinished})

    def _load_trials(self, trust_plugins: bool) -> None:
        """Read every trial, with its tests and any progress that was noted."""
        extra_values = self._read_progress()
        for name in self._names("tested"):
            test_keys = self.store.read_record(f"{self.key}/tested/{name}")
            extra_values.setdefault(name, {})["test_keys"] = test_keys

        def read(number: int) -> Trial:
            return self._read_trial(number, extra_values.get(str(number), {}), trust_plugins)

        with ThreadPoolExecutor(READ_THREADS) as pool:
            self.trials = list(pool.map(read, range(len(self._names("trials")))))
        self.stored_final = upgrade.final(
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
        with _remedied(RUN_AGAIN):
            outcome = self.store.read_record(f"{self.key}/outcomes/{number}") or {}
        inputs = self.description.inputs(record.get("compared"))
        facts = record.pop("plugins", {})
        registry = study_registry(inputs.plugins, trust_plugins, self.description.metric, facts)
        recipe = inputs.recipe(record.pop("recipe"), registry)
        values = upgrade.trial(
            record | extra_values | outcome | {"curve": []},
            self.description.begun_in,
            recipe,
            self.metric,
            Workspace(self._datasets[inputs.dataset], self.store),
        )
        return Trial(recipe=recipe, **values)

    def _read_progress(self) -> dict[str, dict[str, Any]]:
        """Read what `note_progress` saved: set `under_way`, and return each open trial's values."""
        path = self.out / UNFINISHED
        try:
            noted = read_json(path) if path.exists() else {}
            self.shared_progress = {
                name: float(done) for name, done in noted.pop(SETUP, {}).items()
            }
            return {number: {k: values[k] for k in SO_FAR} for number, values in noted.items()}
        except (AttributeError, Damaged, KeyError, TypeError, ValueError):
            log.warning("%s is damaged. Only the open trials' count of time is lost.", path)
            return {}

    def _discard_retryable_outcomes(self) -> None:
        """Queue again the trials that were lost or whose scores are damaged, or all if all failed.

        Their outcomes are removed, as no record is overwritten.
        """
        ended = [trial for trial in self.trials if trial.was_tried]
        # When nothing has ever worked, the machine is a likelier cause than the recipes.
        all_failed = all(trial.state == "failed" for trial in ended)
        for trial in ended:
            if trial.lost:
                log.info("Retrying trial %d, which was lost to a machine failure.", trial.number)
                self.stored_final = None  # it was held without this run
            has_damaged_scores = trial.scores and not self.store.has_intact(trial.scores)
            if trial.lost or all_failed or has_damaged_scores:
                self.store.remove(f"{self.key}/outcomes/{trial.number}")
                trial.state = "queued"
                trial.error = None
                trial.lost = False
                trial.scores = None

    def _required_record(self, key: str, remedy: str) -> dict[str, Any]:
        """Read a record. If it is damaged or missing, raise `Damaged` with this remedy."""
        with _remedied(remedy):
            record = self.store.read_record(key)
        if record is None:
            raise Damaged(f"{self.store.address}/{key}", remedy)
        return dict(record)

    def _names(self, kind: str) -> list[str]:
        return [name for name in self.store.names(f"{self.key}/{kind}") if name.isdecimal()]


def _open_dataset(store: Store, key: str, out: Path) -> Dataset:
    if not store.has(key):
        raise InputError(
            f"The store of {out} is not at {store.address}, or lacks {key}. Put it back."
        )
    with _remedied(RUN_AGAIN):
        return Dataset(store, key)


def trial_snapshot(trial: Trial) -> dict[str, Any]:
    """A copy of all in a trial that changes as it runs."""
    return deepcopy(trial.values(*OUTCOME, "latency_ms", "lost", "curve"))


@contextmanager
def _remedied(remedy: str) -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise Damaged(damage.path, remedy) from None


def effective_settings(study: Study, trial: Trial) -> Params:
    """All that have an effect, by dotted key. As in its params, steps are those of full length."""
    return recipe_settings(_at_full_length(study, trial)) | trial.params


def specified_settings(study: Study, trial: Trial) -> Params:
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
    written = specified_settings(study, trial)
    keys = {f"curriculum.{name}": name for name in SCHEDULE_KEYS}
    schedule = {n: written[k] for k, n in keys.items() if k in written and recipe.has_effect(k)}
    for key in (key for key in trial.params if key.startswith("curriculum.stages.")):
        schedule = with_value(schedule, key.removeprefix("curriculum."), trial.params[key])
    training = recipe.training.model_copy(update={"warmup_steps": written["training.warmup_steps"]})
    curriculum = recipe.curriculum.with_schedule(**schedule)
    return recipe.model_copy(update={"curriculum": curriculum, "training": training})
