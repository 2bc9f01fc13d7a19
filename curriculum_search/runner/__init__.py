"""Running a study, from its request to its report. `run_study` is the only way to run one.

A study is a search, or a comparison of recipes, with its own folder. Its spec says what it trains,
and its description is the record of that in study.json. Its origin is an earlier study (`--from`)
whose store and trials it takes over.
"""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from curriculum_search.cluster.capacity import NODE_START_SECONDS, Capacity, WaitTimeout
from curriculum_search.cluster.connection import Connection, connected
from curriculum_search.environment import check_ray_address, cluster_setting
from curriculum_search.execution.budget import Deadline
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.queue import StoreCache
from curriculum_search.execution.stalls import StallDetector, watchdog
from curriculum_search.formatting import (
    format_command,
    format_count,
    format_duration,
    without_options,
)
from curriculum_search.plan import unequal_cost_warning
from curriculum_search.policy.sampler import untried_choices
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import PAGE_FILE, write_page
from curriculum_search.runner.request import StudyRequest
from curriculum_search.runner.resolver import Corpora, Resolver, build_artefacts
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import (
    DESCRIPTION_FILE,
    StudyDescription,
    StudyMismatchError,
    describe_study,
)
from curriculum_search.study.display import join_names, trials_by_number
from curriculum_search.study.resuming import inherit_trials
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from curriculum_search.tracking.sync import StudyTracker
from trainers.data.dataset import Dataset
from trainers.environment import get_cpu_fingerprint
from trainers.errors import Damaged, InputError, TrainingError, user_message
from trainers.inputs import check_length_settings
from trainers.progress import Progress, ProgressCallback
from trainers.store import Lease, Store, open_store

log = logging.getLogger(__name__)


class ProgressReporter(Protocol):
    """Shows a study's progress. Notes and warnings go to the log instead."""

    def on_progress(self, progress: Progress) -> None:
        """Show the progress of preparing the corpus."""

    def begin(self, spec: StudySpec, out: Path, store: str, deadline: Deadline | None) -> None:
        """Show what the study is about to train."""

    def observe(self, study: Study, trial: Trial, progress: Progress | None) -> None:
        """Show the progress of a trial's job. None means that the trial has paused or ended."""


def run_study(request: StudyRequest, reporter: ProgressReporter) -> Findings:
    """Run or resume the requested study on this machine's Ray, and write its report.

    Raises InputError if the request is refused, TrainingError if the study cannot go on, and
    KeyboardInterrupt after a clean stop.
    """
    check_ray_address()
    resolver = Resolver(request, reporter.on_progress)
    spec = resolver.spec
    corpora = resolver.corpora()
    deadline = resolver.deadline()
    origin = Study.open(request.origin) if request.origin else None
    description = _describe_study(request, spec, corpora, origin)
    out = request.folder
    reporter.begin(spec, out, description.store_address(out), deadline)
    store = open_store(description.store_address(out))
    with _resumable_on_failure(request), store.lease() as lease, ExitStack() as stack:
        if not lease.claim(description.key):
            raise InputError(f"The study in {out} is already running. Follow it with `report`.")
        datasets = _prepare_datasets(corpora, store, reporter.on_progress)
        stack.enter_context(watchdog(60 * spec.search.stall_minutes, request.resume_command))
        spec = spec.with_corpus_defaults(datasets)
        # Checked before study.json is written, which would block a correction.
        check_length_settings(spec.recipes, datasets[0])
        cost_warning = unequal_cost_warning(spec, [len(dataset.vocabulary) for dataset in datasets])
        if cost_warning:
            log.warning(cost_warning)
        study = Study.create(out, description)
        if origin:
            inherit_trials(study, spec.space, origin)
            log.info(_inheritance_note(study, origin))
        store_cache = StoreCache(study, lease)
        for trial in study.trials:  # lease their artefacts now, as Ray takes a while to start
            store_cache.hold(trial)
        log.info("Starting Ray, which runs the trials in parallel.")
        with connected(spec.search) as connection:
            capacity = _checked_capacity(study, connection)
            # It is waited for last, so that MLflow holds up neither the machines nor the report.
            tracker = stack.enter_context(StudyTracker(study))
            _run_trials(spec, study, lease, capacity, reporter, tracker, deadline)
        lost_trials = [trial for trial in study.trials if trial.lost]
        if lost_trials:
            log.warning(
                f"the machine failed on {trials_by_number(lost_trials)}, so the result may yet "
                f"change. Running again retries every lost run:\n  {request.resume_command}"
            )
        findings = Findings(study)
        tracker.conclude(write_page(findings).read_text(encoding="utf-8"))
    return findings


def _describe_study(
    request: StudyRequest, spec: StudySpec, corpora: Corpora, origin: Study | None
) -> StudyDescription:
    """Describe the study. If its folder holds another, offer the command that takes that over."""
    out = request.folder
    store = origin.store.address if origin else request.store
    try:
        return describe_study(spec, corpora.dataset_keys, out, store, cluster_setting("store"))
    except StudyMismatchError as error:
        _, subcommand, *args = shlex.split(request.resume_command)
        args = without_options(args, ("--out", "--from", "--store"))
        base = out.resolve() if out.name in ("", "..") else out
        siblings = (base.with_name(f"{base.name}-{number}") for number in count(2))
        new_out = next(folder for folder in siblings if not folder.exists())
        takeover = format_command(subcommand, "--out", new_out, "--from", out, *args)
        raise InputError(
            f"{error} To go on from its trials in a new study:\n  {takeover}"
        ) from None


