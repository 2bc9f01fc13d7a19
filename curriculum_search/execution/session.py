"""One `run` of a study, from prepared data to the report."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from curriculum_search.cluster.capacity import NODE_START_SECONDS, Capacity, WaitTimeout
from curriculum_search.cluster.connection import Connection, connected
from curriculum_search.execution.budget import Deadline
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.queue import Inventory
from curriculum_search.execution.stalls import Deadlines, watchdog
from curriculum_search.policy.sampler import untried_choices
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import PAGE, write_page
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import DESCRIPTION, StudyDescription
from curriculum_search.study.resuming import inherit
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from curriculum_search.study.words import listed, numbered
from curriculum_search.tracking.sync import Tracker
from trainers.environment import processor
from trainers.errors import InputError, TrainingError
from trainers.inputs import check_fit
from trainers.progress import Progress
from trainers.store import Lease, Writer, open_store


class ProgressReporter(Protocol):
    def note(self, message: str) -> None: ...
    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None: ...


def run_study(
    subject: StudySpec,
    datasets: Mapping[str, Writer],
    out: Path,
    description: StudyDescription,
    reporter: ProgressReporter,
    again: str,
    origin: Study | None = None,
    deadline: Deadline | None = None,
) -> Findings:
    """Raises KeyboardInterrupt after a clean stop, and TrainingError if it cannot go on.

    `datasets` has a way to write each by its key. `again` is the command that resumes, and `origin`
    a study to take trials over from.
    """
    store = open_store(description.store_address(out))
    with _page_kept_true(out), store.lease() as held, ExitStack() as last:
        if not held.claim(f"studies/{description.id}"):
            raise InputError(f"The study in {out} is already running. Follow it with `report`.")
        for key, write in datasets.items():
            store.ensure(key, write)
        last.enter_context(watchdog(60 * subject.search.stall_minutes, again))
        study = Study.create(out, description)
        subject = subject.sized(study.datasets)
        check_fit(subject.recipes, study.dataset)
        if origin:
            inherit(study, subject.space, origin)
            reporter.note(_inheritance(study, origin))
        inventory = Inventory(study, held)
        for trial in study.trials:  # now, because Ray takes a while to start
            inventory.hold(trial)
        with connected(subject.search) as connection:
            capacity = _checked_capacity(study, connection, reporter)
            # It is waited for last, so that MLflow holds up neither the machines nor the report.
            tracker = last.enter_context(Tracker(study))
            _search(subject, study, held, capacity, reporter, tracker, deadline)
        if lost := [trial for trial in study.trials if trial.lost]:
            reporter.note(
                f"Warning: the machine failed on {numbered(lost)}, so the result may yet change. "
                f"Running again retries every lost run:\n  {again}"
            )
        findings = Findings(study)
        tracker.conclude(write_page(findings).read_text(encoding="utf-8"))
    return findings


@contextmanager
def _page_kept_true(out: Path) -> Iterator[None]:
    """A page that `report` wrote while the study ran would say for ever that it is running."""
    try:
        yield
    except (KeyboardInterrupt, TrainingError):
        if (out / PAGE).exists():
            with suppress(OSError, InputError):
                write_page(Findings(Study.open(out)))
        raise


def _inheritance(study: Study, origin: Study) -> str:
    if origin.dataset.training_identity != study.dataset.training_identity:
        note = f"The study in {origin.out} has other data, so none of its trials is taken over."
    else:
        taken, searched = sum(t.inherited for t in study.trials), len(origin.with_role(Role.SEARCH))
        note = f"{taken} of the {searched} searched trials in {origin.out} fit, and are taken over."
    own, old = (one.description.definition.get("version") for one in (study, origin))
    if old in (own, None):
        return note
    return f"{note} It has the defaults of format {old}, which --set version={old} would keep."


def _untried_note(choices: Mapping[str, list[Any]]) -> str:
    names = [f"{key}: {listed([*map(str, values)], 'or')}" for key, values in choices.items()]
    return (
        f"The search has not tried {'; '.join(names)}. To search on, raise --trials, "
        "or name samples in search.start_with."
    )


def _checked_capacity(study: Study, connection: Connection, reporter: ProgressReporter) -> Capacity:
    from curriculum_search.cluster.preflight import (
        check_workers,
        on_each_node,
        ready_capacity,
    )

    timeout = WaitTimeout(reporter.note, NODE_START_SECONDS)
    try:
        capacity = ready_capacity(study.search, connection, timeout)
        if connection.has_other_machines:
            check_workers(study.store, capacity, timeout)
        if study.search.max_latency_ms:
            machine = " ".join(sorted({*on_each_node(processor, capacity, timeout)}))
            capacity.workers = replace(capacity.workers, machine=machine)
    except InputError:
        if not study.trials:  # so that the mended command may have the same --out
            (study.out / DESCRIPTION).unlink()
        raise
    reporter.note(
        f"Running on {connection.name}: "
        f"{capacity.workers.count} at a time, with {capacity.workers.needs} each."
    )
    return capacity


def _search(
    subject: StudySpec,
    study: Study,
    held: Lease,
    capacity: Capacity,
    reporter: ProgressReporter,
    tracker: Tracker,
    deadline: Deadline | None,
) -> None:
    from curriculum_search.execution.tuning import run_jobs  # Ray is imported only once isolated

    def observe(trial: Trial, progress: Progress | None) -> None:
        reporter.observe(study, trial, progress)
        tracker.observe(trial)

    driver = Driver(subject, study, held, capacity.workers, observe, deadline)
    try:
        run_jobs(driver, capacity, Deadlines(60 * study.search.stall_minutes), reporter.note)
    finally:
        study.requeue()
        for trial in study.trials:
            tracker.observe(trial)
        with suppress(OSError):  # a full disk may be why we are here
            study.note_progress()
    if driver.fatal_error:
        raise TrainingError(driver.fatal_error)
    if driver.budget.exhausted:
        reporter.note("search.device_hours is spent. Raise it and run again to go on.")
    elif driver.budget.is_out_of_time:
        reporter.note("--hours is spent. Run again with more time to do any work that is left.")
    elif driver.policy.ending:
        sampled = sum(trial.is_sampled for trial in study.trials)
        reporter.note(f"The search ended at {sampled} trials: {driver.policy.ending}.")
    if untried := untried_choices(subject.space, study.trials):
        reporter.note(_untried_note(untried))
    if busy := driver.budget.busy_share:
        reporter.note(
            f"The study has used {driver.budget.spent_hours:.2g} device hours. Once the teacher "
            f"was done, the workers were busy {busy:.0%} of the time."
        )
