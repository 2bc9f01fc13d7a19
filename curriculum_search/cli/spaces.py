"""The space that a command line stands for."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from curriculum_search.cli.console import say
from curriculum_search.cli.place import Place
from curriculum_search.environment import on_cluster
from curriculum_search.formatting import duration
from curriculum_search.space.corpus import read_text
from curriculum_search.space.shrinking import shrunk
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.space.starter import TRIALS, Starter, command_line, study_name
from curriculum_search.study.description import StudyDescription
from curriculum_search.study.resuming import own_space
from curriculum_search.timing import Timing, most_steps, most_trials
from trainers.config.file import RecipeFile, value_at
from trainers.data.dataset import encode
from trainers.data.text import Text
from trainers.errors import InputError
from trainers.progress import unwatched
from trainers.store import open_store

SLACK_SECONDS = 10
"""Sizing takes a little of the time that it has just shared out."""


def deadline(hours: float | None, elsewhere: bool = False) -> float | None:
    """When the study should be over, on the monotonic clock."""
    if hours is None:
        return None
    if not 0 < hours < math.inf:
        raise InputError(f"--hours is {hours:g}. Give a number above 0, such as 1 or 0.5.")
    if elsewhere or on_cluster():
        raise InputError(
            "--hours times this machine, which says nothing of a cluster's workers. Limit the "
            "study with --set search.device_hours=H, which counts the hours of all of them."
        )
    return time.monotonic() + 3600 * hours


def named(
    name: str,
    data: Path | None,
    changes: list[str],
    place: Place,
    deadline: float | None,
    scale: float | None = None,
) -> Space:
    place.choose_folder(Path(name).stem + ("" if scale is None else f"-scale-{scale:g}"))
    before = place.begun
    if scale is not None:
        changes = [*changes, *shrunk(Space.load(name, data, changes), scale)]
    space = Space.load(name, data, changes, before.definition if before else None)
    if (
        before
        and space.is_shipped
        and before.name == space.name
        and not before.is_of(StudySpec(space))
    ):
        space = _resumed(before, space.file) or space
    if not deadline or (before and sets_trials(changes)):
        return space
    if sets_trials(changes):
        raise InputError(
            f"--hours chooses the trials of {space.name}, and they are set. Leave one out."
        )
    if before:
        return space.with_trials(_kept_trials(before))
    return space.with_trials(_fitted_trials(space, timed(space), deadline))


def for_corpus(
    data: dict[str, Any], folder: Path, changes: list[str], place: Place, deadline: float | None
) -> Space:
    asked = command_line(data, folder, changes)
    place.choose_folder(name := study_name(asked))
    before = place.begun
    if before and (space := _resumed(before, replace(asked, path=Path(name)))):
        # Its number of trials is its own unless that was set the last time, and is not now.
        if deadline or "search.trials" not in (before.changes or ()) or sets_trials(changes):
            return space
        return space.with_trials(TRIALS)
    starter = Starter(asked, place.has_gpus)
    if deadline and not before:
        starter = fitted(starter, changes, deadline)
    say(f"{starter.explanation()} `init` writes this space out for editing.")
    return starter.space()


def fitted(starter: Starter, changes: list[str], deadline: float) -> Starter:
    """More time buys longer runs first, and then more trials, unless the user has set either."""
    own_trials = sets_trials(changes)
    if own_trials and starter.has_own_steps:
        raise InputError(
            "--hours chooses the steps or the trials, and both are set. Leave one out."
        )
    timing = timed(starter.space())
    if not starter.has_own_steps:
        steps = most_steps(starter, timing, deadline - time.monotonic())
        starter = starter.resized(steps, starter.trials)
    if own_trials:
        _check_fit(starter.space(), timing, deadline)
        return starter
    return starter.resized(starter.steps, _fitted_trials(starter.space(), timing, deadline))


def _fitted_trials(space: Space, timing: Timing, deadline: float) -> int:
    trials = most_trials(space, timing, deadline - time.monotonic())
    _check_fit(space.with_trials(trials), timing, deadline)
    return trials


def _check_fit(space: Space, timing: Timing, deadline: float) -> None:
    seconds = timing.wall_seconds(space, space.search.first_seeds)
    if seconds > deadline - time.monotonic() + SLACK_SECONDS:
        raise InputError(
            f"--hours is too short: the smallest study of {space.name} takes "
            f"{duration(seconds)} here, of which the teacher and distillation take "
            f"{duration(timing.setup_seconds(space))}. Allow more, or make the model smaller."
        )


def timed(space: Space, text: Text | None = None) -> Timing:
    text = text or read_text(space)
    say("Timing a few steps. The first time on a machine, compiling takes a minute or two.")
    with tempfile.TemporaryDirectory() as scratch:
        open_store(scratch).ensure(text.key, lambda folder: encode(text, folder, unwatched))
        return Timing.measure(space, scratch, text.key)


def _resumed(before: StudyDescription, asked: RecipeFile) -> Space | None:
    if space := own_space(before, asked):
        say("The study keeps the space that it began with. To search on, raise --trials.")
    return space


def _kept_trials(before: StudyDescription) -> int:
    """A second measurement would give another number."""
    return int(before.search["trials"])


def sets_trials(changes: list[str]) -> bool:
    """Whether the `--set` assignments, applied in order, leave `search.trials` with a value."""
    assigned = RecipeFile(Path("The command line"), {})
    for change in changes:
        if change.partition("=")[0].strip() in ("search", "search.trials"):
            assigned.override(change)
    return value_at(assigned.values, "search.trials") is not None


def data_section(
    train: list[str] | None,
    valid: str | None,
    test: str | None,
    source: str | None,
    target: str | None,
    overrides: list[str],
) -> dict[str, Any]:
    needed = {"source": source, "target": target, "train": train}
    set_instead = [key for key in needed if any(o.startswith(f"data.{key}") for o in overrides)]
    if missing := [f"--{key}" for key in needed if not needed[key] and key not in set_instead]:
        raise InputError(
            f"Give {' and '.join(missing)} too, as in --train corpus.tsv --source de --target en."
        )
    corpora = train[0] if train and len(train) == 1 else train
    section = needed | {"train": corpora, "valid": valid, "test": test}
    return {key: value for key, value in section.items() if value}
