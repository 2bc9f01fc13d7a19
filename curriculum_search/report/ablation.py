"""A study's trials laid out as the ablations of Liu et al. (2020): Tables 1, 5 and 6.

A curriculum raises k, the number of tokens decoded at once, in stages. Its pacing function divides
the steps among the stages, and its window w is how many values of k are trained together. NPD is
noisy parallel decoding. A trial's `scale` is its fraction of the full number of steps.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from statistics import fmean

from pydantic import ValidationError

from curriculum_search.report.findings import Findings
from curriculum_search.report.tables import TextTable, speed_table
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

PacingAndWindow = tuple[str, int]
TRAINED_K_KEY = "curriculum.stages.0.ks"


def paper_tables(findings: Findings) -> list[TextTable]:
    """Return all of the paper's tables that the study has results for, starting with Table 4."""
    return [table for table in (speed_table(findings), *ablation_tables(findings)) if table]


def ablation_tables(findings: Findings) -> list[TextTable]:
    """Return Table 1, or Tables 5 and 6, if the study searched exactly what they vary."""
    if set(findings.study.description.searched) == {TRAINED_K_KEY, FINAL_K_KEY}:
        return [_k_table(findings)]
    trials = trials_by_pacing_and_window(findings)
    if not trials:
        return []
    formatter = CellFormatter(findings)
    return [_pacing_table(trials, formatter), _window_table(trials, formatter)]


def _k_table(findings: Findings) -> TextTable:
    """Return Table 1: BLEU by the k of a single training stage and the k of decoding."""
    trials = {
        (trial.recipe.schedule.stages[0].task_mix, trial.recipe.decoding.k): trial
        for trial in findings.study.with_role(Role.SEARCH)
        if trial.scale == 1
    }
    task_mixes = sorted({mix for mix, _ in trials}, key=lambda mix: [*map(group_size, mix.ks)])
    decoding_ks = sorted({k for _, k in trials}, key=group_size)
    rows = []
    for mix in task_mixes:
        row_trials = [trials.get((mix, k)) for k in decoding_ks]
        cells = [
            _single_score_cell(trial, trial.valid_bleu) if trial else "" for trial in row_trials
        ]
        rows.append([f"k = {mix.label}", *cells])
    return TextTable(
        "Training k against decoding k, as in the paper's Table 1",
        ["", *(f"k = {k}" for k in decoding_ks)],
        rows,
        "Validation BLEU, from one seed. A row is trained at one k, and a column decodes at one.",
    )


class CellFormatter:
    """A formatter of scores: mean and 95% interval for a trial that was rerun on fresh seeds."""

    def __init__(self, findings: Findings) -> None:
        runs = findings.verdict.runs if findings.verdict else {}
        paired_runs = on_shared_seeds(runs, list(runs)) if runs else {}
        num_seeds = min(map(len, paired_runs.values()), default=0)
        self._runs = paired_runs if num_seeds > 1 else {}
        self.note = "BLEU on the validation set" + (
            f": the mean over the {num_seeds} fresh seeds that all contenders have, and its 95% "
            "interval from their pooled noise. A score alone is of one seed."
            if self._runs
            else ", from one seed. search.finalists gives more cells an interval."
        )

    def cell(self, trial: Trial | None, attribute: str) -> str:
        """Format the trial's score that `attribute` names, such as "valid_bleu".

        Seed noise is pooled over the rerun trials that differ from it only in their schedule.
        """
        if not trial:
            return ""
        if trial not in self._runs:
            return _single_score_cell(trial, getattr(trial, attribute))
        scores = {
            other: [getattr(run, attribute) or 0 for run in runs]
            for other, runs in self._runs.items()
            if other.sample.settings_fingerprint == trial.sample.settings_fingerprint
        }
        pooled = list(scores.values())
        if sum(len(group) - 1 for group in pooled) < MIN_DEGREES_OF_FREEDOM:
            return f"{fmean(scores[trial]):.2f} (too few seeds for an interval)"
        return f"{fmean(scores[trial]):.2f} ± {margin_of_error(len(scores[trial]), pooled):.2f}"


