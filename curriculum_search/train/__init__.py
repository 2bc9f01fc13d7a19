"""Training one recipe into a model folder: in this process, on local ranks, or on a Ray cluster.

Ranks and Ray's workers run the same jobs as in a study, and leave their results in the store. The
current process then writes the model folder from there, as it does when it has trained alone.
"""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curriculum_search.plan import plan_warnings
from curriculum_search.space.space import Space
from curriculum_search.study.display import K_DEFINITION, schedule_in_words
from curriculum_search.train.driver import RecipeDriver, next_missing_artefact
from curriculum_search.train.executors import DriverFactory, local_workers, run_on_ranks, run_on_ray
from trainers.data.dataset import Dataset, prepare
from trainers.data.text import LoadedText
from trainers.pipeline.artefact import Workspace
from trainers.progress import Progress, ProgressCallback, ignore_progress
from trainers.store import Store, open_store

if TYPE_CHECKING:
    from curriculum_search.tracking.sync import TrainTracker

RESUMED_TASK_NAMES = {"pretrain": "pre-training", "teacher": "the teacher", "student": "the model"}
"""The tasks that resume from checkpoints, with their names in messages."""

ProgressDisplay = Callable[[], AbstractContextManager[ProgressCallback]]
"""Opens a display of progress for a block, and yields the callback that updates it."""

log = logging.getLogger(__name__)


def is_under_torchrun() -> bool:
    """Return whether the current process is one of several ranks that a launcher has started."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


@dataclass(frozen=True)
class TrainingRun:
    """The training of a space without ranges, into the model folder `out`."""

    space: Space
    corpus: LoadedText | Dataset
    out: Path
    store: str
    """The store's address."""
    mlflow: bool
    """Whether the student's curve is logged to MLflow."""

    def run(self, display: ProgressDisplay, on_ray: bool = False) -> dict[str, Any] | None:
        """Train on this machine, or `on_ray`, and return the content of the folder's result.json.

        Under `torchrun`, only the main process locks the folder, reports progress and has a result.
        """
        space = self.space
        workers = None if on_ray or is_under_torchrun() else local_workers(space.search)

        import torch

        from trainers.standalone import lock_model_folder, train_standalone
        from trainers.training.distributed import process_group

        torch.set_num_threads(space.search.cpus_per_trial)
        store = open_store(self.store)
        train = partial(train_standalone, space.fixed_recipe(), space.metric)
        with process_group() as group, ExitStack() as stack:
            if not group.is_main:
                return train(self.corpus, self.out, store, ignore_progress, group)
            stack.enter_context(lock_model_folder(self.out, self.store, space.file.version))
            self._log_plan()
            tracker = stack.enter_context(self._tracker()) if self.mlflow else None
            show_progress = stack.enter_context(display())

            def on_progress(progress: Progress) -> None:
                show_progress(progress)
                _log_resumption(progress)
                if tracker:
                    tracker.on_progress(progress)

            if on_ray:
                execute = partial(run_on_ray, search=space.search, store=store)
                self._build_on_workers(execute, store, on_progress)
            elif workers and workers.processes > 1:
                self._build_on_workers(partial(run_on_ranks, workers=workers), store, on_progress)
            result = train(self.corpus, self.out, store, on_progress, group)
            if tracker and result:
                tracker.conclude(result)
        return result

    def _log_plan(self) -> None:
        schedule = schedule_in_words(self.space.fixed_recipe().curriculum)
        log.info(f"The schedule is {schedule}. Here {K_DEFINITION}.")
        for warning in plan_warnings(self.space):
            log.warning(warning)

    def _tracker(self) -> "TrainTracker":
        from curriculum_search.tracking.sync import TrainTracker

        return TrainTracker(self.space.typical, self.out, self.corpus.key)

    def _build_on_workers(
        self, execute: Callable[[DriverFactory], None], store: Store, on_progress: ProgressCallback
    ) -> None:
        """Have `execute` run a job for each artefact that the store lacks, if it lacks any."""
        from trainers.standalone import checked_graph

        with store.lease() as lease:
            dataset = encoded_dataset(self.corpus, store, on_progress)
            graph = checked_graph(self.space.fixed_recipe(), self.space.metric, dataset, self.out)
            if next_missing_artefact(graph, Workspace(dataset, store)):
                execute(partial(RecipeDriver, graph, dataset, store, lease, on_progress))


def encoded_dataset(
    corpus: LoadedText | Dataset, store: Store, on_progress: ProgressCallback
) -> Dataset:
    """Return the corpus as a dataset, encoding it into the store if necessary."""
    return prepare(corpus, store, on_progress) if isinstance(corpus, LoadedText) else corpus


def _log_resumption(progress: Progress) -> None:
    """Log the step at which a model resumes, if this is its report from before the next step."""
    name = RESUMED_TASK_NAMES.get(progress.task.partition(" ")[0])
    if name and 0 < progress.done < progress.total and not progress.steps_trained:
        log.info(f"Resuming {name} from its checkpoint at step {progress.done:,}.")
