"""The real driver, Optuna, store and trainer in one process. tests/cli/ runs them on Ray."""

import pytest

from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import WorkerEvent, Workers
from curriculum_search.execution.trainable import event_for, work
from curriculum_search.study.description import describe
from curriculum_search.study.study import Study
from tests.support import tiny_space
from trainers.data.dataset import prepare
from trainers.errors import TrainingError
from trainers.store import open_store


@pytest.fixture
def search(tmp_path):
    def run(changes, out="study", workers=3, jobs=None):
        """Workers take jobs together and finish them in turn. A step counts as one second."""
        space, out = tiny_space(tmp_path, changes), tmp_path / out
        text = space.check_text()
        description = describe(space, text.key, out, str(tmp_path / "store"))
        prepare(text, open_store(tmp_path / "store"))
        study, running, done = Study.create(out, description), [], 0
        with study.store.lease() as held:
            driver = Driver(space, study, held, Workers(workers, 1, 0), lambda *_: None)
            while done != jobs:
                while len(running) < workers and (job := driver.next_job()):
                    running.append(job)
                if not running:
                    break
                _do(driver, running.pop(0))
                done += 1
        study.driver = driver
        return study

    return run


def _do(driver, job):
    def watch(progress):
        driver.on_result(job, WorkerEvent(seconds=progress.steps_trained, progress=progress))

    last = WorkerEvent()
    try:
        work(job, watch)
    except TrainingError as error:
        last = WorkerEvent(**event_for(error))
    driver.on_job_end(job, last)
