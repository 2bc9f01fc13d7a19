"""Ray Tune runs the driver's jobs, and remembers nothing: every run starts a new `Tuner`."""

import logging
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from curriculum_search.search.driver import Driver, Workers
from curriculum_search.search.jobs import Job, News
from curriculum_search.search.trainable import trainable


class NeverRestored:
    """Tune pickles its settings for `Tuner.restore`, which we never call. The driver stays out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()


class DriverSearcher(NeverRestored, Searcher):
    """One Tune trial is one job."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver
        self._jobs: dict[str, Job] = {}
        self._something_changed = True

    def suggest(self, trial_id: str) -> Any:
        # Tune asks ten times a second, and the answer depends only on what the workers report.
        job = self._driver.next_job() if self._something_changed else None
        self._something_changed = job is not None
        if job is None:
            return Searcher.FINISHED if self._driver.idle else None
        self._jobs[trial_id] = job
        return {"job": job.model_dump_json(by_alias=True)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._driver.hear(self._jobs[trial_id], News.model_validate_json(result["news"]))
        self._something_changed = True

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (job := self._jobs.pop(trial_id, None)) and (error or result):
            last = News.model_validate_json(result["news"]) if result and not error else None
            self._driver.job_ended(job, last)
        self._something_changed = True

    def save(self, checkpoint_path: str) -> None:
        """The study's records are the only state."""


class Halt(NeverRestored, tune.Stopper):
    def __init__(self, driver: Driver, interrupted: threading.Event) -> None:
        self._driver, self._interrupted = driver, interrupted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._interrupted.is_set() or self._driver.must_stop


def run_jobs(driver: Driver, workers: Workers) -> bool:
    """Run until the study is over or has to stop. False if a signal stopped it."""
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    with _interruption() as interrupted, tempfile.TemporaryDirectory() as scratch:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": workers.cpus, "gpu": workers.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=DriverSearcher(driver), num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=scratch, verbose=0, stop=Halt(driver, interrupted)
            ),
        ).fit()
    return not interrupted.is_set()


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM, as a flag that is read between two of Tune's events."""
    event = threading.Event()
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, lambda *_: event.set()) for number in numbers]
    try:
        yield event
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
