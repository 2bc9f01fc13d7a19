"""Resolving a request to a study's spec and corpora: new, resumed, or sized for `--hours`.

A space is a recipe with ranges to search, and a spec is the spaces that a study trains. A shipped
space comes with the package. A `Starter` generates a space for a corpus that is given as `--train`.
"""

import json
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from curriculum_search.cluster.remote import HeadNode
from curriculum_search.cluster.slurm import SbatchOptions
from curriculum_search.environment import on_cluster
from curriculum_search.execution.budget import Deadline
from curriculum_search.formatting import format_duration
from curriculum_search.runner.request import INBOX, StudyRequest
from curriculum_search.space.corpus import check_texts, require_libraries, reuse_text
from curriculum_search.space.sample import Params, expanded, flattened
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.space.starter import DEFAULT_TRIALS, Starter, rate_for_width, study_name
from curriculum_search.study.description import DESCRIPTION_FILE, StudyDescription
from curriculum_search.study.resuming import stored_space
from curriculum_search.timing import CostModel, Timing, max_steps_within, max_trials_within
from trainers.caching import cached_property
from trainers.config.curriculum import DEFAULT_TOTAL_STEPS
from trainers.config.effect import SECTION_CHOICE
from trainers.config.file import RecipeFile, value_at
from trainers.data.dataset import artefact_builders
from trainers.data.text import Builder, LoadedText
from trainers.environment import has_gpu
from trainers.errors import InputError, TrainingError
from trainers.files import require_unused_folder
from trainers.progress import ProgressCallback, ignore_progress
from trainers.store import Store, is_bucket, open_store

SIZING_SLACK_SECONDS = 10
"""How far a sized study may overrun, since sizing uses some of the time that it has shared out."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpora:
    """The datasets of a study, and how to write those that its store may lack."""

    dataset_keys: list[str]
    """The store key of the dataset of each of the spec's spaces."""
    builders: dict[str, Builder]
    """The builders of the datasets and of any features, by store key."""


