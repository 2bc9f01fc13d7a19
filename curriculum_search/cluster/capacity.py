"""The resources of one job, and how many jobs a Ray cluster can run at once."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from curriculum_search.formatting import format_count, format_duration
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError
from trainers.progress import heartbeat

Resources = Mapping[str, float]
"""The resources of a Ray node, such as `{"CPU": 8, "GPU": 1}`."""

FIRST_NOTICE_SECONDS = 30
NOTICE_INTERVAL_SECONDS = 120
NODE_START_SECONDS = 1800


@dataclass(frozen=True)
class Workers:
    """A pool of equal workers, each of which runs one job at a time: its size and their shape."""

    count: int
    threads: int
    """The CPU threads of each process."""
    gpus: float
    """The GPUs of one worker, over all of its processes. A fraction shares a GPU."""
    processes: int = 1
    """The data-parallel processes of one worker."""
    max_processes: int = 1
    """The most processes, with one GPU each, that a job could have if it were the only job."""
    processor_name: str = ""
    """The workers' kind of processor, by which a store keeps latency measurements apart."""

    @property
    def cpus(self) -> int:
        """The CPUs of one worker."""
        return self.threads * self.processes

    @property
    def devices(self) -> float:
        """The devices that count for `search.device_hours`: GPUs, or on CPU the processes."""
        return self.gpus or self.processes

    @property
    def description(self) -> str:
        """One worker's resources in words, such as "1 GPU and 2 CPU threads"."""
        cpu_text = format_count(self.threads, "CPU thread")
        if self.processes > 1:
            cpu_text = f"{self.processes} processes of {cpu_text}"
        return f"{format_count(self.gpus, 'GPU')} and {cpu_text}" if self.gpus else cpu_text

    def scaled_up(self, processes: int) -> Self:
        """Return these workers with up to `processes` processes, and on GPUs, one GPU for each."""
        processes = min(processes, self.max_processes)
        if processes <= self.processes:
            return self
        return replace(self, processes=processes, gpus=processes if self.gpus else 0)


@dataclass(frozen=True)
class ClusterNodes:
    """A snapshot of the nodes that a Ray cluster has, may start, or is waiting for."""

    alive: dict[str, Resources]
    """The resources of each node that is up, by its id."""
    startable: list[Resources]
    """The resources of each worker node that the autoscaler may run, by the cluster file."""
    num_awaited: int
    """The number of machines that the cluster file lists and that have not joined yet."""

    @classmethod
    def from_ray(cls, nodes: list[dict[str, Any]], config: Mapping[str, Any]) -> Self:
        """Build a snapshot from `ray.nodes()` and the cluster file as `ray up` completed it."""
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        max_workers = config.get("max_workers", 0)
        if config.get("provider", {}).get("type") == "local":
            return cls(alive, [], max(max_workers + 1 - len(alive), 0))
        startable = [
            node_type["resources"]
            for node_type in config.get("available_node_types", {}).values()
            for _ in range(node_type.get("max_workers", 0))
        ]
        startable.sort(key=lambda node: -node.get("GPU", 0))
        return cls(alive, startable[:max_workers], 0)

    @property
    def resources(self) -> list[Resources]:
        """The resources of each node, alive or startable."""
        return [*self.alive.values(), *self.startable]

    @property
    def has_gpus(self) -> bool:
        return any(node.get("GPU") for node in self.resources)

    def slots(self, workers: Workers) -> int:
        """Return how many such workers fit on the live nodes, or on the startable ones if more."""
        return max(
            sum(slots_on_node(node, workers) for node in nodes)
            for nodes in (self.alive.values(), self.startable)
        )


