"""One `run` of a study, from prepared data to the report."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from curriculum_search.cluster.capacity import Capacity, Fleet, Patience
from curriculum_search.cluster.connection import connected
from curriculum_search.cluster.launched import on_cluster
from curriculum_search.report.findings import Findings
from curriculum_search.search.driver import Driver
from curriculum_search.search.queue import JobQueue
from curriculum_search.search.space import Space
from curriculum_search.study import DESCRIPTION, Description, Study, Trial
from curriculum_search.tracking import Tracker
from trainers.errors import InputError, TrainingError
from trainers.progress import Progress
from trainers.store import Lease, Writer, open_store

NODE_START_SECONDS = 1800


class Audience(Protocol):
    def note(self, message: str) -> None: ...
    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None: ...


def run_study(
    space: Space, write_dataset: Writer, out: Path, description: Description, audience: Audience
) -> Findings:
    """Raises KeyboardInterrupt after a clean stop, and TrainingError if it cannot go on."""
    store = open_store(description.store_address(out))
    with store.lease() as held:
        if not held.claim(f"studies/{description.id}"):
            raise InputError(f"The study in {out} is already running. Follow it with `report`.")
        store.ensure(description.dataset, write_dataset)
        study = Study.create(out, description)
        study.dataset.doubt_length_ratio(space.typical.recipe)
        queue = JobQueue(study, (), held)
        for trial in study.trials:  # now, because Ray takes a while to start
            queue.hold(trial)
        with connected(space.search) as look:
            capacity = _checked_capacity(study, look, audience)
            with Tracker(study) as tracker:
                _search(space, study, held, capacity, audience)

    from curriculum_search.report.page import write_page

    findings = Findings(study)
    page = write_page(findings)
    if findings.best:
        tracker.log_report(page, findings.best)
    return findings


def _checked_capacity(study: Study, look: Callable[[], Fleet], audience: Audience) -> Capacity:
    patience = Patience(audience.note, NODE_START_SECONDS)
    try:
        capacity = Capacity(study.search, look, patience)
        if on_cluster():
            from curriculum_search.cluster.preflight import check_workers

            check_workers(study.store, capacity, patience)
    except InputError:
        if not study.trials:  # so that the mended command may have the same --out
            (study.out / DESCRIPTION).unlink()
        raise
    audience.note(
        f"Running on {'the Ray cluster' if on_cluster() else 'a local Ray'}: "
        f"{capacity.workers.count} at a time, with {capacity.workers.needs} each."
    )
    return capacity


def _search(
    space: Space, study: Study, held: Lease, capacity: Capacity, audience: Audience
) -> None:
    from curriculum_search.search.tuning import run_jobs  # Ray is imported only once isolated

    driver = Driver(space, study, held, capacity.workers, lambda *n: audience.observe(study, *n))
    try:
        run_jobs(driver, capacity, audience.note)
    finally:
        study.requeue()
        with suppress(OSError):  # a full disk may be why we are here
            study.note_progress()
    if driver.trouble:
        raise TrainingError(driver.trouble)
    if driver.budget.exhausted:
        audience.note("search.device_hours is spent. Raise it and run again to go on.")
    elif driver.ending:
        audience.note(
            f"The search ended at {len(study.with_role('search'))} trials: {driver.ending}."
        )
    if driver.busy_share:
        audience.note(
            f"The study has used {driver.budget.spent_hours:.2g} device hours. Once the teacher "
            f"was done, the workers were busy {driver.busy_share:.0%} of the time."
        )