class Resolver:
    """A request's spec, corpora and deadline, worked out with at most one read of each corpus.

    `head` or `slurm` says where the study will run, if that is not this machine.
    """

    def __init__(
        self,
        request: StudyRequest,
        on_progress: ProgressCallback = ignore_progress,
        head: HeadNode | None = None,
        slurm: SbatchOptions | None = None,
    ) -> None:
        if request.hours and (head or slurm or on_cluster()):
            raise InputError(
                "--hours times this machine, which says nothing of a cluster's workers. Limit the "
                "study with --set search.device_hours=H, which counts the hours of all of them."
            )
        self._request = request
        self._on_progress = on_progress
        self._head = head
        self._slurm = slurm
        self._end_time = time.monotonic() + 3600 * (request.hours or 0)
        self._texts: list[LoadedText] = []
        self._timing: Timing | None = None

    @cached_property
    def previous(self) -> StudyDescription | None:
        """The study that is already in the folder. Raises InputError if it cannot hold one."""
        request = self._request
        out = request.folder
        if request.origin and request.origin.resolve() == out.resolve():
            raise InputError("--out must differ from --from. Choose another --out.")
        if self._head:
            with suppress(TrainingError):  # the head has no such file
                return read_description(out, self._head)
            return None
        if request.origin and not StudyDescription.find(request.origin):
            raise InputError(f"--from {request.origin} holds no study. Give the folder of one.")
        is_bucket(request.store or "")  # which refuses a malformed address
        previous = StudyDescription.find(out)
        if not previous:
            require_unused_folder(out, request.store)
        return previous

    @cached_property
    def spec(self) -> StudySpec:
        """The study's spec, from an upload, compared recipes, a corpus or a named space."""
        request = self._request
        if request.upload:
            return request.upload.spec()
        definition = self._resumed.definition if self._resumed else None
        if request.recipes:
            return StudySpec.load_comparison(
                request.recipes, request.seeds, request.data, request.overrides, definition
            )
        if request.corpus is not None:
            return StudySpec(self._space_for_corpus())
        return StudySpec(self._named_space())

    def corpora(self) -> Corpora:
        """Read and check the spec's corpora, unless resolving the spec already has."""
        upload = self._request.upload
        if upload:
            copiers = {key: partial(copy_from_inbox, key) for key in upload.sent_keys}
            return Corpora(upload.dataset_keys, dict(copiers))
        previous = self.previous
        if not (previous and previous.keeps_stored_corpus(self.spec)):
            return self._read_corpora()
        with suppress(InputError):
            corpora = self._read_corpora()
            if corpora.dataset_keys == previous.datasets:
                return corpora
        log.info(
            "The study goes on with the corpus in its store, though its files now read "
            "differently. To search on them as they are now, choose another --out."
        )
        return Corpora(previous.datasets, {})

    def log_first_pairs(self) -> None:
        """Log how the corpora were read. Encoding one does that, so this is for when none is."""
        for text in self._texts:
            text.notes.log_infos()

    def deadline(self) -> Deadline | None:
        """Return the limit that `--hours` sets, with the timing that the study was sized by."""
        if not self._request.hours:
            return None
        space = self.spec.space
        return Deadline(
            self._end_time,
            fill_budget=not self._request.sets_trials,
            stops_jobs=self._resumed is not None,
            cost_model=self._timing.cost_model(space) if self._timing else CostModel(),
        )

    def starter(self, fit_hours: bool) -> Starter:
        """Read the request's corpus, pick a space for it, and log any warnings."""
        starter = Starter.read(self._request.corpus_file(), self._has_gpus())
        space = starter.space()
        require_libraries(space)
        self._texts = [reuse_text(starter.text, space)]
        self._texts[0].notes.log_warnings()
        return self._fit_starter_to_hours(starter) if fit_hours else starter

    @cached_property
    def _resumed(self) -> StudyDescription | None:
        """The study to resume. One in which every trial has failed gives way to a new one."""
        previous = self.previous
        if previous and (self._head or not previous.has_only_failed(self._request.folder)):
            return previous
        return None

    def _named_space(self) -> Space:
        """Load the space that the request names, and apply `--scale` and `--hours` to it."""
        request = self._request
        resumed = self._resumed
        overrides = list(request.overrides)
        if request.scale is not None:
            unscaled = Space.load(request.space, request.data, overrides)
            overrides += scale_overrides(unscaled, request.scale)
        definition = resumed.definition if resumed else None
        space = Space.load(request.space, request.data, overrides, definition)
        resumes_shipped_space = (
            resumed is not None and space.is_shipped and resumed.name == space.name
        )
        if resumed and resumes_shipped_space and not resumed.has_settings_of(StudySpec(space)):
            # A release may have changed the shipped space since the study began.
            space = _space_to_resume(resumed, space.file) or space
        if not request.hours or (resumed and request.sets_trials):
            return space
        if request.sets_trials:
            raise InputError(
                f"--hours chooses the trials of {space.name}, and they are set. Leave one out."
            )
        if resumed:  # a second timing would give another number
            return space.with_search(trials=resumed.search["trials"])
        self._texts = check_texts(StudySpec(space))
        return space.with_search(trials=self._trials_that_fit(space, self._measure_timing(space)))

    def _space_for_corpus(self) -> Space:
        """Return the space for a corpus given as `--train`: the resumed study's, or a new one."""
        request = self._request
        resumed = self._resumed
        if resumed:
            file = request.corpus_file()
            space = _space_to_resume(resumed, replace(file, path=Path(study_name(file))))
            # It keeps its number of trials, unless that was set the last time and is not now.
            unsets_trials = "search.trials" in (resumed.changes or ()) and not request.sets_trials
            if space and unsets_trials and not request.hours:
                return space.with_search(trials=DEFAULT_TRIALS)
            if space:
                return space
        starter = self.starter(fit_hours=bool(request.hours) and not resumed)
        log.info(f"{starter.explanation()} `init` writes this space out for editing.")
        return starter.space()

    def _fit_starter_to_hours(self, starter: Starter) -> Starter:
        """Spend the time on longer runs first and then on more trials, unless either is set."""
        sets_trials = self._request.sets_trials
        if sets_trials and starter.has_user_steps:
            raise InputError(
                "--hours chooses the steps or the trials, and both are set. Leave one out."
            )
        timing = self._measure_timing(starter.space())
        if not starter.has_user_steps:
            steps = max_steps_within(starter, timing, self._seconds_left())
            starter = starter.resized(steps, starter.trials)
        if sets_trials:
            self._require_enough_time(starter.space(), timing)
            return starter
        return starter.resized(starter.steps, self._trials_that_fit(starter.space(), timing))

    def _trials_that_fit(self, space: Space, timing: Timing) -> int:
        """Return the most trials that fit in what is left of `--hours`."""
        trials = max_trials_within(space, timing, self._seconds_left())
        self._require_enough_time(space.with_search(trials=trials), timing)
        return trials

    def _require_enough_time(self, space: Space, timing: Timing) -> None:
        """Raise InputError if a study of `space` would overrun `--hours`."""
        seconds = timing.wall_seconds(space, space.search.initial_seed_count)
        if seconds > self._seconds_left() + SIZING_SLACK_SECONDS:
            raise InputError(
                f"--hours is too short: the smallest study of {space.name} takes "
                f"{format_duration(seconds)} here, of which the teacher and distillation take "
                f"{format_duration(timing.setup_seconds(space))}. Allow more, or make the model "
                "smaller."
            )

    def _seconds_left(self) -> float:
        return self._end_time - time.monotonic()

    def _measure_timing(self, space: Space) -> Timing:
        """Time the space on a dataset in the study's own store, where the study will find it."""
        store = open_store(self._store_address())
        self._timing = measure_timing(space, self._texts[0], store, self._on_progress)
        return self._timing

    def _store_address(self) -> str:
        """Return the study's store: `--store`, the origin's or resumed study's, or a new one."""
        request = self._request
        if request.store:
            return request.store
        folder = request.origin or request.folder
        description = StudyDescription.find(folder)
        return description.store_address(folder) if description else str(folder / "store")

    def _read_corpora(self) -> Corpora:
        spec = self.spec
        texts = self._texts = self._texts or check_texts(spec)
        all_builders = {
            key: build for text in texts for key, build in artefact_builders(text).items()
        }
        return Corpora([text.key for text in texts], all_builders)

    def _has_gpus(self) -> bool:
        """Return whether the study is expected to train on GPUs. A cloud cluster is assumed to."""
        if self._head:
            return self._head.in_cloud
        return self._slurm.has_gpus if self._slurm else has_gpu()


