"""Whether a study's short runs say what its long ones do."""

from dataclasses import dataclass
from itertools import pairwise

from scipy import stats

from curriculum_search.policy.confirmation import ranked
from curriculum_search.policy.promotion import first_run
from curriculum_search.study.study import Study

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
    has_short_runs = any(trial.scale < 1 for trial in study.trials)
    for scales in pairwise(study.search.scales if has_short_runs else ()):
        short, long = (
            {first_run(t): t.valid_score for t in ranked(study.trials, s)} for s in scales
        )
        pairs = [(short[number], long[number]) for number in short if number in long]
        sides = list(zip(*pairs, strict=True))
        telling = len(pairs) >= FEWEST_SAMPLES and all(len(set(side)) > 1 for side in sides)
        spearman = float(stats.spearmanr(*sides).statistic) if telling else None
        found.append(Agreement(*scales, len(pairs), spearman))
    return found
