"""Which of the searched values mattered."""

import json
from collections import defaultdict
from statistics import fmean, pvariance

from curriculum_search.policy.baselines import PAPER_METHOD
from curriculum_search.report.findings import Findings
from curriculum_search.study.trial import Trial
from trainers.curriculum.pacing import PACINGS as PACING_FUNCTIONS

FEWEST_TRIALS = 6
MOST_LEVELS = 4
PACINGS = list(PACING_FUNCTIONS)


def importance(findings: Findings) -> tuple[str, dict[str, float]]:
    """The share of the variance in a measure that each value explains alone, and the measure.

    Stopped trials have no final score. With any, the measure is the trials' order: by how far they
    got, and then by their last score.
    """
    trials = [t for t in findings.study.with_role("search") if t.state in ("complete", "pruned")]
    scale = findings.study.search.scales[0]  # which has the most trials
    trials = [trial for trial in trials if trial.scale == scale]
    measure = f"valid {findings.metric}" + f" at scale {scale:g}" * (scale < 1)
    scores = {trial: trial.valid_score for trial in trials if trial.valid_score is not None}
    if len(scores) < len(trials):
        reached = {
            t: (t.step / t.steps, scores[t] if t in scores else t.probes[-1]) for t in trials
        }
        order = sorted(reached.values())
        measure, scores = "the trials' ranking", {t: order.index(reached[t]) for t in trials}
    if len(scores) < FEWEST_TRIALS:
        return measure, {}
    shares = {key: _explained(key, scores) for key in findings.study.description.searched}
    return measure, dict(sorted(shares.items(), key=lambda item: -item[1]))


def _explained(key: str, scores: dict[Trial, float]) -> float:
    """Epsilon squared of a one-way analysis of variance: 0 for what chance alone would explain."""
    values = {trial: trial.params[key] for trial in scores if key in trial.params}
    numbers = sorted({value for value in values.values() if isinstance(value, int | float)})
    groups: dict[str, list[float]] = defaultdict(list)
    for trial, value in values.items():
        binned = value in numbers and len(numbers) > MOST_LEVELS
        level = numbers.index(value) * MOST_LEVELS // len(numbers) if binned else value
        groups[json.dumps([binned, level])].append(scores[trial])
    total = pvariance([scores[trial] for trial in values]) if values else 0
    if not total or len(values) == len(groups):
        return 0
    within = sum(sum((x - fmean(group)) ** 2 for x in group) for group in groups.values())
    return max(
        1 - within / (len(values) - len(groups)) / (total * len(values) / (len(values) - 1)), 0
    )


def ablation(findings: Findings) -> dict[tuple[str, int], Trial]:
    """Each pairing of pacing and window, for a study that searches just those two."""
    searched = set(findings.study.description.searched)
    trials = [trial for trial in findings.study.with_role("search") if trial.scale == 1]
    if searched != {"curriculum.pacing", "curriculum.window"} or not trials:
        return {}
    curriculum = trials[0].recipe.curriculum
    # By schedule, since a baseline stands in for the sample that it equals.
    by_schedule = {
        trial.sample.trajectory.schedule: trial
        for trial in findings.complete
        if trial.baseline != PAPER_METHOD
    }
    pairings = {}
    for window in sorted({trial.recipe.curriculum.window for trial in trials}):
        for pacing in PACINGS:
            schedule = curriculum.model_copy(update={"pacing": pacing, "window": window}).schedule()
            if schedule in by_schedule:
                pairings[pacing, window] = by_schedule[schedule]
    return pairings
