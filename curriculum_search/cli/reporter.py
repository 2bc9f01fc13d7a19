"""What `run` shows while a study is under way."""

import time
from collections.abc import Sequence
from typing import Self

from curriculum_search.cli.bars import Bars
from curriculum_search.cli.console import say
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import metric_name, outcome, trial_name
from trainers.progress import Progress


class TerminalReporter:
    def __init__(self, expected_runs: Sequence[float], until: float | None) -> None:
        """`expected_runs` has the scale of each. A study that goes on `until` a time has others."""
        self._bars, self._expected = Bars(), expected_runs
        self._start, self._until = time.monotonic(), until

    def __enter__(self) -> Self:
        self._bars.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.__exit__()

    def note(self, message: str) -> None:
        say(message)

    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None:
        """Some progress of a trial's job, or with None, a pause in the trial or its end."""
        name = f"trial {trial.number}"
        if progress is None:
            self._bars.hide(name)
            if trial.finished:
                score, metric = trial.valid_score, metric_name(study.metric)
                result = outcome(trial) if score is None else f"{score:.2f} {metric}"
                say(f"Trial {trial.number}, {result}: {trial.error or trial_name(trial)}")
        elif progress.task == "student":
            self._bars.show(name, progress.done, progress.total)
        elif progress.task != "average":
            self._bars.watch(progress)
            return
        if trial.role == "confirmation" and progress:
            # The final's runs are added together, and they may be fewer than were planned for.
            self._expected = ()
        own = [t for t in study.trials if not t.inherited]
        ended, total = sum(t.finished for t in own), max(len(self._expected), len(own))
        if self._until:
            spent, given = (at - self._start for at in (time.monotonic(), self._until))
            self._bars.show("study", spent, given, f"{ended} trials done")
            return
        # A short run counts for its share, or the time left would be that of short runs.
        done = sum(t.scale * (1 if t.finished else t.step / t.steps) for t in own)
        work = max(sum(self._expected), sum(trial.scale for trial in own))
        self._bars.show("study", done, work, f"{ended}/{total} trials")
