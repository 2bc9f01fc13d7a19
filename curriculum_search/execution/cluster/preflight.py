"""Before any training: do the workers see the same store as the driver?"""

import socket
import uuid
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from curriculum_search.execution.cluster.capacity import Capacity, WaitTimeout, slots_on
from trainers.errors import InputError
from trainers.store import Store, open_store


def check_workers(store: Store, capacity: Capacity, timeout: WaitTimeout) -> None:
    """Ask each node that could take a trial or, if none is up, one that is started for this."""
    workers, token = capacity.workers, f"drafts/{uuid.uuid4().hex}"
    places: list[dict[str, Any]] = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
        for node, resources in capacity.look().alive.items()
        if slots_on(resources, workers)
    ] or [{"num_cpus": workers.cpus, "num_gpus": workers.gpus}]
    store.record(token, dict)
    try:
        look = ray.remote(_complaint)
        pending = [look.options(**place).remote(store.address, token) for place in places]
        while pending:
            timeout.wait(f"a worker with {workers.needs}")
            answered, pending = ray.wait(pending, timeout=1)
            for answer in answered:
                _check_answer(answer, store)
    finally:
        store.remove(token)


def _check_answer(answer: Any, store: Store) -> None:
    try:
        complaint = ray.get(answer)
    except RayTaskError as error:
        last_line = str(error).strip().splitlines()[-1]
        raise InputError(
            f"A worker cannot run curriculum-search ({last_line}). Install it on every node."
        ) from None
    except RayError:
        return  # the node has gone, and the study can do without it
    if complaint:
        raise InputError(
            f"A worker cannot read the store at {store.address}. {complaint} "
            "The store must be s3://… or a folder that every node shares."
        )


def _complaint(address: str, token: str) -> str | None:
    try:
        problem = None if open_store(address).has(token) else "it is not there."
    except (InputError, OSError) as error:
        problem = str(error)
    return problem and f"On {socket.gethostname()}: {problem}"
