"""A study's trials laid out as the paper's tables of pacing functions and windows."""

from curriculum_search.policy.baselines import PAPER_METHOD
from curriculum_search.report.findings import Findings
from curriculum_search.study.trial import Trial
from trainers.curriculum.pacing import PACINGS as PACING_FUNCTIONS

PACINGS = list(PACING_FUNCTIONS)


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
