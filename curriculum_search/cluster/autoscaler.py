"""A cluster that `ray up` did not make, such as KubeRay's, does not say which nodes it can start.

So before its workers are counted, it is asked for one.
"""

import json
import time
from collections.abc import Callable

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import _internal_kv_get

from curriculum_search.cluster.capacity import Fleet, WaitTimeout, wanted
from curriculum_search.cluster.workers import Workers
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
    if is_autoscaler_v2():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return bool(status.pending_nodes or status.pending_launches)
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return bool(report and (report["pending_nodes"] or report["pending_launches"]))