def read_description(folder: Path, head: HeadNode | None) -> StudyDescription:
    """Read the description of a study on this machine, or on a cluster's head."""
    path = folder / DESCRIPTION_FILE
    return StudyDescription.parse(head.read(path) if head else path.read_bytes(), path)


def build_artefacts(
    store: Store, builders: Mapping[str, Builder], on_progress: ProgressCallback
) -> None:
    """Run the builders of the artefacts that the store lacks."""
    for key, build in builders.items():
        store.ensure(key, lambda folder: build(folder, on_progress))  # noqa: B023 (called at once)


def measure_timing(
    space: Space, text: LoadedText, store: Store, on_progress: ProgressCallback
) -> Timing:
    """Encode the text into the store, without any pictures' features, and time a few steps."""
    with store.lease():
        build_artefacts(store, {text.key: artefact_builders(text)[text.key]}, on_progress)
    log.info("Timing a few steps. The first time on a machine, compiling takes a minute or two.")
    return Timing.measure(space, store.address, text.key)


def _space_to_resume(resumed: StudyDescription, requested: RecipeFile) -> Space | None:
    """Return the space that a study began with, unless the request changes it."""
    space = stored_space(resumed, requested)
    if space:
        log.info("The study keeps the space that it began with. To search on, raise --trials.")
    return space


def copy_from_inbox(key: str, folder: Path, on_progress: ProgressCallback) -> None:
    """Build an artefact on a cluster's head, by copying the one that was uploaded."""
    shutil.copytree(INBOX / key, folder, dirs_exist_ok=True)


