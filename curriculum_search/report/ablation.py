"""A study's trials laid out as the paper's Tables 1, 5 and 6."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from statistics import fmean

from pydantic import ValidationError

from curriculum_search.report.findings import Findings
from curriculum_search.report.tables import TextTable, race_table
from curriculum_search.study.display import state_label
from curriculum_search.study.study import Study, specified_settings
from curriculum_search.study.trial import Role, Trial
from curriculum_search.verdict.leads import on_shared_seeds
from curriculum_search.verdict.statistics import MIN_DEGREES_OF_FREEDOM, margin_of_error
from trainers.config.effect import FINAL_K_KEY
from trainers.config.registry import SCHEDULE_KEYS
from trainers.curriculum.pacing import PACINGS as PACING_FUNCTIONS
from trainers.curriculum.schedule import group_size

PACINGS = list(PACING_FUNCTIONS)

Pairing = tuple[str, int]
"""A pacing's name, and a window."""


TRAINED_K = "curriculum.stages.0.ks"


def paper_tables(findings: Findings) -> list[TextTable]:
    """Return all of the paper's tables that the study has results for, starting with Table 4."""
    return list(filter(None, [race_table(findings), *ablation_tables(findings)]))


def ablation_tables(findings: Findings) -> list[TextTable]:
    """Those that the study's ranges call for."""
    pairings, scores = trials_by_pacing_and_window(findings), Scores(findings)
    return by_k(findings) + (
        [*by_pacing(pairings, scores), *by_window(pairings, scores)] if pairings else []
    )


def by_k(findings: Findings) -> list[TextTable]:
    """Table 1, for a study that searches just the k of a single stage, and that of decoding."""
    if set(findings.study.description.searched) != {TRAINED_K, FINAL_K_KEY}:
        return []
    trials = [trial for trial in findings.study.with_role(Role.SEARCH) if trial.scale == 1]
    cells = {(t.recipe.schedule.stages[0].task_mix, t.recipe.decoding.k): t for t in trials}
    lessons = sorted({lesson for lesson, _ in cells}, key=lambda own: [*map(group_size, own.ks)])
    ks = sorted({k for _, k in cells}, key=group_size)
    rows = [
        [
            f"k = {own.label}",
            *(_cell(t, t.valid_bleu) if (t := cells.get((own, k))) else "" for k in ks),
        ]
        for own in lessons
    ]
    note = "Validation BLEU, from one seed. A row is trained at one k, and a column decodes at one."
    title, headings = (
        "Training k against decoding k, as in the paper's Table 1",
        ["", *(f"k = {k}" for k in ks)],
    )
    return [TextTable(title, headings, rows, note)]


class Scores:
    """A cell's mean over fresh seeds, with its interval, or without those its one score."""

    def __init__(self, findings: Findings) -> None:
        runs = findings.verdict.runs if findings.verdict else {}
        shared = on_shared_seeds(runs, list(runs)) if runs else {}
        seeds = min(map(len, shared.values()), default=0)
        self._runs = shared if seeds > 1 else {}
        self.note = "BLEU on the validation set" + (
            f": the mean over the {seeds} fresh seeds that all contenders have, and its 95% "
            "interval from their pooled noise. A score alone is of one seed."
            if self._runs
            else ", from one seed. search.finalists gives more cells an interval."
        )

    def cell(self, trial: Trial | None, field: str) -> str:
        if not trial:
            return ""
        seeds = {t: [getattr(run, field) or 0 for run in own] for t, own in self._runs.items()}
        if trial not in seeds:
            return _cell(trial, getattr(trial, field))
        alike = [
            own
            for other, own in seeds.items()
            if other.sample.settings_fingerprint == trial.sample.settings_fingerprint
        ]
        if sum(len(own) - 1 for own in alike) < MIN_DEGREES_OF_FREEDOM:
            return f"{fmean(seeds[trial]):.2f} (too few seeds for an interval)"
        return f"{fmean(seeds[trial]):.2f} ± {margin_of_error(len(seeds[trial]), alike):.2f}"


