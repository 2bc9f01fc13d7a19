"""Resolving a request to a study's spec and corpora: new, resumed, or sized for `--hours`."""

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
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.space.starter import DEFAULT_TRIALS, Starter, study_name
from curriculum_search.study.description import DESCRIPTION_FILE, StudyDescription
from curriculum_search.study.resuming import stored_space
from curriculum_search.timing import CostModel, Timing, max_steps_within, max_trials_within
from trainers.caching import cached_property
from trainers.config.curriculum import DEFAULT_TOTAL_STEPS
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
    """Works out which study a request stands for, reading its corpus at most once.

    `head` or `slurm` says where the study will run, if that is not this machine.
    """

    def __init__(
        self,
        request: StudyRequest,
        watch: ProgressCallback = ignore_progress,
        head: HeadNode | None = None,
        slurm: SbatchOptions | None = None,
    ) -> None:
        if request.hours and (head or slurm or on_cluster()):
            raise InputError(
                "--hours times this machine, which says nothing of a cluster's workers. Limit the "
                "study with --set search.device_hours=H, which counts the hours of all of them."
            )
        self._request = request
        self._watch = watch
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
            copiers = {key: partial(_copy_from_inbox, key) for key in upload.sent_keys}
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
        """Read the request's corpus, pick a space for it, and log what was picked and read."""
        starter = Starter.read(self._request.corpus_file(), self._has_gpus())
        space = starter.space()
        require_libraries(space)
        self._texts = [reuse_text(starter.text, space)]
        self._texts[0].notes.log()
        return self._fit_starter(starter) if fit_hours else starter

    @cached_property
    def _resumed(self) -> StudyDescription | None:
        """The study to resume. One in which every trial has failed gives way to a new one."""
        previous = self.previous
        if previous and (self._head or not previous.has_only_failed(self._request.folder)):
            return previous
        return None

    def _named_space(self) -> Space:
        request = self._request
        resumed = self._resumed
        overrides = list(request.overrides)
        if request.scale is not None:
            overrides += scale_overrides(
                Space.load(request.space, request.data, overrides), request.scale
            )
        definition = resumed.definition if resumed else None
        space = Space.load(request.space, request.data, overrides, definition)
        is_shipped_again = resumed is not None and space.is_shipped and resumed.name == space.name
        if resumed and is_shipped_again and not resumed.has_settings_of(StudySpec(space)):
            space = _original_space(resumed, space.file) or space  # a release may have changed it
        if not request.hours or (resumed and request.sets_trials):
            return space
        if request.sets_trials:
            raise InputError(
                f"--hours chooses the trials of {space.name}, and they are set. Leave one out."
            )
        if resumed:  # a second timing would give another number
            return space.with_search(trials=resumed.search["trials"])
        self._texts = check_texts(StudySpec(space))
        return space.with_search(trials=self._fit_trials(space, self._measure(space)))

    def _space_for_corpus(self) -> Space:
        request = self._request
        resumed = self._resumed
        if resumed:
            file = request.corpus_file()
            space = _original_space(resumed, replace(file, path=Path(study_name(file))))
            # It keeps its number of trials, unless that was set the last time and is not now.
            unsets_trials = "search.trials" in (resumed.changes or ()) and not request.sets_trials
            if space:
                return (
                    space.with_search(trials=DEFAULT_TRIALS)
                    if unsets_trials and not request.hours
                    else space
                )
        starter = self.starter(fit_hours=bool(request.hours) and not resumed)
        log.info(f"{starter.explanation()} `init` writes this space out for editing.")
        return starter.space()

    def _fit_starter(self, starter: Starter) -> Starter:
        """Spend the time on longer runs first and then on more trials, unless either is set."""
        sets_trials = self._request.sets_trials
        if sets_trials and starter.has_user_steps:
            raise InputError(
                "--hours chooses the steps or the trials, and both are set. Leave one out."
            )
        timing = self._measure(starter.space())
        if not starter.has_user_steps:
            steps = max_steps_within(starter, timing, self._seconds_left())
            starter = starter.resized(steps, starter.trials)
        if sets_trials:
            self._require_time(starter.space(), timing)
            return starter
        return starter.resized(starter.steps, self._fit_trials(starter.space(), timing))

    def _fit_trials(self, space: Space, timing: Timing) -> int:
        trials = max_trials_within(space, timing, self._seconds_left())
        self._require_time(space.with_search(trials=trials), timing)
        return trials

    def _require_time(self, space: Space, timing: Timing) -> None:
        seconds = timing.wall_seconds(space, space.search.initial_seed_count)
        if seconds > self._seconds_left() + SIZING_SLACK_SECONDS:
            raise InputError(
                f"--hours is too short: the smallest study of {space.name} takes "
                f"{format_duration(seconds)} here, of which the teacher and distillation take "
                f"{format_duration(timing.setup_seconds(space))}. Allow more, or make the model smaller."
            )

    def _seconds_left(self) -> float:
        return self._end_time - time.monotonic()

    def _measure(self, space: Space) -> Timing:
        """Time the space on a dataset in the study's own store, where the study will find it."""
        store = open_store(self._store_address())
        self._timing = measure_timing(space, self._texts[0], store, self._watch)
        return self._timing

    def _store_address(self) -> str:
        request = self._request
        if request.store:
            return request.store
        folder = request.origin or request.folder
        description = StudyDescription.find(folder)
        return description.store_address(folder) if description else str(folder / "store")

    def _read_corpora(self) -> Corpora:
        spec = self.spec
        texts = self._texts or check_texts(spec)
        all_builders = {
            key: build for text in texts for key, build in artefact_builders(text).items()
        }
        return Corpora([text.key for text in texts], all_builders)

    def _has_gpus(self) -> bool:
        if self._head:
            return self._head.in_cloud
        return self._slurm.has_gpus if self._slurm else has_gpu()


