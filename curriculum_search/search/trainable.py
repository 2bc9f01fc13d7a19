"""The Ray Tune trainable: runs one job, and reports as it goes."""

import logging
import os
import socket
import time
from functools import cache
from typing import Any

from ray import tune

from curriculum_search.search.jobs import OUT_OF_MEMORY, Job, News
from curriculum_search.search.stopping import probe_steps
from trainers.data.dataset import Dataset
from trainers.errors import InputError, TrainingError, explained
from trainers.progress import Watcher
from trainers.store import Store, open_store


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
    job = Job.model_validate_json(config["job"])
    if not job.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    report()
    try:
        work(job, lambda progress: report(progress=progress))
    except (OSError, InputError) as error:
        report(trouble=f"On {socket.gethostname()}: {explained(error)}")
    except Exception as error:
        report(failure=_failure(error))
    else:
        report()


def work(job: Job, watch: Watcher) -> None:
    import torch  # here, so that the driver never loads it

    from trainers.training.pipeline import Pipeline

    if job.gpu and not torch.cuda.is_available():
        raise InputError(
            f"Ray found a GPU, but torch {torch.__version__} cannot use it. Check the driver and "
            "torch's build, or set search.gpus_per_trial to 0 to train on CPU."
        )
    torch.set_num_threads(job.threads)
    store = _store_at(job.store)
    pipeline = Pipeline(job.recipe, Dataset(store, job.dataset), store, watch)
    match job.kind:
        case "pretrain":
            pipeline.pretrain(pipeline.artefacts.pretrainings[job.part])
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


@cache
def _store_at(address: str) -> Store:
    """The driver has checked it, and a worker should wait for a store that is away."""
    return open_store(address, check=False)


def _failure(error: Exception) -> str:
    if isinstance(error, TrainingError):
        return str(error)
    # torch has no one class for it.
    text = f"{type(error).__name__}: {error}"
    if any(
        sign in text for sign in ("MemoryError", "allocate memory", "out of memory", "bad_alloc")
    ):
        return OUT_OF_MEMORY
    return text.partition("\n")[0]
