"""Whether a study's short runs say what its long ones do."""

from dataclasses import dataclass
from itertools import pairwise

from scipy import stats

from curriculum_search.policy.confirmation import contenders, ranked, shorter_runs
from curriculum_search.policy.promotion import first_run
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial

FEWEST_SAMPLES = 4
LOW_AGREEMENT = 0.5


@dataclass(frozen=True)
class Agreement:
    shorter: float
    longer: float
    samples: int
    """How many were trained at both scales."""
    spearman: float | None
    """The rank correlation of their scores, unless there are too few to tell."""

    @property
    def low(self) -> bool:
        return self.spearman is not None and self.spearman < LOW_AGREEMENT

    @property
    def sentence(self) -> str:
        scales = f"scales {self.shorter:g} and {self.longer:g}"
        if self.spearman is None:
            return f"Too few samples had both {scales} to give their rank agreement."
        agreement = (
            f"rank agreement of {scales} is {self.spearman:.2f}, over {self.samples} samples"
        )
        if self.low:
            return f"Warning: the {agreement}. Short runs may have dropped a good recipe."
        return f"The {agreement}."


def agreements(study: Study) -> list[Agreement]:
    found = []
    for scales in pairwise(study.search.scales):
        short, long = (
            {first_run(t): t.valid_score for t in ranked(study.trials, s)} for s in scales
        )
        pairs = [(short[number], long[number]) for number in short if number in long]
        sides = list(zip(*pairs, strict=True))
        telling = len(pairs) >= FEWEST_SAMPLES and all(len(set(side)) > 1 for side in sides)
        spearman = float(stats.spearmanr(*sides).statistic) if telling else None
        found.append(Agreement(*scales, len(pairs), spearman))
    return found


def leads_by_steps(study: Study, winner: Trial) -> dict[Trial, dict[int, float]]:
    """The winner's lead over each other contender at each length, on the search's own seed."""

    def runs(trial: Trial) -> dict[float, Trial]:
        own = shorter_runs(study.trials, trial) | {1: trial}
        return {scale: own[scale] for scale in sorted(own) if own[scale].state == "complete"}

    ours, leads = runs(winner), {}
    for other in contenders(study.trials):
        pairs = [(ours[scale], run) for scale, run in runs(other).items() if scale in ours]
        if other is not winner and len(pairs) > 1:
            leads[other] = {a.steps: (a.valid_score or 0) - (b.valid_score or 0) for a, b in pairs}
    return leads