Scaler = Callable[[float], float]
"""A function that gives a setting's value in a shrunken space."""
STEP_KEYS = [
    *(f"curriculum.{phase}_steps" for phase in ("at", "sat", "nat", "total")),
    *("training.warmup_steps", "teacher.steps", "teacher.training.warmup_steps"),
    *("pretrain.steps", "pretrain.warmup_steps"),
]
SIZE_KEYS = [
    *(f"model.{key}" for key in ("d_hidden", "layers", "encoder_layers", "decoder_layers")),
    "training.batch_tokens",
]


def scale_overrides(space: Space, scale: float) -> list[str]:
    """Return the `KEY=VALUE` overrides that shrink a space's values and ranges, for `--scale`."""
    if not 0 < scale <= 1:
        raise InputError(f"--scale is {scale:g}. Give a number above 0 and up to 1, such as 0.1.")
    recipe = space.typical.recipe
    values = recipe.model_dump(mode="json", by_alias=True)
    if not (recipe.curriculum.nat_steps or recipe.curriculum.total_steps):
        values["curriculum"]["total_steps"] = DEFAULT_TOTAL_STEPS
    num_stages = len(recipe.curriculum.stages or ())
    stage_keys = [f"curriculum.stages.{index}.steps" for index in range(num_stages)]
    scalers = dict.fromkeys([*STEP_KEYS, *stage_keys], _integer_scaler(scale))
    if not (recipe.teacher.path or recipe.start_from):  # given weights fix the model's size
        scalers |= _model_scalers(values, size_factor=scale**0.25)
    overrides = []
    for key, scaler in scalers.items():
        key_range = space.ranges.get(key)
        value = key_range.model_dump(exclude_defaults=True) if key_range else value_at(values, key)
        if value:
            overrides.append(f"{key}={json.dumps(_scale_numbers(value, scaler))}")

    def scaled(params: Params) -> Params:
        """Scale values by dotted key. The width must suit any number of heads among them."""
        own_scalers = dict(scalers)
        if "model.heads" in params and "model.d_model" in scalers:
            own_scalers["model.d_model"] = _integer_scaler(scale**0.25, 2 * params["model.heads"])
        return {key: own_scalers.get(key, lambda value: value)(params[key]) for key in params}

    for key, key_range in space.ranges.items():
        if key.endswith(f".{SECTION_CHOICE}"):
            options = (scaled(expanded({key: option})) for option in key_range.extremes)
            choice = [
                {name.partition(".")[2]: option[name] for name in option} for option in options
            ]
            overrides.append(f"{key}={json.dumps(choice)}")
    if space.search.start_with:
        entries = [scaled(dict(flattened(entry))) for entry in space.search.start_with]
        overrides.append(f"search.start_with={json.dumps(entries)}")
    return overrides


def _model_scalers(values: dict[str, Any], size_factor: float) -> dict[str, Scaler]:
    """Return scalers, by key, for the size and learning rate of a recipe's student and teacher."""

    def scale_learning_rate(rate: float) -> float:
        return round(rate_for_width("training.learning_rate", rate, size_factor), 8)

    scalers: dict[str, Scaler] = {}
    for prefix in ("", "teacher."):
        heads = value_at(values, f"{prefix}model.heads")
        scalers |= {f"{prefix}{key}": _integer_scaler(size_factor) for key in SIZE_KEYS}
        scalers[f"{prefix}model.d_model"] = _integer_scaler(size_factor, multiple_of=2 * heads)
        scalers[f"{prefix}training.learning_rate"] = scale_learning_rate
    return scalers


def _integer_scaler(factor: float, multiple_of: int = 1) -> Scaler:
    """Return a scaler that multiplies by `factor` and rounds to a positive multiple. 0 stays 0."""
    return lambda value: max(round(value * factor / multiple_of), 1) * multiple_of if value else 0


def _scale_numbers(value: Any, scaler: Scaler) -> Any:
    """Apply `scaler` to a number, or to each one in a dumped range. Equal choices are merged."""
    if isinstance(value, dict):
        return {key: _scale_numbers(item, scaler) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(dict.fromkeys(_scale_numbers(item, scaler) for item in value))
    return value if value is None or isinstance(value, bool) else scaler(value)