def _prepare_datasets(
    corpora: Corpora, store: Store, on_progress: ProgressCallback
) -> list[Dataset]:
    """Encode whatever the store lacks, and open the dataset of each of the spec's spaces."""
    build_artefacts(store, corpora.builders, on_progress)
    for key in set(corpora.dataset_keys) - corpora.builders.keys():
        if not store.has_intact(key):
            raise Damaged(f"The study's corpus, {key},", "Restore it, or choose another --out.")
    datasets = {key: Dataset(store, key) for key in set(corpora.dataset_keys)}
    return [datasets[key] for key in corpora.dataset_keys]


@contextmanager
def _resumable_on_failure(request: StudyRequest) -> Iterator[None]:
    """Add the command that resumes to a failure's message, and bring the report up to date."""
    try:
        yield
    except KeyboardInterrupt:
        _refresh_page(request.folder)
        raise
    except (TrainingError, OSError) as error:
        _refresh_page(request.folder)
        remedy = f"Once that is fixed, resume with:\n  {request.resume_command}"
        raise TrainingError(f"{user_message(error)}\n{remedy}") from None


def _refresh_page(out: Path) -> None:
    """Rewrite any page that `report` wrote during the study, which says that it is running."""
    with suppress(OSError, InputError):
        if (out / PAGE_FILE).exists():
            write_page(Findings(Study.open(out)))


def _inheritance_note(study: Study, origin: Study) -> str:
    """Return a message on how many of `origin`'s trials the study has taken over."""
    if origin.dataset.training_fingerprint != study.dataset.training_fingerprint:
        note = f"The study in {origin.out} has other data, so none of its trials is taken over."
    else:
        num_inherited = sum(trial.inherited for trial in study.trials)
        num_searched = len(origin.with_role(Role.SEARCH))
        note = (
            f"{num_inherited} of the {num_searched} searched trials in {origin.out} fit, and are "
            "taken over."
        )
    version = origin.description.definition.get("version")
    if version in (study.description.definition.get("version"), None):
        return note
    return (
        f"{note} It has the defaults of format {version}, which --set version={version} would keep."
    )


def _untried_note(choices: Mapping[str, list[Any]]) -> str:
    """Return a message that lists, by key, the choices that no trial has tried."""
    names = [f"{key}: {join_names([*map(str, values)], 'or')}" for key, values in choices.items()]
    return (
        f"The search has not tried {'; '.join(names)}. To search on, raise --trials, "
        "or name samples in search.start_with."
    )


def _checked_capacity(study: Study, connection: Connection) -> Capacity:
    """Wait for Ray's workers, and check that they can run the study."""
    from curriculum_search.cluster.preflight import (
        check_store_is_shared,
        run_on_each_node,
        wait_for_capacity,
    )

    timeout = WaitTimeout(log.info, NODE_START_SECONDS)
    try:
        capacity = wait_for_capacity(study.search, connection, timeout)
        if connection.has_other_machines:
            check_store_is_shared(study.store, capacity, timeout)
        if study.search.times_trials:
            processors = set(run_on_each_node(get_cpu_fingerprint, capacity, timeout))
            capacity.workers = replace(
                capacity.workers, processor_name=" ".join(sorted(processors))
            )
    except InputError:
        if not study.trials:  # so that the mended command may have the same --out
            (study.out / DESCRIPTION_FILE).unlink()
        raise
    log.info(
        f"Running on {connection.name}: "
        f"{capacity.workers.count} at a time, with {capacity.workers.description} each."
    )
    return capacity


def _run_trials(
    spec: StudySpec,
    study: Study,
    lease: Lease,
    capacity: Capacity,
    reporter: ProgressReporter,
    tracker: StudyTracker,
    deadline: Deadline | None,
) -> None:
    """Run the study's jobs with Ray Tune, and log why it ended."""
    from curriculum_search.execution.tuning import run_jobs  # Ray is imported after `connected`

    def observe(trial: Trial, progress: Progress | None) -> None:
        reporter.observe(study, trial, progress)
        tracker.observe(trial)

    driver = Driver(spec, study, lease, capacity.workers, observe, deadline)
    try:
        run_jobs(driver, capacity, StallDetector(60 * study.search.stall_minutes), log.info)
    finally:
        study.requeue()
        for trial in study.trials:
            tracker.observe(trial)
        with suppress(OSError):  # a full disk may be why we are here
            study.save_progress()
    if driver.fatal_error:
        raise TrainingError(driver.fatal_error)
    _log_summary(spec, study, driver)


def _log_summary(spec: StudySpec, study: Study, driver: Driver) -> None:
    """Log why the study ended, which choices it left untried, and how busy its workers were."""
    if driver.budget.exhausted:
        log.info("search.device_hours is spent. Raise it and run again to go on.")
    elif driver.budget.is_out_of_time:
        log.info("--hours is spent. Run again with more time to do any work that is left.")
    elif driver.policy.stop_reason:
        num_sampled = sum(trial.is_sampled for trial in study.trials)
        trials = format_count(num_sampled, "trial")
        log.info(f"The search ended at {trials}: {driver.policy.stop_reason}.")
    untried = untried_choices(spec.space, study.trials)
    if untried:
        log.info(_untried_note(untried))
    if driver.budget.utilisation:
        log.info(
            f"The study has used {format_duration(3600 * driver.budget.spent_hours)} of device "
            f"time. While trials ran, the workers were {driver.budget.utilisation:.0%} busy."
        )
