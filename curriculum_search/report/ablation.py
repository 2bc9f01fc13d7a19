"""A study's trials laid out as the paper's tables of pacing functions and windows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from pydantic import ValidationError

from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.values import as_written
from curriculum_search.study.words import outcome
from trainers.config.registry import SCHEDULE_KEYS
from trainers.curriculum.pacing import PACINGS as PACING_FUNCTIONS

PACINGS = list(PACING_FUNCTIONS)

Pairing = tuple[str, int]
"""A pacing's name, and a window."""


@dataclass(frozen=True)
class Grid:
    """One table. Its first heading is the value that all its columns have in common."""

    headings: list[str]
    rows: dict[str, list[str]]


def ablation(findings: Findings) -> dict[Pairing, Trial]:
    """Each pairing of pacing and window, for a study that searches just those two."""
    study = findings.study
    searched = [trial for trial in study.with_role("search") if trial.scale == 1]
    if (
        set(study.description.searched) != {"curriculum.pacing", "curriculum.window"}
        or not searched
    ):
        return {}
    pairings = {_pairing(trial): trial for trial in searched}
    # A pairing that equals a baseline or another pairing is not trained again. The leaderboard has
    # complete trials first.
    trials = [trial for trial in findings.leaderboard if trial.scale == 1]
    by_identity = {trial.sample.identity: trial for trial in reversed(trials)}
    windows = {trial.recipe.curriculum.window for trial in trials}
    for pairing, identity in _identities(study, searched[0], windows):
        if identity in by_identity:
            pairings.setdefault(pairing, by_identity[identity])
    return pairings


def by_pacing(pairings: dict[Pairing, Trial]) -> list[Grid]:
    """The paper's Table 5, for each window."""
    pacings, windows = _axes(pairings)
    return [_grid(f"w = {w}", {p: pairings.get((p, w)) for p in pacings}) for w in windows]


def by_window(pairings: dict[Pairing, Trial]) -> list[Grid]:
    """The paper's Table 6, for each pacing."""
    pacings, windows = _axes(pairings)
    return [_grid(p, {f"w = {w}": pairings.get((p, w)) for w in windows}) for p in pacings]


def _pairing(trial: Trial) -> Pairing:
    pacing, window = trial.recipe.curriculum.pacing, trial.recipe.curriculum.window
    name = pacing if isinstance(pacing, str) else ":".join(f"{share:g}" for share in pacing)
    return name, window


def _identities(study: Study, trial: Trial, windows: set[int]) -> Iterator[tuple[Pairing, str]]:
    """The sample that each pairing of a built-in pacing would be, with the space's settings."""
    # Not from the trial's recipe, which has its own window's `rate`, and no `base` if it is linear.
    written = as_written(study, trial)
    fixed = {k: written[f"curriculum.{k}"] for k in SCHEDULE_KEYS if f"curriculum.{k}" in written}
    for pacing, window in product(PACINGS, windows):
        with suppress(ValidationError):  # a baseline's window may be too wide for these ks
            schedule = fixed | {"pacing": pacing, "window": window}
            sample = trial.sample.changed(trial.recipe.curriculum.rescheduled(**schedule))
            yield (pacing, window), sample.identity


def _axes(pairings: dict[Pairing, Trial]) -> tuple[list[str], list[int]]:
    pacings = {pacing for pacing, _ in pairings}
    in_order = [pacing for pacing in PACINGS if pacing in pacings] + sorted(pacings - set(PACINGS))
    return in_order, sorted({window for _, window in pairings})


def _grid(corner: str, columns: dict[str, Trial | None]) -> Grid:
    trials = list(columns.values())
    npd = next(filter(None, trials)).recipe.candidates
    rows = {
        "TCL-NAT": [_cell(trial, trial.one_pass_bleu) if trial else "" for trial in trials],
        f"TCL-NAT (NPD {npd})": [_cell(t, t.valid_bleu) if t else "" for t in trials],
    }
    return Grid([corner, *columns], rows)


def _cell(trial: Trial, score: float | None) -> str:
    return outcome(trial) if score is None else f"{score:.2f}"
