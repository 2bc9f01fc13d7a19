"""A cluster that `ray up` did not make, such as KubeRay's, does not say which nodes it can start.

So before its workers are counted, it is asked for one.
"""

import subprocess
import sys
import time
from collections.abc import Callable

import ray

from curriculum_search.execution.cluster.capacity import Fleet, WaitTimeout, wanted
from curriculum_search.execution.jobs import Workers
from curriculum_search.space.settings import SearchSettings

ANSWER_SECONDS = 20
"""An autoscaler looks at what is asked for every five seconds."""


def summon_worker(search: SearchSettings, look: Callable[[], Fleet], timeout: WaitTimeout) -> None:
    """Returns once a node that fits a trial is up, with GPUs if possible, or none is coming."""
    for workers in dict.fromkeys(wanted(search, has_gpus) for has_gpus in (True, False)):
        if look().slots(workers) or _comes(workers, timeout):
            break
    timeout.reset()


def _comes(workers: Workers, timeout: WaitTimeout) -> bool:
    demand = ray.remote(lambda: None).options(num_cpus=workers.cpus, num_gpus=workers.gpus).remote()
    promised = time.monotonic()
    while time.monotonic() - promised < ANSWER_SECONDS:
        if ray.wait([demand], timeout=4)[0]:
            return True
        timeout.wait(f"the autoscaler to start a worker with {workers.needs}")
        promised = time.monotonic() if _is_starting_a_node() else promised
    ray.cancel(demand)
    return False


def _is_starting_a_node() -> bool:
    """`ray status` is all that Ray's two autoscalers have in common."""
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-m", "ray.scripts.scripts", "status", f"--address={address}"]
    status = subprocess.run(command, capture_output=True, text=True).stdout
    return "Pending:" in status and "(no pending nodes)" not in status
