"""The resources of one job, and how many jobs a Ray cluster can run at once."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from curriculum_search.formatting import format_count, format_duration
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError
from trainers.progress import heartbeat


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    """The CPU threads of each process."""
    gpus: float
    """The GPUs of a whole trial."""
    processes: int = 1
    max_processes: int = 1
    """The most GPUs that one job could have, were it the only one."""
    processor_name: str = ""
    """A name for their kind of processor, by which a store keeps latencies apart."""

    @property
    def cpus(self) -> int:
        return self.threads * self.processes

    @property
    def devices(self) -> float:
        """What a job counts as in `search.device_hours`: its GPUs, or on CPU its processes."""
        return self.gpus or self.processes

    @property
    def description(self) -> str:
        needs = format_count(self.threads, "CPU thread")
        if self.processes > 1:
            needs = f"{self.processes} processes of {needs}"
        return f"{format_count(self.gpus, 'GPU')} and {needs}" if self.gpus else needs

    def scaled_up(self, processes: int) -> Self:
        """With up to so many processes, and on GPUs, one for each."""
        if (processes := min(processes, self.max_processes)) <= self.processes:
            return self
        return replace(self, processes=processes, gpus=self.gpus and processes)


Resources = Mapping[str, float]
FIRST_NOTE_SECONDS, NOTE_SECONDS, NODE_START_SECONDS = 30, 120, 1800


@dataclass(frozen=True)
class ClusterNodes:
    alive: dict[str, Resources]
    """The resources of each node that is up, by its id."""
    startable: list[Resources]
    """Each worker node that the autoscaler may run, if the cluster file says what it has."""
    awaited: int
    """Machines that the cluster file lists and that have not joined."""

    @classmethod
    def of(cls, nodes: list[dict[str, Any]], config: Mapping[str, Any]) -> "ClusterNodes":
        """`nodes` is `ray.nodes()`, and `config` the cluster file as the launcher filled it in."""
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        most = config.get("max_workers", 0)
        if config.get("provider", {}).get("type") == "local":
            return cls(alive, [], max(most + 1 - len(alive), 0))
        kinds = config.get("available_node_types", {}).values()
        startable = [kind["resources"] for kind in kinds for _ in range(kind.get("max_workers", 0))]
        return cls(alive, sorted(startable, key=lambda node: -node.get("GPU", 0))[:most], 0)

    @property
    def nodes(self) -> list[Resources]:
        return [*self.alive.values(), *self.startable]

    @property
    def has_gpus(self) -> bool:
        return any(node.get("GPU") for node in self.nodes)

    def slots(self, workers: Workers) -> int:
        return max(
            sum(slots_on_node(node, workers) for node in nodes)
            for nodes in (self.alive.values(), self.startable)
        )


def slots_on_node(node: Resources, workers: Workers) -> int:
    slots = int(node.get("CPU", 0) // workers.cpus)
    gpus = int(node.get("GPU", 0))
    if workers.gpus > 1:
        return min(slots, int(gpus // workers.gpus))
    return min(slots, gpus * int(1 / workers.gpus + 1e-9)) if workers.gpus else slots


def requested_workers(search: SearchSettings, has_gpus: bool) -> Workers:
    gpus = search.world_size * has_gpus if search.gpus_per_trial is None else search.gpus_per_trial
    return Workers(0, search.cpus_per_trial, gpus, search.world_size)


class WaitTimeout:
    """Says now and then what is being waited for, so that no wait is silent."""

    def __init__(self, note: Callable[[str], None], limit: float | None = None) -> None:
        self._note, self._limit = note, limit
        self.reset()

    def reset(self) -> None:
        self._since, self._next = time.monotonic(), FIRST_NOTE_SECONDS

    def wait(self, what: str) -> None:
        heartbeat.beat()
        waited, advice = time.monotonic() - self._since, "`ray status` on the head says why."
        if self._limit and waited > self._limit:
            raise InputError(
                f"Gave up waiting for {what} after {format_duration(waited)}. {advice}"
            )
        if waited > self._next:
            self._note(f"Waiting for {what}, for {format_duration(waited)} so far. {advice}")
            self._next += NOTE_SECONDS


class Capacity:
    def __init__(
        self, search: SearchSettings, look: Callable[[], ClusterNodes], timeout: WaitTimeout
    ) -> None:
        """Raises InputError unless there is, or can be, a node that a trial fits on."""
        self._search, self.get_nodes = search, look
        while not (fleet := look()).slots(workers := requested_workers(search, fleet.has_gpus)):
            if not fleet.awaited:
                raise self._refusal(fleet, workers)
            timeout.wait(f"a machine with {workers.description} to join")
            time.sleep(1)
        self.workers = replace(workers, max_processes=self._max_processes(fleet, workers))
        self.recount()

    def recount(self) -> Workers:
        slots = max(self.get_nodes().slots(self.workers), 1)
        count = min(slots, self._search.workers or slots)
        # With one job always waiting, Tune keeps a worker's process for it.
        self.max_jobs = count + (count == slots)
        self.workers = replace(self.workers, count=count)
        return self.workers

    def _max_processes(self, fleet: ClusterNodes, workers: Workers) -> int:
        """On CPU a job keeps its size, since another would round differently."""
        if not workers.gpus:
            return 1
        one_gpu = Workers(0, workers.threads, gpus=1)
        on_a_node = max(slots_on_node(node, one_gpu) for node in fleet.nodes)
        allowed = self._search.workers and max(int(self._search.workers * workers.gpus), 1)
        return min(on_a_node, allowed or on_a_node)

    def _refusal(self, fleet: ClusterNodes, workers: Workers) -> InputError:
        if workers.gpus and not fleet.has_gpus:
            return InputError(
                f"search.gpus_per_trial is {workers.gpus:g}, but Ray has no GPU and can start "
                "none. Set it to 0 to train on CPU."
            )
        keys = "search.cpus_per_trial"
        if workers.processes > 1:
            keys += " or " + ("gpus" if self._search.gpus_per_trial else "processes") + "_per_trial"
        return InputError(
            f"A trial needs {workers.description}, and Ray has no such node and can start none. "
            f"Lower {keys}."
        )
