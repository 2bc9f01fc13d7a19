"""Building a recipe's artefacts (its models, corpora and scores), unless the store has them."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.metrics import BLEU, Metric
from trainers.pipeline.artefact import Artefact, Workspace, with_dependencies
from trainers.pipeline.builders import BuildContext, build, train_student_until
from trainers.pipeline.evaluation import student_validation
from trainers.pipeline.graph import ArtefactGraph
from trainers.plugins import plugin_errors
from trainers.progress import CurvePoint, Progress, ProgressCallback, ignore_progress
from trainers.store import Store
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.loop import load_curve


class Pipeline:
    """Builds the artefacts of one recipe on one dataset, in dependency order.

    `keep` has extra steps at which to checkpoint the student. `hold` is called with each store
    prefix that a build is about to use, to protect it from the `clean` command. `cpu_fingerprint`
    identifies the kind of CPU on which latency is measured.
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        store: Store,
        on_progress: ProgressCallback = ignore_progress,
        group: ProcessGroup = SINGLE_PROCESS,
        *,
        metric: type[Metric] = BLEU,
        keep: Collection[int] = (),
        hold: Callable[[str], None] = lambda _: None,
        cpu_fingerprint: str = "",
    ) -> None:
        self.graph = ArtefactGraph(recipe.sized(dataset.length_ratio_p99), metric)
        self.workspace = Workspace(dataset, store, cpu_fingerprint)
        self._context = BuildContext(self.workspace, on_progress, group, keep, metric)
        self._hold = hold
        self._built: set[Artefact] = set()

    def make(self, *goals: Artefact) -> None:
        """Build the goals and all that they depend on. Every rank must call this."""
        for artefact in with_dependencies(goals):
            if artefact not in self._built:
                with plugin_errors():
                    self._build_if_missing(artefact)
                self._built.add(artefact)
                self._report_curve(artefact)

    def folder(self, artefact: Artefact) -> Path:
        """Return the local folder of an artefact, building it if necessary."""
        self.make(artefact)
        return self.workspace.folder(artefact)

    def record(self, artefact: Artefact) -> dict[str, Any]:
        """Return the content of a JSON artefact, such as scores, building it if necessary."""
        self.make(artefact)
        return dict(self.workspace.store.read_record(self.workspace.key(artefact)))

    def score(self, split: Split = "valid") -> dict[str, Any]:
        """Return the finished student's scores and translations, with the recipe's decoding."""
        return self.record(self.graph.scores_on(split))

    def curve(self) -> list[CurvePoint]:
        """Return the finished student's training curve."""
        student = self.graph.student
        return load_curve(self.folder(student), student_validation(student, self.workspace))

    def advance_student(self, until: int) -> list[CurvePoint]:
        """Train the student only up to a step, and return its curve."""
        self.make(*self.graph.student.inputs)
        return train_student_until(self.graph.student, until, self._context)

    def _build_if_missing(self, artefact: Artefact) -> None:
        """Build one artefact unless it is stored. The ranks first divide its shards among them."""
        workspace = self.workspace
        group = self._context.group
        scratch_prefix = artefact.scratch_prefix(workspace)
        if scratch_prefix:
            self._hold(scratch_prefix)
        if group.broadcast(group.is_main and artefact.is_intact(workspace)):
            return
        artefact.require_libraries()
        local_context = replace(self._context, group=SINGLE_PROCESS)
        for part in artefact.parts(workspace)[group.rank :: group.world_size]:
            if not part.is_intact(workspace):
                build(part, local_context)
        group.barrier()
        if artefact.resources.data_parallel:
            build(artefact, self._context)
        elif group.is_main:
            build(artefact, local_context)
        group.barrier()

    def _report_curve(self, artefact: Artefact) -> None:
        """Report the student's whole curve, which may have been trained by another trial."""
        if artefact is self.graph.student:
            steps = self.graph.student.training_spec.steps
            self._context.on_progress(Progress(artefact.name, steps, steps, self.curve()))
