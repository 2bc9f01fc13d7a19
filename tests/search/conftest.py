"""The real driver, Optuna, store and trainer in one process. tests/cli/ runs them on Ray."""

import pytest

from curriculum_search.search.driver import Driver
from curriculum_search.search.jobs import News, Workers
from curriculum_search.search.trainable import work
from curriculum_search.study import Study, describe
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
    last = News(seconds=0)
    try:
        work(job, lambda p: driver.hear(job, News(seconds=p.steps_trained, progress=p)))
    except TrainingError as error:
        last = News(seconds=0, failure=str(error))
    driver.job_ended(job, last)
