"""Walking a recipe's graph: each artefact comes from the store if it is there, or else is built."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.metrics import BLEU, Metric
from trainers.pipeline.artefact import Artefact, Workspace, with_dependencies
from trainers.pipeline.builders import BuildContext, advance, build
from trainers.pipeline.evaluation import validation
from trainers.pipeline.graph import ArtefactGraph
from trainers.plugins import plugin_errors
from trainers.progress import CurvePoint, Progress, ProgressCallback, ignore_progress
from trainers.store import Store
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.loop import curve_in


class Pipeline:
    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        store: Store,
        watch: ProgressCallback = ignore_progress,
        group: ProcessGroup = SINGLE_PROCESS,
        *,
        metric: type[Metric] = BLEU,
        keep: Collection[int] = (),
        hold: Callable[[str], None] = lambda _: None,
        cpu_fingerprint: str = "",
    ) -> None:
        """`keep` has more steps to checkpoint. `hold` is told in time what `clean` must leave."""
        self.graph = ArtefactGraph(recipe.sized(dataset.length_ratio_p99), metric)
        self.workspace = Workspace(dataset, store, cpu_fingerprint)
        self._worker, self._hold = BuildContext(self.workspace, watch, group, keep), hold
        self._made: set[Artefact] = set()

    def make(self, *goals: Artefact) -> None:
        """Every process of the group has to call this."""
        for artefact in with_dependencies(goals):
            if artefact not in self._made:
                with plugin_errors():
                    self._make(artefact)
                self._made.add(artefact)
                self._report_curve(artefact)

    def folder(self, artefact: Artefact) -> Path:
        self.make(artefact)
        return self.workspace.store.get(self.workspace.key(artefact))

    def record(self, artefact: Artefact) -> dict[str, Any]:
        self.make(artefact)
        return dict(self.workspace.store.read_record(self.workspace.key(artefact)))

    def score(self, split: Split = "valid") -> dict[str, Any]:
        """The finished student's scores and translations, with the recipe's decoding."""
        return self.record(self.graph.scores_on(split))

    def curve(self) -> list[CurvePoint]:
        student = self.graph.student
        return curve_in(self.folder(student), validation(student, self.workspace))

    def advance_student(self, until: int) -> list[CurvePoint]:
        """Train the student only up to a step, and return its curve."""
        self.make(*self.graph.student.inputs)
        return advance(self.graph.student, until, self._worker)

    def _make(self, artefact: Artefact) -> None:
        workspace, group = self.workspace, self._worker.group
        if scratch := artefact.scratch_prefix(workspace):
            self._hold(scratch)
        if group.broadcast(group.is_main and artefact.is_intact(workspace)):
            return
        artefact.require_libraries()
        alone = replace(self._worker, group=SINGLE_PROCESS)
        for part in artefact.parts(workspace)[group.rank :: group.size]:
            if not part.is_intact(workspace):
                build(part, alone)
        group.barrier()
        if artefact.resources.data_parallel:
            build(artefact, self._worker)
        elif group.is_main:
            build(artefact, alone)
        group.barrier()

    def _report_curve(self, artefact: Artefact) -> None:
        """A trial gets its student's curve even when another trial has trained the steps."""
        if artefact is self.graph.student:
            steps = self.graph.student.training_spec.steps
            self._worker.watch(Progress(artefact.name, steps, steps, self.curve()))
