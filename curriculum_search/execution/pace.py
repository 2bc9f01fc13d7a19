"""What a student's run costs on these workers, going by the last few."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high, median_low

from curriculum_search.execution.jobs import Job
from curriculum_search.study.trial import Trial
from trainers.progress import Progress

RECENT_RUNS = 5


@dataclass
class Cost:
    """In seconds of one whole device."""

    steps: int = 0
    training: float = 0
    besides: float = 0
    """Loading, compiling and scoring."""
    unbooked: float = 0


class Pace:
    def __init__(self, earlier: Iterable[Trial]) -> None:
        """The records of `earlier` trials do not tell their steps' time from the rest."""
        ended = (t for t in earlier if t.state == "complete" and t.steps_trained)
        costs = (Cost(t.steps_trained, t.seconds - t.setup_seconds) for t in ended)
        self._recent = deque(costs, RECENT_RUNS)
        self._open: defaultdict[str, Cost] = defaultdict(Cost)

    @property
    def is_known(self) -> bool:
        return bool(self._recent)

    def seconds(self, steps: float) -> float:
        step = median_high(cost.training / cost.steps for cost in self._recent)
        return steps * step + median_low(cost.besides for cost in self._recent)

    def on_result(self, job: Job, seconds: float, progress: Progress | None) -> None:
        cost = self._open[job.makes]
        cost.unbooked += seconds
        if progress:
            cost.steps += progress.steps_trained
            cost.training += cost.unbooked if progress.steps_trained else 0
            cost.besides += 0 if progress.steps_trained else cost.unbooked
            cost.unbooked = 0

    def on_job_end(self, job: Job) -> None:
        if (cost := self._open.pop(job.makes, None)) and cost.steps:
            cost.besides += cost.unbooked
            self._recent.append(cost)
