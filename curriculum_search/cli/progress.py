"""Progress output: bars for any command, and a study's plan and trial results."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from rich import progress as rich

from curriculum_search.cli.console import console, interruptible, print_stderr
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
from curriculum_search.study.display import (
    K_DEFINITION,
    join_names,
    metric_name,
    short_name,
    state_label,
    trial_name,
)
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from trainers.progress import Progress, ProgressCallback

LOG_INTERVAL_SECONDS = 30
"""How often the status is printed when standard error is not a terminal."""
TASK_ANNOUNCEMENTS = {
    "prepare": "Encoding the corpus into subwords.",
    "features": "Encoding the pictures.",
    "lexicon": "Building the lexicon.",
    "pretrain": "Pre-training: {total:,} steps.",
    "teacher": "Training the teacher, an autoregressive model: {total:,} steps.",
    "distil": "Distilling: the teacher translates the training sources, to give new targets.",
    "student": "Training the model: {total:,} steps.",
    "average": "Averaging the last checkpoints.",
}
"""The line that is printed when a task begins, by the first word of the task's name."""


class ProgressBars:
    """Named progress bars on standard error, or without a terminal, occasional status lines.

    While there is no bar, the status is `activity`: work whose progress cannot be measured.
    """

    def __init__(self, activity: str = "Setting up") -> None:
        self._activity_between_tasks = activity
        self._is_terminal = console(stderr=True).is_terminal
        self._task_ids: dict[str, rich.TaskID] = {}
        self._announced: set[str] = set()
        self._display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TextColumn("{task.fields[status]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=not self._is_terminal,
        )
        self._activity_id = self._display.add_task(activity, total=None, status="")
        self._stopped = threading.Event()
        self._status_thread = threading.Thread(target=self._print_status_lines, daemon=True)

    def __enter__(self) -> Self:
        if self._is_terminal:
            self._display.start()
        else:
            self._status_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_terminal:
            self._display.stop()
        else:
            self._stopped.set()
            self._status_thread.join()

    def on_progress(self, progress: Progress) -> None:
        kind = progress.task.partition(" ")[0]
        if progress.done < progress.total and kind in TASK_ANNOUNCEMENTS:
            self.announce(TASK_ANNOUNCEMENTS[kind].format(total=progress.total))
        is_scored_next = kind in ("teacher", "student", "average")
        self.set_activity(
            "Scoring on the validation set" if is_scored_next else self._activity_between_tasks
        )
        self.show(progress.task, progress.done, progress.total)

    def announce(self, line: str) -> None:
        """Print a line on work that is beginning, unless it has been printed before."""
        if line not in self._announced:
            self._announced.add(line)
            print_stderr(line)

    def set_activity(self, activity: str) -> None:
        self._display.update(self._activity_id, description=activity)

    def show(self, name: str, done: float, total: float, status: str | None = None) -> None:
        """Add or update the bar called `name`, or remove it once it is full.

        `status` is the text beside the bar, by default "done/total".
        """
        if done >= total:
            self.hide(name)
            return
        if name not in self._task_ids:
            self._task_ids[name] = self._display.add_task(name, completed=int(done), status="")
            self._display.update(self._activity_id, visible=False)
        task_id = self._task_ids[name]
        self._display.update(task_id, completed=done, total=total)
        task = next(task for task in self._display.tasks if task.id == task_id)
        status = status or f"{done:,}/{total:,}"
        if task.time_remaining:
            status += f", {format_duration(task.time_remaining)} left"
        self._display.update(task_id, status=status)

    def hide(self, name: str) -> None:
        if name in self._task_ids:
            self._display.remove_task(self._task_ids.pop(name))
            self._display.update(self._activity_id, visible=not self._task_ids)

    @property
    def status_line(self) -> str:
        """The bars as one line of text, or the activity if there are none."""
        return "; ".join(
            f"{task.description}: {task.fields['status']}"
            if task.fields["status"]
            else task.description
            for task in self._display.tasks
            if task.visible
        )

    def _print_status_lines(self) -> None:
        start_time = time.monotonic()
        while not self._stopped.wait(LOG_INTERVAL_SECONDS):
            print_stderr(f"[{format_duration(time.monotonic() - start_time)}] {self.status_line}")


@contextmanager
def training_progress() -> Iterator[ProgressCallback]:
    """Show the bars of one recipe's training, and yield the callback that updates them."""
    with ProgressBars() as bars, interruptible(bars.on_progress) as on_progress:
        yield on_progress


