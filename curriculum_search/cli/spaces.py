"""The space that a command line stands for.

The demo and the starter have changed, so a command stands for a list of editions, newest first.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from curriculum_search.cli.output import say
from curriculum_search.cli.place import Place
from curriculum_search.launched import on_cluster
from curriculum_search.space.space import EARLIER, READY_MADE, Space
from curriculum_search.space.starter import Starter, study_name
from curriculum_search.study.description import Description
from curriculum_search.timing import Timing, most_steps, most_trials
from curriculum_search.units import duration
from trainers.data.text import Text
from trainers.errors import InputError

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
    name: str, data: Path | None, changes: list[str], place: Place, deadline: float | None
) -> list[Space]:
    space = Space.load(name, data, changes)
    place.settle(space.name)
    editions = [space]
    earlier = EARLIER / space.file.path.name
    if space.file.path.parent == READY_MADE and earlier.exists():
        editions += _if_valid(lambda: Space.load(str(earlier), data or Path(), changes))
    if not deadline:
        return editions
    own_trials, before = _sets_trials(changes), _kept(place)
    if own_trials and before:
        return editions
    if own_trials:
        raise InputError(
            f"--hours chooses the trials of {space.name}, and they are set. Leave one out."
        )
    trials = before.search["trials"] if before else _fitted_trials(space, timed(space), deadline)
    return [edition.with_trials(trials) for edition in editions]


def for_corpus(
    data: dict[str, Any], folder: Path, changes: list[str], place: Place, deadline: float | None
) -> list[Space]:
    place.settle(study_name(data, changes))
    starter = Starter(data, folder, changes, place.has_gpus)
    if place.before and isinstance(place.before.data, dict):  # the rule for it has changed
        starter.bleu_tokenizer = place.before.data["bleu_tokenizer"]
    if deadline and (before := _kept(place)):
        steps = before.definition.get("curriculum.total_steps")
        steps = steps if isinstance(steps, int) and not starter.has_own_steps else starter.steps
        starter = starter.resized(steps, before.search["trials"])
    elif deadline:
        starter = fitted(starter, changes, deadline)
    say(f"{starter.explanation()} `init` writes this space out for editing.")
    return [starter.space(), *_if_valid(starter.earlier_space)]


def fitted(starter: Starter, changes: list[str], deadline: float) -> Starter:
    """More time buys longer runs first, and then more trials, unless the user has set either."""
    own_trials = _sets_trials(changes)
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
    seconds = timing.wall_seconds(space)
    if seconds > deadline - time.monotonic() + SLACK_SECONDS:
        raise InputError(
            f"--hours is too short: the smallest study of {space.name} takes "
            f"{duration(seconds)} here, of which the teacher and distillation take "
            f"{duration(timing.setup_seconds(space))}. Allow more, or make the model smaller."
        )
    say(f"On this {timing.device}, the study should take {duration(seconds)} at most.")


def timed(space: Space, text: Text | None = None) -> Timing:
    text = text or space.read_text()
    say("Timing a few steps. The first time on a machine, compiling takes a minute or two.")
    return Timing.measure(space, text)


def _kept(place: Place) -> Description | None:
    """A second measurement would give other steps, and so another study."""
    if before := place.before:
        say("The study keeps the size that it began with. To search on, raise --trials.")
    return before


def _sets_trials(changes: list[str]) -> bool:
    return any(change.partition("=")[0].strip() == "search.trials" for change in changes)


def _if_valid(earlier: Callable[[], Space]) -> list[Space]:
    """Changes that an earlier space refuses cannot have begun a study with it."""
    with suppress(InputError):
        return [earlier()]
    return []
