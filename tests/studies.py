"""Fixtures that run the real driver, Optuna, store and trainer in one process, without Ray."""

import pytest

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import WorkerEvent, error_event, run_job
from curriculum_search.space.corpus import check_texts
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import describe_study
from curriculum_search.study.resuming import inherit_trials
from curriculum_search.study.study import Study
from tests.support import tiny_space
from trainers.data.dataset import prepare
from trainers.errors import TrainingError
from trainers.store import open_store


@pytest.fixture
def run_study(tmp_path):
    def run(
        subject,
        out="study",
        workers=3,
        jobs=None,
        origin=None,
        machine="",
        dies=None,
        deadline=None,
    ):
        """Workers take jobs together and finish them in turn. A step counts as one second.

        Every worker dies that takes a job of a trial for which `dies(trial)` is true.
        """
        if not isinstance(subject, StudySpec):
            subject = StudySpec(subject)
        texts, out = check_texts(subject), tmp_path / out
        description = describe_study(
            subject, [text.key for text in texts], out, str(tmp_path / "store")
        )
        for text in texts:
            prepare(text, open_store(tmp_path / "store"))
        study, running, done = Study.create(out, description), [], 0
        subject = subject.with_corpus_defaults(study.datasets)
        if origin:
            inherit_trials(study, subject.space, Study.open(origin.out))
        with study.store.lease() as held:
            pool = Workers(workers, 1, 0, processor_name=machine)
            driver = Driver(subject, study, held, pool, lambda *_: None, deadline)
            while done != jobs:
                while len(running) < workers and (job := driver.next_job()):
                    running.append(job)
                if not running:
                    break
                job = running.pop(0)
                if dies and dies(study.trials[job.trial]):
                    driver.on_result(job, WorkerEvent())
                    driver.on_worker_death(job, "It was killed.")
                else:
                    _do(driver, job)
                done += 1
        study.driver = driver
        return study

    return run


@pytest.fixture
def search(tmp_path, run_study):
    return lambda changes, **options: run_study(tiny_space(tmp_path, changes), **options)


def _do(driver, job):
    def watch(progress):
        driver.on_result(job, WorkerEvent(seconds=progress.steps_trained, progress=progress))

    last = WorkerEvent()
    try:
        run_job(job, watch)
    except TrainingError as error:
        last = error_event(error)
    driver.on_job_end(job, last)