def read_description(folder: Path, head: HeadNode | None) -> StudyDescription:
    """Read the description of a study on this machine, or on a cluster's head."""
    path = folder / DESCRIPTION_FILE
    return StudyDescription.parse(head.read(path) if head else path.read_bytes(), path)


def build_artefacts(store: Store, builders: Mapping[str, Builder], watch: ProgressCallback) -> None:
    """Run the builders of the artefacts that the store lacks."""
    for key, build in builders.items():
        store.ensure(key, lambda folder: build(folder, watch))  # noqa: B023 (called at once)


def measure_timing(space: Space, text: LoadedText, store: Store, watch: ProgressCallback) -> Timing:
    """Encode the text into the store, without any pictures' features, and time a few steps."""
    with store.lease():
        build_artefacts(store, {text.key: artefact_builders(text)[text.key]}, watch)
    log.info("Timing a few steps. The first time on a machine, compiling takes a minute or two.")
    return Timing.measure(space, store.address, text.key)


def _original_space(resumed: StudyDescription, requested: RecipeFile) -> Space | None:
    """Return the space that a study began with, unless the request changes it."""
    space = stored_space(resumed, requested)
    if space:
        log.info("The study keeps the space that it began with. To search on, raise --trials.")
    return space


def _copy_from_inbox(key: str, folder: Path, watch: ProgressCallback) -> None:
    shutil.copytree(INBOX / key, folder, dirs_exist_ok=True)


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
    """The assignments that multiply all its steps by `scale`, and its sizes by the fourth root.

    A narrower model needs a higher rate, so Adam's is divided by that root.
    """
    if not 0 < scale <= 1:
        raise InputError(f"--scale is {scale:g}. Give a number above 0 and up to 1, such as 0.1.")
    recipe, root = space.typical.recipe, scale**0.25
    values = recipe.model_dump(mode="json", by_alias=True)
    if not (recipe.curriculum.nat_steps or recipe.curriculum.total_steps):
        values["curriculum"]["total_steps"] = DEFAULT_TOTAL_STEPS
    stages = [f"curriculum.stages.{n}.steps" for n in range(len(recipe.curriculum.stages or ()))]
    changes = dict.fromkeys([*STEP_KEYS, *stages], _whole(scale))
    is_given = bool(recipe.teacher.path or recipe.start_from)  # and then decides the sizes
    for who in () if is_given else ("", "teacher."):
        heads = value_at(values, f"{who}model.heads")
        changes |= {f"{who}{key}": _whole(root) for key in SIZE_KEYS}
        changes[f"{who}model.d_model"] = _whole(root, unit=2 * heads)
        changes[f"{who}training.learning_rate"] = lambda rate: round(
            min(rate / root, max(rate, 0.01)), 8
        )
    assignments = []
    for key, change in changes.items():
        span = space.ranges.get(key)
        if value := span.model_dump(exclude_defaults=True) if span else value_at(values, key):
            assignments.append(f"{key}={json.dumps(_changed(value, change))}")
    return assignments


def _whole(factor: float, unit: int = 1) -> Callable[[float], float]:
    return lambda value: max(round(value * factor / unit), 1) * unit if value else 0


def _changed(value: Any, change: Callable[[float], float]) -> Any:
    if isinstance(value, dict):
        return {key: _changed(item, change) for key, item in value.items()}
    if isinstance(value, tuple):
        return [*dict.fromkeys(_changed(item, change) for item in value)]
    return value if value is None or isinstance(value, bool) else change(value)