def trials_by_pacing_and_window(findings: Findings) -> dict[PacingAndWindow, Trial]:
    """Return the trial of each (pacing, window), if the study searched just those two keys."""
    study = findings.study
    searched = [trial for trial in study.with_role(Role.SEARCH) if trial.scale == 1]
    if (
        set(study.description.searched) != {"curriculum.pacing", "curriculum.window"}
        or not searched
    ):
        return {}
    by_combination = {_pacing_and_window(trial): trial for trial in searched}
    # A combination that equals a baseline or another combination is not trained again, so look up
    # its equivalent. The leaderboard has complete trials first, and those take precedence.
    trials = [trial for trial in findings.leaderboard if trial.scale == 1]
    by_fingerprint = {trial.sample.fingerprint: trial for trial in reversed(trials)}
    windows = {trial.recipe.curriculum.window for trial in trials}
    for combination, fingerprint in _combination_fingerprints(study, searched[0], windows):
        if fingerprint in by_fingerprint:
            by_combination.setdefault(combination, by_fingerprint[fingerprint])
    return by_combination


def _pacing_table(trials: dict[PacingAndWindow, Trial], formatter: CellFormatter) -> TextTable:
    """Return Table 5: a column for each pacing function, and rows for each window."""
    pacings, windows = _axes(trials)
    rows = {
        f"w = {window}": [trials.get((pacing, window)) for pacing in pacings] for window in windows
    }
    return _bleu_table("Pacing functions, as in the paper's Table 5", pacings, rows, formatter)


def _window_table(trials: dict[PacingAndWindow, Trial], formatter: CellFormatter) -> TextTable:
    """Return Table 6: a column for each window, and rows for each pacing function."""
    pacings, windows = _axes(trials)
    rows = {pacing: [trials.get((pacing, window)) for window in windows] for pacing in pacings}
    columns = [f"w = {window}" for window in windows]
    return _bleu_table("The task window, as in the paper's Table 6", columns, rows, formatter)


def _pacing_and_window(trial: Trial) -> PacingAndWindow:
    """Return the trial's pacing name and window. Explicit shares are named as in "1:2:4"."""
    pacing = trial.recipe.curriculum.pacing
    name = pacing if isinstance(pacing, str) else ":".join(f"{share:g}" for share in pacing)
    return name, trial.recipe.curriculum.window


def _combination_fingerprints(
    study: Study, trial: Trial, windows: set[int]
) -> Iterator[tuple[PacingAndWindow, str]]:
    """Yield each built-in pacing and window, with the hash of `trial`'s sample changed to them."""
    # Not from the trial's recipe, which has its own window's `rate`, and no `base` if it is linear.
    settings = specified_settings(study, trial)
    schedule_settings = {
        key: settings[f"curriculum.{key}"]
        for key in SCHEDULE_KEYS
        if f"curriculum.{key}" in settings
    }
    for pacing, window in product(PACINGS, windows):
        with suppress(ValidationError):  # a baseline's window may be too wide for these ks
            schedule = schedule_settings | {"pacing": pacing, "window": window}
            sample = trial.sample.with_curriculum(trial.recipe.curriculum.with_schedule(**schedule))
            yield (pacing, window), sample.fingerprint


def _axes(trials: dict[PacingAndWindow, Trial]) -> tuple[list[str], list[int]]:
    """Return the pacings, with the built-in ones first, and the windows in ascending order."""
    pacings = {pacing for pacing, _ in trials}
    sorted_pacings = [pacing for pacing in PACINGS if pacing in pacings] + sorted(
        pacings - set(PACINGS)
    )
    return sorted_pacings, sorted({window for _, window in trials})


def _bleu_table(
    title: str, columns: list[str], groups: dict[str, list[Trial | None]], formatter: CellFormatter
) -> TextTable:
    """Return a table with a row per group for one-pass decoding, and then for NPD."""
    num_candidates = max(
        trial.recipe.candidates for trials in groups.values() for trial in trials if trial
    )
    score_attributes = {"one pass": "one_pass_bleu", f"NPD {num_candidates}": "valid_bleu"}
    rows = [
        [f"{name}, {decoding}", *(formatter.cell(trial, attribute) for trial in trials)]
        for decoding, attribute in score_attributes.items()
        for name, trials in groups.items()
    ]
    return TextTable(title, ["", *columns], rows, formatter.note)


def _single_score_cell(trial: Trial, score: float | None) -> str:
    """Format a score or, if there is none, the trial's state, such as "failed"."""
    return state_label(trial) if score is None else f"{score:.2f}"