def trials_by_pacing_and_window(findings: Findings) -> dict[Pairing, Trial]:
    """Each pairing of pacing and window, for a study that searches just those two."""
    study = findings.study
    searched = [trial for trial in study.with_role(Role.SEARCH) if trial.scale == 1]
    if (
        set(study.description.searched) != {"curriculum.pacing", "curriculum.window"}
        or not searched
    ):
        return {}
    pairings = {_pairing(trial): trial for trial in searched}
    # A pairing that equals a baseline or another pairing is not trained again. The leaderboard has
    # complete trials first.
    trials = [trial for trial in findings.leaderboard if trial.scale == 1]
    by_identity = {trial.sample.fingerprint: trial for trial in reversed(trials)}
    windows = {trial.recipe.curriculum.window for trial in trials}
    for pairing, identity in _identities(study, searched[0], windows):
        if identity in by_identity:
            pairings.setdefault(pairing, by_identity[identity])
    return pairings


def by_pacing(pairings: dict[Pairing, Trial], scores: Scores) -> list[TextTable]:
    """Table 5, for each window."""
    pacings, windows = _axes(pairings)
    groups = {f"w = {w}": [pairings.get((p, w)) for p in pacings] for w in windows}
    return [_grid("Pacing functions, as in the paper's Table 5", pacings, groups, scores)]


def by_window(pairings: dict[Pairing, Trial], scores: Scores) -> list[TextTable]:
    """Table 6, for each pacing."""
    pacings, windows = _axes(pairings)
    groups = {p: [pairings.get((p, w)) for w in windows] for p in pacings}
    columns = [f"w = {w}" for w in windows]
    return [_grid("The task window, as in the paper's Table 6", columns, groups, scores)]


def _pairing(trial: Trial) -> Pairing:
    pacing, window = trial.recipe.curriculum.pacing, trial.recipe.curriculum.window
    name = pacing if isinstance(pacing, str) else ":".join(f"{share:g}" for share in pacing)
    return name, window


def _identities(study: Study, trial: Trial, windows: set[int]) -> Iterator[tuple[Pairing, str]]:
    """The sample that each pairing of a built-in pacing would be, with the space's settings."""
    # Not from the trial's recipe, which has its own window's `rate`, and no `base` if it is linear.
    written = specified_settings(study, trial)
    fixed = {k: written[f"curriculum.{k}"] for k in SCHEDULE_KEYS if f"curriculum.{k}" in written}
    for pacing, window in product(PACINGS, windows):
        with suppress(ValidationError):  # a baseline's window may be too wide for these ks
            schedule = fixed | {"pacing": pacing, "window": window}
            sample = trial.sample.with_curriculum(trial.recipe.curriculum.with_schedule(**schedule))
            yield (pacing, window), sample.fingerprint


def _axes(pairings: dict[Pairing, Trial]) -> tuple[list[str], list[int]]:
    pacings = {pacing for pacing, _ in pairings}
    in_order = [pacing for pacing in PACINGS if pacing in pacings] + sorted(pacings - set(PACINGS))
    return in_order, sorted({window for _, window in pairings})


def _grid(
    title: str, columns: list[str], groups: dict[str, list[Trial | None]], scores: Scores
) -> TextTable:
    npd = max(trial.recipe.candidates for own in groups.values() for trial in own if trial)
    ways = {"one pass": "one_pass_bleu", f"NPD {npd}": "valid_bleu"}
    rows = [
        [f"{name}, {way}", *(scores.cell(trial, field) for trial in trials)]
        for way, field in ways.items()
        for name, trials in groups.items()
    ]
    return TextTable(title, ["", *columns], rows, scores.note)


def _cell(trial: Trial, score: float | None) -> str:
    return state_label(trial) if score is None else f"{score:.2f}"
