"""The environment of the current process: network isolation, its cluster, and signal handlers.

Ray and MLflow read their settings on import, so `restrict_network` must be called first.
"""

import os
import signal
import site
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from trainers.errors import InputError

TELEMETRY_OFF = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even with statistics off, a cluster reports that they are.
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
# Without this, Ray finds its address by connecting to a public DNS server, and listens there.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""The copy of the cluster file that `ray up` leaves in the head's home folder."""
USER_HOME_VARIABLE = "CURRICULUM_SEARCH_USERS_HOME"
"""The environment variable that holds the user's home folder while HOME is a temporary one."""


def restrict_network(*, on_cluster: bool = False) -> None:
    """Turn off Ray's and MLflow's telemetry, and unless `on_cluster`, keep Ray on loopback."""
    os.environ.update(TELEMETRY_OFF if on_cluster else TELEMETRY_OFF | LOOPBACK_ONLY)


@contextmanager
def temporary_home(home: Path) -> Iterator[None]:
    """Set HOME to `home` for the block, with an empty cluster file in it.

    Ray asks cloud metadata services where it is running, unless its home has a cluster file.
    """
    (home / BOOTSTRAP_FILE).write_text("{}")
    os.environ[USER_HOME_VARIABLE] = str(Path.home())
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    try:
        yield
    finally:
        restore_home()


def restore_home() -> None:
    """Undo `temporary_home`. Ray's workers inherit it, but need the user's home, as for ~/.aws."""
    home = os.environ.pop(USER_HOME_VARIABLE, None)
    if home:
        os.environ["HOME"] = home


NODE_FOLDER = "curriculum-search"
"""The folder in each node's home with the code, its environment, and on the head, the studies."""


@cache
def bootstrap_config() -> dict[str, Any]:
    """Return the cluster file that `ray up` left on this head node.

    It is empty on any other machine, and with RAY_ADDRESS=local.
    """
    path = Path.home() / BOOTSTRAP_FILE
    if os.environ.get("RAY_ADDRESS") == "local" or not path.is_file():
        return {}
    return dict(YAML(typ="safe", pure=True).load(path) or {})


def cluster_setting(name: str) -> Any:
    """Return a value of the cluster file's `metadata`, which Ray passes on unread."""
    return bootstrap_config().get("metadata", {}).get(name)


def on_cluster() -> bool:
    """Return whether the current process is in a Ray job, or on a head node."""
    return bool(bootstrap_config()) or os.environ.get("RAY_ADDRESS", "local") != "local"


def check_ray_address() -> None:
    """Raise InputError if RAY_ADDRESS is a URL, as for Ray Client or the Jobs API."""
    address = os.environ.get("RAY_ADDRESS", "")
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, which is for submitting jobs from outside a cluster. A "
            "study runs on one of its nodes: give this command to `ray job submit --`, or use "
            "--cluster. To run on this machine alone, set RAY_ADDRESS=local."
        )


@contextmanager
def signal_handlers(handlers: Mapping[signal.Signals, Callable[..., object]]) -> Iterator[None]:
    """Install signal handlers for the block, and restore the previous ones after it."""
    previous = {signum: signal.signal(signum, handler) for signum, handler in handlers.items()}
    try:
        yield
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the end of a block that must not be left half done."""
    received = []
    stop_signals = signal.SIGINT, signal.SIGTERM
    with signal_handlers(dict.fromkeys(stop_signals, lambda signum, _: received.append(signum))):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def blocked_signals(*signums: signal.Signals) -> Iterator[None]:
    """Block signals for the block, and for good in any process that is started inside it.

    The current process receives any pending one after the block.
    """
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, signums)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