class TerminalReporter(ProgressBars):
    """A study's display: its plan, a bar for it and for each running trial, and each result."""

    def __init__(self) -> None:
        super().__init__("Reading the corpus")

    def begin(self, spec: StudySpec, out: Path, store: str, deadline: Deadline | None) -> None:
        """Print what the study is about to train, and start its clock."""
        self._planned_scales: Sequence[float] = _planned_scales(spec)
        self._start_time = time.monotonic()
        # A study whose trials are chosen by --hours has no fixed amount of work, only an end.
        self._end_time = deadline.at if deadline and deadline.fill_budget else None
        locations = f"Results go to {out}, and models and checkpoints to {store}."
        self._activity_between_tasks = "Starting a job, or compiling its model"
        self.set_activity(self._activity_between_tasks)
        if spec.compared:
            _print_comparison_plan(spec, locations)
        else:
            _print_search_plan(spec.space, locations, is_open_ended=self._end_time is not None)

    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None:
        """Show the progress of a trial's job. None means that the trial has paused or ended."""
        if trial.role is Role.TIMING:
            self.announce("Timing a few untrained models, to predict the speed of the others.")
            self.set_activity("Timing models")
            return
        bar_name = f"trial {trial.number}"
        if progress is None:
            self.hide(bar_name)
            if trial.finished:
                self.announce(_phase_announcement(trial))
                self.set_activity("Computing the results")
                _print_trial_result(study, trial)
        elif progress.task == "student":
            self.announce(_phase_announcement(trial))
            self.show(bar_name, progress.done, progress.total)
        elif progress.task != "average":  # shared work, such as the teacher, has its own bar
            self.on_progress(progress)
            return
        if trial.role is Role.CONFIRMATION and progress:
            # The confirmation runs are added together, and may be fewer than were planned.
            self._planned_scales = ()
        runs = [run for run in study.trials if not run.inherited and run.role is not Role.TIMING]
        self._show_study_bar(runs)

    def _show_study_bar(self, trials: list[Trial]) -> None:
        """Show the share of the study that is done: of its time under --hours, else of its work."""
        num_finished = sum(trial.finished for trial in trials)
        if self._end_time:
            elapsed = time.monotonic() - self._start_time
            allowed = self._end_time - self._start_time
            self.show("study", elapsed, allowed, f"{num_finished} runs done")
            return
        # Each run is weighted by its scale, or the time left would be that of short runs.
        work_done = sum(
            trial.scale * (1 if trial.finished else trial.step / trial.steps) for trial in trials
        )
        total_work = max(sum(self._planned_scales), sum(trial.scale for trial in trials))
        num_trials = max(len(self._planned_scales), len(trials))
        self.show("study", work_done, total_work, f"{num_finished}/{num_trials} runs")


def _planned_scales(spec: StudySpec) -> list[float]:
    """Return the scale of each planned run: its length, as a fraction of a full-length run.

    The plan ends with the first batch of seeds that confirm the winner.
    """
    if spec.compared:
        return [1.0] * len(spec.compared) * spec.search.initial_seed_count
    return run_scales(spec.space, spec.search.initial_seed_count)


def _phase_announcement(trial: Trial) -> str:
    """Return the line that introduces the results of this trial and of others like it."""
    if trial.role is Role.CONFIRMATION and not trial.compared:
        return "Retraining the best on fresh seeds, to tell real differences from noise."
    return f"Training the trials. Scores are on the validation set; {K_DEFINITION}."


def _print_trial_result(study: Study, trial: Trial) -> None:
    score = trial.valid_score
    result = state_label(trial) if score is None else f"{score:.2f} {metric_name(study.metric)}"
    if trial.latency_ms and score is not None:
        result += f" at {trial.cost_ms(study.search.cost):.2f} ms"
    name = trial_name(trial, with_pacing=False)
    if trial.confirms is not None:
        name = f"{short_name(study.trials[trial.confirms])} on seed {trial.recipe.training.seed}"
    print_stderr(f"Trial {trial.number}, {result}: {trial.error or name}")


def _print_comparison_plan(spec: StudySpec, locations: str) -> None:
    """Print a comparison's recipes, seeds and warnings. `locations` says where its files go."""
    recipes = join_names(list(spec.compared), "and")
    last_seed = spec.first_seed + spec.search.initial_seed_count - 1
    print_stderr(f"Comparing {recipes} on seeds {spec.first_seed} to {last_seed}. {locations}")
    for name, space in spec.compared.items():
        for warning in plan_warnings(space):
            print_stderr(f"Warning: {name}: {warning}")


def warn_if_recipe(space: Space) -> None:
    """Warn if a search would train several models for a file that describes only one."""
    num_runs = trial_counts(space).total
    if not space.ranges and num_runs > 1:
        print_stderr(
            f"Warning: {space.name} has no ranges, so there is nothing to search, but `run` makes "
            f"it a study of up to {num_runs} trainings. To train it once, use "
            "`curriculum-search train RECIPE --out DIR`, which also takes --slurm and --cluster."
        )


def _print_search_plan(space: Space, locations: str, is_open_ended: bool) -> None:
    """Print a search's trials, their steps, and warnings. `locations` says where its files go.

    An open-ended search has no number of trials, and runs until `--hours` is spent.
    """
    steps = sorted({sample.training_spec.steps for sample in space.distinct_samples})
    steps_text = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    upfront_cost = setup_cost(space)
    teacher_text = ""
    if upfront_cost["teachers"]:
        qualifier = "up to " if "teacher.steps" in space.ranges else ""
        teacher_text = f", and its autoregressive teacher {qualifier}{max_teacher_steps(space):,}"
    trials_text = (
        "as many trials as fit in --hours"
        if is_open_ended
        else describe_counts(trial_counts(space))
    )
    print_stderr(f"Searching {space.name}: {trials_text}.")
    if upfront_cost["pretrain_batches"]:
        print_stderr(
            f"Pre-training takes up to {upfront_cost['pretrain_batches']:,} batches in all."
        )
    print_stderr(f"Each trial trains for {steps_text} steps{teacher_text}.")
    num_settings = settings_count(space)
    if first_scale(num_settings, space.search.scales) < 1:
        short_scales = " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1])
        next_phase = " Schedules are then compared at full length." if space.schedule_keys else ""
        print_stderr(
            f"{num_settings} combinations of settings first get short runs, of {short_scales} of "
            f"the steps, and the best are trained for longer.{next_phase}"
        )
    print_stderr(locations)
    warn_if_recipe(space)
    for warning in plan_warnings(space):
        print_stderr(f"Warning: {warning}")
