"""What the store already has of each trial's graph.

A bucket is slow to ask, so answers are remembered. One that another study outdates costs one
empty job.
"""

from functools import cache

from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.pipeline.artefact import Artefact, Workspace, frontier
from trainers.pipeline.graph import Graph
from trainers.store import Lease
from trainers.training.checkpoints import Checkpoints


class Inventory:
    def __init__(self, study: Study, lease: Lease, machine: str = "") -> None:
        self._study, self._lease, self._machine = study, lease, machine
        self._graphs: dict[Trial, tuple[Graph, Workspace]] = {}
        self._checkpoints: dict[Trial, Checkpoints] = {}
        self._stored: dict[str, bool] = {}
        self._names, self._has_intact = cache(study.store.names), cache(study.store.has_intact)

    def graph(self, trial: Trial) -> Graph:
        return self._located(trial)[0]

    def key(self, trial: Trial, artefact: Artefact) -> str:
        return self._located(trial)[1].key(artefact)

    def scores_key(self, trial: Trial) -> str:
        return self.key(trial, self.graph(trial).scores)

    def has(self, key: str) -> bool:
        if key not in self._stored:
            self._stored[key] = self._study.store.has(key)
        return self._stored[key]

    def missing_setup(self, trial: Trial) -> list[Artefact]:
        """What can be made now towards the trial's set-up. Nothing once its student can start."""
        graph, workspace = self._located(trial)
        return frontier(graph.setup, workspace, self._has_intact)

    def missing_parts(self, trial: Trial, artefact: Artefact) -> list[Artefact]:
        parts = artefact.parts(self._located(trial)[1])
        return [part for part in parts if not self.has(self.key(trial, part))]

    def hold(self, trial: Trial) -> None:
        """Keep `clean` from the work in progress of whatever the trial needs next."""
        missing, workspace = self.missing_setup(trial), self._located(trial)[1]
        prefixes = [a.scratch(workspace) for a in missing] or [self.checkpoints(trial).prefix]
        for prefix in filter(None, prefixes):
            self._lease.hold(prefix)

    def checkpoints(self, trial: Trial) -> Checkpoints:
        """Its student's checkpoints, which have no names until its set-up exists."""
        if trial not in self._checkpoints:
            graph, workspace = self._located(trial)
            self._checkpoints[trial] = graph.student.checkpoints(workspace)
        return self._checkpoints[trial]

    def has_model(self, trial: Trial) -> bool:
        return self.has(self.checkpoints(trial).model_key)

    def stored_steps(self, trial: Trial) -> list[int]:
        return self.checkpoints(trial).stored_steps(self._names)

    def on_checkpoint(self) -> None:
        self._names.cache_clear()

    def on_student_result(self, trial: Trial, key: str) -> None:
        self.on_checkpoint()
        self._stored.pop(self.checkpoints(trial).model_key, None)
        self._stored[key] = True

    def forget(self, trial: Trial) -> None:
        self._graphs.pop(trial, None)
        self._checkpoints.pop(trial, None)

    def forget_all(self) -> None:
        self.on_checkpoint()
        self._has_intact.cache_clear()
        for remembered in (self._graphs, self._checkpoints, self._stored):
            remembered.clear()

    def _located(self, trial: Trial) -> tuple[Graph, Workspace]:
        if trial not in self._graphs:
            self._graphs[trial] = (
                self._study.graph(trial),
                self._study.workspace(trial, self._machine),
            )
        return self._graphs[trial]
