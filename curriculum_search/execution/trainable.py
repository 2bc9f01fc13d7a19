"""The Ray Tune trainable: runs one job, and reports as it goes."""

import logging
import os
import socket
import time
from functools import cache
from pathlib import Path
from typing import Any

from ray import tune

from curriculum_search.execution.jobs import Job, WorkerEvent
from trainers.config.file import RecipeFile
from trainers.data.dataset import Dataset
from trainers.errors import InputError, TrainingError, explained, is_out_of_memory
from trainers.progress import Watcher
from trainers.store import Store, open_store


def trainable(config: dict[str, str]) -> None:
    last = time.monotonic()

    def report(**fields: Any) -> None:
        nonlocal last
        seconds, last = time.monotonic() - last, time.monotonic()
        tune.report({"event": WorkerEvent(seconds=seconds, **fields).model_dump_json()})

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
    except Exception as error:
        report(**event_for(error))
    else:
        report()


def work(job: Job, watch: Watcher) -> None:
    import torch  # here, so that the driver never loads it

    from trainers.pipeline.pipeline import Pipeline

    if job.gpu and not torch.cuda.is_available():
        raise InputError(
            f"Ray found a GPU, but torch {torch.__version__} cannot use it. Check the driver and "
            "torch's build, or set search.gpus_per_trial to 0 to train on CPU."
        )
    torch.set_num_threads(job.threads)
    store = _store_at(job.store)
    recipe = RecipeFile(Path(f"trial {job.trial}"), job.recipe).recipe()
    dataset, metric = Dataset(store, job.dataset), recipe.registry.metrics[job.metric]
    pipeline = Pipeline(recipe, dataset, store, watch, metric=metric, keep=job.keep)
    if pipeline.graph.identity != job.identity:  # or the job would be handed out for ever
        raise TrainingError(
            "The worker reads this recipe differently. Check that it has the same release, and "
            "that no default in a plugin depends on the machine or on chance."
        )
    if job.probe_steps:
        pipeline.make(pipeline.graph.probe(job.until, job.probe_steps))
    else:
        pipeline.make(pipeline.graph.find(job.artefact, pipeline.workspace))


def event_for(error: Exception) -> dict[str, Any]:
    """The fields of the `WorkerEvent` that ends a job which has raised this."""
    if isinstance(error, OSError | InputError):
        return {"fatal_error": f"On {socket.gethostname()}: {explained(error)}"}
    return {"trial_error": _reason(error)}


@cache
def _store_at(address: str) -> Store:
    """The driver has checked it, and a worker should wait for a store that is away."""
    return open_store(address, check=False)


def _reason(error: Exception) -> str:
    if isinstance(error, TrainingError) or is_out_of_memory(error):
        return explained(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
