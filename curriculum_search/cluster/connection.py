"""Connecting to Ray: joining this node's cluster, or else starting a new one."""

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

RAY_ENVIRONMENT = {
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
QUIET_INIT_OPTIONS: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@dataclass(frozen=True)
class Connection:
    """The Ray that the current process is connected to."""

    name: str
    """A phrase for messages, such as "a local Ray"."""
    has_other_machines: bool
    may_autoscale: bool = False
    """Whether an autoscaler may start nodes that `get_nodes` does not list."""

    def get_nodes(self) -> ClusterNodes:
        import ray

        return ClusterNodes.from_ray(ray.nodes(), bootstrap_config())


@contextmanager
def connected(search: SearchSettings) -> Iterator[Connection]:
    """Connect to Ray for the block, and shut the connection down after it.

    On a cluster's node this joins that cluster. Otherwise it starts a private Ray, on the nodes of
    the Slurm allocation if there is one, and else on this machine.
    """
    check_ray_address()
    joins_cluster = on_cluster()
    allocation = None if joins_cluster else Allocation.from_environment()
    has_other_machines = joins_cluster or bool(allocation and allocation.num_other_nodes)
    restrict_network(on_cluster=has_other_machines)
    os.environ.update(RAY_ENVIRONMENT)
    if not joins_cluster:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with ExitStack() as stack:
        with deferred_interrupts():
            import ray

            # Under /tmp, because the paths of Ray's sockets must be short.
            temp_dir = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True)
            )
            stack.callback(ray.shutdown)
            # Ray puts the current folder on its workers' path, where a `trainers/` would hide ours.
            with chdir(temp_dir):
                try:
                    if joins_cluster:
                        _join_cluster()
                    else:
                        _start_ray(search, allocation, temp_dir)
                except SystemExit:  # from Ray's own handler of SIGTERM, which lasts until here
                    raise KeyboardInterrupt from None
        if allocation:
            stack.enter_context(allocation.worker_nodes(temp_dir, search.cpus_per_trial))
            yield Connection(allocation.name, has_other_machines)
        elif joins_cluster:
            yield Connection(
                "the Ray cluster", has_other_machines, may_autoscale=not bootstrap_config()
            )
        else:
            yield Connection("a local Ray", has_other_machines)


def _join_cluster() -> None:
    import ray

    try:
        ray.init("auto", **QUIET_INIT_OPTIONS)
    except ConnectionError:
        raise InputError(
            "The Ray cluster does not answer. Start it with `ray up`, or set "
            "RAY_ADDRESS=local to run on this machine alone."
        ) from None


def _start_ray(search: SearchSettings, allocation: Allocation | None, temp_dir: str) -> None:
    """Start a Ray head on this machine, with its files and its home folder in `temp_dir`."""
    import ray

    options = allocation.head_options if allocation else {"num_cpus": _local_cpus(search)}
    # Slurm, systemd and `timeout` send SIGTERM to every process, and a clean stop needs Ray.
    with temporary_home(Path(temp_dir)), blocked_signals(signal.SIGTERM):
        ray.init(
            "local", include_dashboard=False, _temp_dir=temp_dir, **options, **QUIET_INIT_OPTIONS
        )


def _local_cpus(search: SearchSettings) -> int | None:
    """Return `num_cpus` for a local Ray, or None to let Ray count them.

    Ray knows of a container's quota, but not of pinned cores.
    """
    if search.workers:
        return search.workers * search.world_size * search.cpus_per_trial
    return usable_cores() if usable_cores() != os.cpu_count() else None
