"""What commands show while they work: progress bars, and a study's plan and results."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rich import progress as rich

from curriculum_search.cli.console import console, print_stderr
from curriculum_search.execution.budget import Deadline
from curriculum_search.formatting import format_duration
from curriculum_search.plan import (
    describe_counts,
    max_teacher_steps,
    plan_warnings,
    run_scales,
    setup_cost,
    trial_counts,
)
from curriculum_search.policy.settings import first_scale, settings_count
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.display import join_names, metric_name, state_label, trial_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from trainers.progress import Progress

PLAIN_SECONDS = 60


class ProgressBars:
    def __init__(self) -> None:
        self._plain = not console(stderr=True).is_terminal
        self._bars: dict[str, rich.TaskID] = {}
        self._display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TextColumn("{task.fields[status]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=self._plain,
        )

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._plain:
            self._display.stop()

    def watch(self, progress: Progress) -> None:
        self.show(progress.task, progress.done, progress.total)

    def show(self, name: str, done: float, total: float, counted: str | None = None) -> None:
        if done >= total:
            self.hide(name)
            return
        display, now = self._display, time.monotonic()
        if name not in self._bars:
            self._bars[name] = display.add_task(name, completed=int(done), status="", printed=now)
        display.update(bar := self._bars[name], completed=done, total=total)
        task = next(task for task in display.tasks if task.id == bar)
        status = counted or f"{done:,}/{total:,}"
        if task.time_remaining:
            status += f", {format_duration(task.time_remaining)} left"
        display.update(bar, status=status)
        if self._plain and now - task.fields["printed"] > PLAIN_SECONDS:
            display.update(bar, printed=now)
            print_stderr(f"{name}: {status}")

    def hide(self, name: str) -> None:
        if name in self._bars:
            self._display.remove_task(self._bars.pop(name))


class TerminalReporter(ProgressBars):
    """Shows a study's plan, a bar for each running trial and one for the study, and each result."""

    def begin(self, spec: StudySpec, out: Path, store: str, deadline: Deadline | None) -> None:
        self._expected: Sequence[float] = expected_runs(spec)
        self._start = time.monotonic()
        # A study whose trials are chosen by --hours has no fixed amount of work, only an end.
        self._until = deadline.at if deadline and deadline.fill_budget else None
        announce(spec, out, store, is_open_ended=self._until is not None)

    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None:
        """Some progress of a trial's job, or with None, a pause in the trial or its end."""
        name = f"trial {trial.number}"
        if progress is None:
            self.hide(name)
            if trial.finished:
                score, metric = trial.valid_score, metric_name(study.metric)
                result = state_label(trial) if score is None else f"{score:.2f} {metric}"
                print_stderr(f"Trial {trial.number}, {result}: {trial.error or trial_name(trial)}")
        elif progress.task == "student":
            self.show(name, progress.done, progress.total)
        elif progress.task != "average":
            self.watch(progress)
            return
        if trial.role is Role.CONFIRMATION and progress:
            # The final's runs are added together, and they may be fewer than were planned for.
            self._expected = ()
        own = [t for t in study.trials if not t.inherited]
        ended, total = sum(t.finished for t in own), max(len(self._expected), len(own))
        if self._until:
            spent, given = (at - self._start for at in (time.monotonic(), self._until))
            self.show("study", spent, given, f"{ended} trials done")
            return
        # A short run counts for its share, or the time left would be that of short runs.
        done = sum(t.scale * (1 if t.finished else t.step / t.steps) for t in own)
        work = max(sum(self._expected), sum(trial.scale for trial in own))
        self.show("study", done, work, f"{ended}/{total} trials")


def expected_runs(subject: StudySpec) -> list[float]:
    """The scale of each, up to the final's first look."""
    if subject.compared:
        return [1.0] * len(subject.compared) * subject.search.initial_seed_count
    return run_scales(subject.space, subject.search.initial_seed_count)


def announce(subject: StudySpec, out: Path, store: str, is_open_ended: bool = False) -> None:
    places = f"Results go to {out}, and the store is {store}."
    if subject.compared:
        _announce_comparison(subject, places)
    else:
        _announce_search(subject.space, places, is_open_ended)


def _announce_comparison(comparison: StudySpec, places: str) -> None:
    first = comparison.first_seed
    seeds = f"{first} to {first + comparison.search.initial_seed_count - 1}"
    print_stderr(
        f"Comparing {join_names(list(comparison.compared), 'and')} on seeds {seeds}. {places}"
    )
    for name, space in comparison.compared.items():
        for warning in plan_warnings(space):
            print_stderr(f"Warning: {name}: {warning}")


def _announce_search(space: Space, places: str, is_open_ended: bool) -> None:
    steps, setup = (
        sorted({sample.training_spec.steps for sample in space.distinct_samples}),
        setup_cost(space),
    )
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    most = "up to " if "teacher.steps" in space.ranges else ""
    teacher = (
        f", after a teacher of {most}{max_teacher_steps(space):,}" if setup["teachers"] else ""
    )
    runs = (
        "as many trials as fit in --hours"
        if is_open_ended
        else describe_counts(trial_counts(space))
    )
    print_stderr(f"Searching {space.name}: {runs}.")
    if batches := setup["pretrain_batches"]:
        print_stderr(f"Pre-training takes up to {batches:,} batches in all.")
    print_stderr(f"Each trial has {length} steps{teacher}. {places}")
    if first_scale(settings := settings_count(space), space.search.scales) < 1:
        shorter = " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1])
        then = " Schedules are then compared at full length." if space.schedule_keys else ""
        print_stderr(
            f"{settings} settings are first trained at {shorter} of that, and the best go on.{then}"
        )
    for warning in plan_warnings(space):
        print_stderr(f"Warning: {warning}")
