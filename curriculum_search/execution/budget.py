"""`search.device_hours`: how much is spent, and whether one more trial can be afforded."""

from curriculum_search.study.study import Study

MARGIN = 1.1
"""Speed drifts, and running out in mid-confirmation would cost the verdict."""


class Budget:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._hours = study.search.device_hours

    @property
    def spent_hours(self) -> float:
        return sum(trial.seconds for trial in self._study.trials) / 3600

    @property
    def exhausted(self) -> bool:
        return self._hours is not None and self.spent_hours >= self._hours

    def allows_trial(self, steps: int, later_steps: float) -> bool:
        """Whether a new trial fits beside the unfinished ones and the runs that must follow."""
        if self._hours is None:
            return True
        study = self._study
        trained = sum(trial.steps_trained for trial in study.trials)
        searched = study.with_role("search")
        if trained < steps:  # too soon to know the speed
            return all(trial.finished for trial in searched)
        seconds = sum(trial.seconds - trial.setup_seconds for trial in study.trials)
        owed = sum(trial.steps - trial.step for trial in study.trials if not trial.finished)
        due = owed + steps + later_steps
        needed = due * seconds / trained + self._setup_seconds()
        return self.spent_hours + MARGIN * needed / 3600 <= self._hours

    def _setup_seconds(self) -> float:
        """The most set-up still to come. Where that is searched, each trial has its own."""
        study = self._study
        if not any(k.startswith(("pretrain.", "teacher.")) for k in study.description.searched):
            return 0
        waiting = sum(not trial.finished and not trial.step for trial in study.trials)
        return (waiting + 1) * max(trial.setup_seconds for trial in study.trials)
