"""The Ray that a study runs on: the cluster around it, or else one of its own."""

import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curriculum_search.cluster.allocation import Allocation
from curriculum_search.cluster.capacity import ClusterNodes
from curriculum_search.environment import (
    blocked_signals,
    bootstrap_config,
    check_ray_address,
    deferred_interrupts,
    on_cluster,
    restrict_network,
    temporary_home,
)
from curriculum_search.space.settings import SearchSettings
from trainers.environment import usable_cores
from trainers.errors import InputError

RAY_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # its banner ignores verbose=0
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the autoscaler starts nodes for pending jobs only
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_SCHEDULER_EVENTS": "0",  # they would go to standard output, before the JSON
    # Or Ray takes SIGTERM for a crash, and leaves it with no handler once it has shut down.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@dataclass(frozen=True)
class Connection:
    name: str
    has_other_machines: bool
    may_autoscale: bool = False
    """Whether it may have nodes to start that `look` does not know of."""

    def get_nodes(self) -> ClusterNodes:
        import ray

        return ClusterNodes.of(ray.nodes(), bootstrap_config())


@contextmanager
def connected(search: SearchSettings) -> Iterator[Connection]:
    check_ray_address()
    joining = on_cluster()
    allocation = None if joining else Allocation.from_environment()
    has_other_machines = joining or bool(allocation and allocation.num_other_nodes)
    restrict_network(on_cluster=has_other_machines)
    os.environ.update(RAY_SETTINGS)
    if not joining:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with ExitStack() as stack:
        with deferred_interrupts():
            import ray

            # Under /tmp, because the paths of Ray's sockets must be short.
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True)
            )
            stack.callback(ray.shutdown)
            # Ray puts the current folder on its workers' path, where a `trainers/` would hide ours.
            with chdir(scratch):
                try:
                    _join() if joining else _start(search, allocation, scratch)
                except SystemExit:  # from Ray's own handler of SIGTERM, which lasts until here
                    raise KeyboardInterrupt from None
        if allocation:
            stack.enter_context(allocation.joined(scratch, search.cpus_per_trial))
            yield Connection(allocation.name, has_other_machines)
        elif joining:
            yield Connection("the Ray cluster", True, may_autoscale=not bootstrap_config())
        else:
            yield Connection("a local Ray", False)


def _join() -> None:
    import ray

    try:
        ray.init("auto", **QUIET)
    except ConnectionError:
        raise InputError(
            "The Ray cluster does not answer. Start it with `ray up`, or set "
            "RAY_ADDRESS=local to run on this machine alone."
        ) from None


def _start(search: SearchSettings, allocation: Allocation | None, scratch: str) -> None:
    import ray

    options = allocation.head_options if allocation else {"num_cpus": _local_cpus(search)}
    # Slurm, systemd and `timeout` send SIGTERM to every process, and a clean stop needs Ray.
    with temporary_home(Path(scratch)), blocked_signals(signal.SIGTERM):
        ray.init("local", include_dashboard=False, _temp_dir=scratch, **options, **QUIET)


def _local_cpus(search: SearchSettings) -> int | None:
    """None leaves it to Ray, which knows of a container's quota but not of pinned cores."""
    if search.workers:
        return search.workers * search.world_size * search.cpus_per_trial
    return usable_cores() if usable_cores() != os.cpu_count() else None
