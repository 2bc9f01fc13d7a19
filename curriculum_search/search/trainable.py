"""The Ray Tune trainable: runs one job, and reports as it goes."""

import logging
import time
from pathlib import Path
from typing import Any

from ray import tune

from curriculum_search.search.jobs import Job, News
from curriculum_search.search.stopping import probe_steps
from trainers.data.dataset import Dataset
from trainers.errors import InputError, TrainingError
from trainers.progress import Watcher
from trainers.store import Store


def trainable(config: dict[str, str]) -> None:
    last = time.monotonic()

    def report(**news: Any) -> None:
        nonlocal last
        seconds, last = time.monotonic() - last, time.monotonic()
        tune.report({"news": News(seconds=seconds, **news).model_dump_json()})

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            report(warning=record.getMessage())

    logging.getLogger("trainers").handlers = [Forward()]
    try:
        work(Job.model_validate_json(config["job"]), lambda progress: report(progress=progress))
    except (OSError, InputError) as error:
        report(trouble=str(error))
    except TrainingError as error:
        report(failure=str(error))
    except Exception as error:  # out of memory, above all: torch has no one class for that
        report(failure=f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
    else:
        report()


def work(job: Job, watch: Watcher) -> None:
    import torch  # here, so that the driver never loads it

    from trainers.training.pipeline import Pipeline

    torch.set_num_threads(job.threads)
    store = Store(Path(job.store))
    pipeline = Pipeline(job.recipe, Dataset(store, job.dataset), store, watch)
    match job.kind:
        case "teacher":
            pipeline.train_teacher()
            pipeline.score_teacher()
        case "distil":
            pipeline.distil_part(job.part)
        case "join":
            pipeline.distil()
        case "probe":
            pipeline.probe(job.until, probe_steps(pipeline.artefacts.student), job.keep)
        case "finish":
            pipeline.train_student(job.keep)
            pipeline.score()
