"""Checks before any training: that Ray has workers, and that they share the driver's store."""

import json
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.exceptions import RayError, RayTaskError
from ray.experimental.internal_kv import _internal_kv_get
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from curriculum_search.cluster.capacity import (
    Capacity,
    WaitTimeout,
    Workers,
    requested_workers,
    slots_on_node,
)
from curriculum_search.cluster.connection import Connection
from curriculum_search.environment import restore_home
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError
from trainers.store import Store, open_store

AUTOSCALER_RESPONSE_SECONDS = 20
"""How long an autoscaler has to react to a resource demand. It polls every five seconds."""

T = TypeVar("T")


def wait_for_capacity(
    search: SearchSettings, connection: Connection, timeout: WaitTimeout
) -> Capacity:
    """Count the workers, once the autoscaler has had the chance to start one.

    A cluster that `ray up` did not make, such as KubeRay's, does not say which nodes it can start.
    So it is first asked for a worker with GPUs, and then for one without.
    """
    if connection.may_autoscale:
        for workers in dict.fromkeys(
            requested_workers(search, has_gpus) for has_gpus in (True, False)
        ):
            if connection.get_nodes().slots(workers) or _request_node(workers, timeout):
                break
        timeout.reset()
    return Capacity.wait_for_node(search, connection.get_nodes, timeout)


def check_store_is_shared(store: Store, capacity: Capacity, timeout: WaitTimeout) -> None:
    """Raise InputError unless every worker node can see a record that is written here."""
    probe_key = f"drafts/{uuid.uuid4().hex}"
    store.record(probe_key, dict)
    try:
        probe = partial(_probe_store, store.address, probe_key)
        for problem in run_on_each_node(probe, capacity, timeout):
            if problem:
                raise InputError(
                    f"A worker cannot read the store at {store.address}. {problem} "
                    "The store must be s3://… or a folder that every node shares."
                )
    finally:
        store.remove(probe_key)


def run_on_each_node(
    function: Callable[[], T], capacity: Capacity, timeout: WaitTimeout, gpus: bool = False
) -> Iterator[T]:
    """Run `function` on each node that could take a trial, and yield the results as they come.

    If no such node is up, it runs once, on a node that the autoscaler starts. With `gpus`, the
    function has all the GPUs of its node.
    """
    workers = capacity.workers
    placements: list[dict[str, Any]] = [
        {
            "num_cpus": 0,
            "num_gpus": resources.get("GPU", 0) if gpus else 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False),
        }
        for node_id, resources in capacity.get_nodes().alive.items()
        if slots_on_node(resources, workers)
    ]
    if not placements:
        placements = [{"num_cpus": workers.cpus, "num_gpus": workers.gpus}]

    @ray.remote(max_calls=1)
    def task() -> T:
        restore_home()
        return function()

    pending = [task.options(**placement).remote() for placement in placements]
    while pending:
        timeout.wait(f"an answer from a worker with {workers.description}")
        ready, pending = ray.wait(pending, timeout=1)
        try:
            yield from ray.get(ready)
        except RayTaskError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise InputError(
                f"A worker cannot run curriculum-search ({last_line}). Install it on every node."
            ) from None
        except RayError:
            continue  # the node has gone, and the study can do without it


def _probe_store(address: str, key: str) -> str | None:
    """Return why the current node cannot see `key` in the store, or None if it can."""
    try:
        problem = None if open_store(address).has(key) else "it is not there."
    except (InputError, OSError) as error:
        problem = str(error)
    return f"On {socket.gethostname()}: {problem}" if problem else None


def _request_node(workers: Workers, timeout: WaitTimeout) -> bool:
    """Submit an empty task that needs one such worker, and return whether a node comes up."""
    demand = ray.remote(lambda: None).options(num_cpus=workers.cpus, num_gpus=workers.gpus).remote()
    last_response_time = time.monotonic()
    while time.monotonic() - last_response_time < AUTOSCALER_RESPONSE_SECONDS:
        if ray.wait([demand], timeout=4)[0]:
            return True
        timeout.wait(f"the autoscaler to start a worker with {workers.description}")
        if _is_starting_a_node():
            last_response_time = time.monotonic()
    ray.cancel(demand)
    return False


def _is_starting_a_node() -> bool:
    """Return whether Ray's autoscaler, of either version, has a node or a launch pending."""
    if is_autoscaler_v2():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return bool(status.pending_nodes or status.pending_launches)
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return bool(report and (report["pending_nodes"] or report["pending_launches"]))
