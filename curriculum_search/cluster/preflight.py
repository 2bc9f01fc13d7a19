"""Before any training: are there workers, and do they see the same store as the driver?"""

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
"""An autoscaler looks at what is asked for every five seconds."""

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
            if connection.get_nodes().slots(workers) or _autoscaler_starts(workers, timeout):
                break
        timeout.reset()
    return Capacity(search, connection.get_nodes, timeout)


def check_store_is_shared(store: Store, capacity: Capacity, timeout: WaitTimeout) -> None:
    token = f"drafts/{uuid.uuid4().hex}"
    store.record(token, dict)
    try:
        ask = partial(_complaint, store.address, token)
        if complaint := next(filter(None, run_on_each_node(ask, capacity, timeout)), None):
            raise InputError(
                f"A worker cannot read the store at {store.address}. {complaint} "
                "The store must be s3://… or a folder that every node shares."
            )
    finally:
        store.remove(token)


def run_on_each_node(
    function: Callable[[], T], capacity: Capacity, timeout: WaitTimeout, gpus: bool = False
) -> Iterator[T]:
    """The answer of each node that could take a trial or, if none is up, of one that is started.

    With `gpus`, the function has all of its node's.
    """
    workers = capacity.workers
    places: list[dict[str, Any]] = [
        {
            "num_cpus": 0,
            "num_gpus": resources.get("GPU", 0) * gpus,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
        }
        for node, resources in capacity.get_nodes().alive.items()
        if slots_on_node(resources, workers)
    ] or [{"num_cpus": workers.cpus, "num_gpus": workers.gpus}]

    @ray.remote(max_calls=1)
    def answer() -> T:
        restore_home()
        return function()

    pending = [answer.options(**place).remote() for place in places]
    while pending:
        timeout.wait(f"an answer from a worker with {workers.description}")
        answered, pending = ray.wait(pending, timeout=1)
        try:
            yield from ray.get(answered)
        except RayTaskError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise InputError(
                f"A worker cannot run curriculum-search ({last_line}). Install it on every node."
            ) from None
        except RayError:
            continue  # the node has gone, and the study can do without it


def _complaint(address: str, token: str) -> str | None:
    try:
        problem = None if open_store(address).has(token) else "it is not there."
    except (InputError, OSError) as error:
        problem = str(error)
    return problem and f"On {socket.gethostname()}: {problem}"


def _autoscaler_starts(workers: Workers, timeout: WaitTimeout) -> bool:
    """Ask for a node with these resources, and return whether one comes up."""
    demand = ray.remote(lambda: None).options(num_cpus=workers.cpus, num_gpus=workers.gpus).remote()
    promised = time.monotonic()
    while time.monotonic() - promised < AUTOSCALER_RESPONSE_SECONDS:
        if ray.wait([demand], timeout=4)[0]:
            return True
        timeout.wait(f"the autoscaler to start a worker with {workers.description}")
        promised = time.monotonic() if _is_starting_a_node() else promised
    ray.cancel(demand)
    return False


def _is_starting_a_node() -> bool:
    if is_autoscaler_v2():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return bool(status.pending_nodes or status.pending_launches)
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return bool(report and (report["pending_nodes"] or report["pending_launches"]))