def slots_on_node(node: Resources, workers: Workers) -> int:
    """Return how many such workers fit on one node. A fraction of a GPU cannot span two."""
    cpu_slots = int(node.get("CPU", 0) // workers.cpus)
    if not workers.gpus:
        return cpu_slots
    num_gpus = int(node.get("GPU", 0))
    if workers.gpus > 1:
        return min(cpu_slots, int(num_gpus // workers.gpus))
    return min(cpu_slots, num_gpus * int(1 / workers.gpus + 1e-9))


def requested_workers(search: SearchSettings, has_gpus: bool) -> Workers:
    """Return the worker shape that the settings ask for, with a count of 0.

    By default each process has one GPU, if there are any.
    """
    default_gpus = search.world_size if has_gpus else 0
    gpus = default_gpus if search.gpus_per_trial is None else search.gpus_per_trial
    return Workers(0, search.cpus_per_trial, gpus, search.world_size)


class WaitTimeout:
    """A timer for polling loops, which logs what they wait for and may give up at a limit."""

    def __init__(self, log: Callable[[str], None], limit_seconds: float | None = None) -> None:
        self._log = log
        self._limit_seconds = limit_seconds
        self.reset()

    def reset(self) -> None:
        self._start_time = time.monotonic()
        self._next_notice_seconds = FIRST_NOTICE_SECONDS

    def wait(self, awaited: str) -> None:
        """Record one more poll for `awaited`, without sleeping. Raises InputError at the limit."""
        heartbeat.beat()
        elapsed = time.monotonic() - self._start_time
        advice = "`ray status` on the head says why."
        if self._limit_seconds and elapsed > self._limit_seconds:
            raise InputError(
                f"Gave up waiting for {awaited} after {format_duration(elapsed)}. {advice}"
            )
        if elapsed > self._next_notice_seconds:
            self._log(f"Waiting for {awaited}, for {format_duration(elapsed)} so far. {advice}")
            self._next_notice_seconds += NOTICE_INTERVAL_SECONDS


@dataclass(eq=False)
class Capacity:
    """The workers that a cluster can run for a study, recounted as nodes come and go."""

    search: SearchSettings
    get_nodes: Callable[[], ClusterNodes]
    workers: Workers
    max_jobs: int = 0
    """The most jobs, running or pending, that Ray Tune should hold at once."""

    @classmethod
    def wait_for_node(
        cls, search: SearchSettings, get_nodes: Callable[[], ClusterNodes], timeout: WaitTimeout
    ) -> Self:
        """Return the capacity, once a node that fits a trial is up or can be started.

        Raises InputError if there is no such node, and no more machines are due to join.
        """
        while True:
            nodes = get_nodes()
            workers = requested_workers(search, nodes.has_gpus)
            if nodes.slots(workers):
                break
            if not nodes.num_awaited:
                raise _no_node_error(search, nodes, workers)
            timeout.wait(f"a machine with {workers.description} to join")
            time.sleep(1)
        workers = replace(workers, max_processes=_max_processes(search, nodes, workers))
        capacity = cls(search, get_nodes, workers)
        capacity.recount()
        return capacity

    def recount(self) -> Workers:
        """Update the worker count and `max_jobs` from the current nodes, and return the workers."""
        slots = max(self.get_nodes().slots(self.workers), 1)
        count = min(slots, self.search.workers or slots)
        # With one job always pending, Tune keeps a worker's process for it. Where slots are spare,
        # that job would run instead, and exceed `search.workers`.
        self.max_jobs = count + 1 if count == slots else count
        self.workers = replace(self.workers, count=count)
        return self.workers


def _max_processes(search: SearchSettings, nodes: ClusterNodes, workers: Workers) -> int:
    """Return the most one-GPU processes that one job may have on a node, within `search.workers`.

    A job on CPU is never scaled up, since another number of processes would round differently.
    """
    if not workers.gpus:
        return 1
    one_gpu_worker = Workers(0, workers.threads, gpus=1)
    node_limit = max(slots_on_node(node, one_gpu_worker) for node in nodes.resources)
    if not search.workers:
        return node_limit
    return min(node_limit, max(int(search.workers * workers.gpus), 1))


def _no_node_error(search: SearchSettings, nodes: ClusterNodes, workers: Workers) -> InputError:
    """Return the error for a worker that fits on no node, naming the settings to change."""
    if workers.gpus and not nodes.has_gpus:
        return InputError(
            f"search.gpus_per_trial is {workers.gpus:g}, but Ray has no GPU and can start "
            "none. Set it to 0 to train on CPU."
        )
    keys = "search.cpus_per_trial"
    if workers.processes > 1:
        keys += " or gpus_per_trial" if search.gpus_per_trial else " or processes_per_trial"
    return InputError(
        f"A trial needs {workers.description}, and Ray has no such node and can start none. "
        f"Lower {keys}."
    )
