"""One `run` of a study, from prepared data to the report."""

from pathlib import Path
from typing import Protocol

from curriculum_search.cluster import connected, on_cluster
from curriculum_search.report.findings import Findings
from curriculum_search.search.driver import Driver, Workers
from curriculum_search.search.queue import JobQueue
from curriculum_search.search.space import Space
from curriculum_search.study import Description, Study, Trial
from curriculum_search.tracking import Tracker
from trainers.data.dataset import Text, prepare
from trainers.errors import InputError, TrainingError
from trainers.leases import Lease, lease
from trainers.progress import Progress
from trainers.store import Store


class Audience(Protocol):
    def note(self, message: str) -> None: ...
    def preparing(self, progress: Progress) -> None: ...
    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None: ...


def run_study(
    space: Space, text: Text, out: Path, description: Description, audience: Audience
) -> Findings:
    """Raises KeyboardInterrupt after a clean stop, and TrainingError if it cannot go on."""
    store, key = Store(out / description.store), f"studies/{description.id}"
    with lease(store) as held:
        held.hold(key)
        if key in held.held_by_others():
            raise InputError(f"The study in {out} is already running. Follow it with `report`.")
        prepare(text, store, audience.preparing)
        study = Study.create(out, description)
        queue = JobQueue(study, (), held)
        for trial in study.trials:  # now, because Ray takes a while to start
            queue.hold(trial)
        with connected(space.search) as workers:
            audience.note(_where(workers))
            with Tracker(study) as tracker:
                _search(space, study, held, workers, audience)

    from curriculum_search.report.page import write_page

    findings = Findings(study)
    page = write_page(findings)
    if findings.best:
        tracker.log_report(page, findings.best)
    return findings


def _search(space: Space, study: Study, held: Lease, workers: Workers, audience: Audience) -> None:
    from curriculum_search.search.tuning import run_jobs  # Ray is imported only once isolated

    driver = Driver(space, study, held, workers, lambda *news: audience.observe(study, *news))
    undisturbed = run_jobs(driver, workers)
    study.requeue()
    study.note_progress()
    if not undisturbed:
        raise KeyboardInterrupt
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


def _where(workers: Workers) -> str:
    ray = "the Ray cluster" if on_cluster() else "a local Ray"
    each = f"{workers.gpus:g} GPU" if workers.gpus else f"{workers.cpus} CPU thread"
    plural = "s" if not workers.gpus and workers.cpus > 1 else ""
    return f"Running on {ray}: {workers.count} at a time, with {each}{plural} each."
