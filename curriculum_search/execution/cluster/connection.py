"""The Ray that a study runs on: the cluster around it, or else one of its own on loopback."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from curriculum_search.execution.cluster.capacity import Fleet
from curriculum_search.isolation import keep_to_this_machine
from curriculum_search.launched import BOOTSTRAP_FILE, launched_config, on_cluster
from curriculum_search.signals import deferring_interrupts
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError

RAY_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # its banner ignores verbose=0
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the autoscaler starts nodes for pending jobs only
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # Or Ray takes SIGTERM for a crash, and leaves it with no handler once it has shut down.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connected(search: SearchSettings) -> Iterator[Callable[[], Fleet]]:
    """Gives a way to look at the nodes."""
    joining = on_cluster()
    keep_to_this_machine(on_cluster=joining)
    os.environ.update(RAY_SETTINGS)
    if not joining:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with ExitStack() as stack:
        with deferring_interrupts():
            import ray

            # Under /tmp, because the paths of Ray's sockets must be short.
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True)
            )
            stack.callback(ray.shutdown)
            # Ray puts the current folder on its workers' path, where a `trainers/` would hide ours.
            with chdir(scratch):
                try:
                    _join() if joining else _start(search, scratch)
                except SystemExit:  # from Ray's own handler of SIGTERM, which lasts until here
                    raise KeyboardInterrupt from None
        yield lambda: Fleet.of(ray.nodes(), launched_config())


def _join() -> None:
    import ray

    try:
        ray.init("auto", **QUIET)
    except ConnectionError:
        raise InputError(
            "The Ray cluster does not answer. Start it with `ray up`, or set "
            "RAY_ADDRESS=local to run on this machine alone."
        ) from None


def _start(search: SearchSettings, scratch: str) -> None:
    import ray

    cpus = search.workers and search.workers * search.cpus_per_trial
    with _own_home(Path(scratch)):
        ray.init("local", num_cpus=cpus, include_dashboard=False, _temp_dir=scratch, **QUIET)


@contextmanager
def _own_home(home: Path) -> Iterator[None]:
    """Ray asks cloud metadata services where it is, unless its home has a cluster's file in it."""
    (home / BOOTSTRAP_FILE).write_text("{}")
    users = str(Path.home())
    os.environ.setdefault("XDG_CACHE_HOME", f"{users}/.cache")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    try:
        yield
    finally:
        os.environ["HOME"] = users
