"""How many jobs a Ray can run at once, counting the nodes that its autoscaler may start."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from curriculum_search.execution.jobs import Workers
from curriculum_search.space.settings import SearchSettings
from curriculum_search.units import duration
from trainers.errors import InputError

Resources = Mapping[str, float]
FIRST_NOTE_SECONDS, NOTE_SECONDS = 30, 120


@dataclass(frozen=True)
class Fleet:
    alive: dict[str, Resources]
    """The resources of each node that is up, by its id."""
    startable: list[Resources]
    """Each worker node that the autoscaler may run, if the cluster file says what it has."""
    awaited: int
    """Machines that the cluster file lists and that have not joined."""

    @classmethod
    def of(cls, nodes: list[dict[str, Any]], config: Mapping[str, Any]) -> "Fleet":
        """`nodes` is `ray.nodes()`, and `config` the cluster file as the launcher filled it in."""
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        most = config.get("max_workers", 0)
        if config.get("provider", {}).get("type") == "local":
            return cls(alive, [], max(most + 1 - len(alive), 0))
        kinds = config.get("available_node_types", {}).values()
        startable = [kind["resources"] for kind in kinds for _ in range(kind.get("max_workers", 0))]
        return cls(alive, sorted(startable, key=lambda node: -node.get("GPU", 0))[:most], 0)

    def largest(self, resource: str) -> float:
        nodes = [*self.alive.values(), *self.startable]
        return max((node.get(resource, 0) for node in nodes), default=0)

    def slots(self, workers: Workers) -> int:
        return max(
            sum(slots_on(node, workers) for node in nodes)
            for nodes in (self.alive.values(), self.startable)
        )


def slots_on(node: Resources, workers: Workers) -> int:
    slots = int(node.get("CPU", 0) // workers.cpus)
    if workers.gpus:
        return min(slots, int(node.get("GPU", 0)) * int(1 / workers.gpus + 1e-9))
    return slots


class WaitTimeout:
    """Says now and then what is being waited for, so that no wait is silent."""

    def __init__(self, note: Callable[[str], None], limit: float | None = None) -> None:
        self._note, self._limit = note, limit
        self.reset()

    def reset(self) -> None:
        self._since, self._next = time.monotonic(), FIRST_NOTE_SECONDS

    def wait(self, what: str) -> None:
        waited, advice = time.monotonic() - self._since, "`ray status` on the head says why."
        if self._limit and waited > self._limit:
            raise InputError(f"Gave up waiting for {what} after {duration(waited)}. {advice}")
        if waited > self._next:
            self._note(f"Waiting for {what}, for {duration(waited)} so far. {advice}")
            self._next += NOTE_SECONDS


class Capacity:
    def __init__(
        self, search: SearchSettings, look: Callable[[], Fleet], timeout: WaitTimeout
    ) -> None:
        """Raises InputError unless there is, or can be, a node that a trial fits on."""
        self._search, self.look = search, look
        while not (fleet := look()).slots(workers := self._wanted(fleet)):
            if not fleet.awaited:
                raise self._refusal(fleet, workers)
            timeout.wait(f"a machine with {workers.needs} to join")
            time.sleep(1)
        self.workers = workers
        self.recount()

    def recount(self) -> Workers:
        slots = max(self.look().slots(self.workers), 1)
        count = min(slots, self._search.workers or slots)
        # With one job always waiting, Tune keeps a worker's process for it.
        self.most_jobs = count + (count == slots)
        self.workers = replace(self.workers, count=count)
        return self.workers

    def _wanted(self, fleet: Fleet) -> Workers:
        gpus = self._search.gpus_per_trial
        gpus = min(fleet.largest("GPU"), 1) if gpus is None else gpus
        return Workers(0, self._search.cpus_per_trial, gpus)

    def _refusal(self, fleet: Fleet, workers: Workers) -> InputError:
        if workers.gpus and not fleet.largest("GPU"):
            return InputError(
                f"search.gpus_per_trial is {workers.gpus:g}, but Ray has no GPU and can start "
                "none. Set it to 0 to train on CPU."
            )
        return InputError(
            f"A trial needs {workers.needs}, and Ray has no such node and can start none. "
            "Lower search.cpus_per_trial."
        )
