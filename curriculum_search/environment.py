"""The environment of the current process: network isolation, its cluster, and signal handlers.

Ray and MLflow read their settings on import, so `keep_to_this_machine` must be called first.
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
USER_HOME_VARIABLE = "CURRICULUM_SEARCH_USERS_HOME"


def restrict_network(*, on_cluster: bool = False) -> None:
    os.environ.update(TELEMETRY_OFF if on_cluster else TELEMETRY_OFF | LOOPBACK_ONLY)


@contextmanager
def temporary_home(home: Path) -> Iterator[None]:
    """Ray asks cloud metadata services where it is, unless its home has a cluster's file in it."""
    (home / BOOTSTRAP_FILE).write_text("{}")
    os.environ[USER_HOME_VARIABLE] = str(Path.home())
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    try:
        yield
    finally:
        restore_home()


def restore_home() -> None:
    """Workers inherit the home that Ray was started in, and need the user's, as for ~/.aws."""
    if home := os.environ.pop(USER_HOME_VARIABLE, None):
        os.environ["HOME"] = home


NODE_FOLDER = "curriculum-search"
"""The folder in each node's home with the code, its environment, and on the head, the studies."""


@cache
def bootstrap_config() -> dict[str, Any]:
    """Empty anywhere but on a head, and with RAY_ADDRESS=local."""
    path = Path.home() / BOOTSTRAP_FILE
    if os.environ.get("RAY_ADDRESS") == "local" or not path.is_file():
        return {}
    return dict(YAML(typ="safe", pure=True).load(path) or {})


def cluster_setting(name: str) -> Any:
    """A value of the cluster file's `metadata`, which Ray passes on unread."""
    return bootstrap_config().get("metadata", {}).get(name)


def on_cluster() -> bool:
    """Whether this is a Ray job, or a head node."""
    return bool(bootstrap_config()) or os.environ.get("RAY_ADDRESS", "local") != "local"


def check_ray_address() -> None:
    if "://" in (address := os.environ.get("RAY_ADDRESS", "")):
        raise InputError(
            f"RAY_ADDRESS is {address}, which is for submitting jobs from outside a cluster. A "
            "study runs on one of its nodes: give this command to `ray job submit --`, or use "
            "--cluster. To run on this machine alone, set RAY_ADDRESS=local."
        )


@contextmanager
def signal_handlers(handlers: Mapping[signal.Signals, Callable[..., object]]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """For a block that must not be left half done. Ctrl-C or SIGTERM takes effect after it."""
    received = []
    stops = signal.SIGINT, signal.SIGTERM
    with signal_handlers(dict.fromkeys(stops, lambda number, _: received.append(number))):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def blocked_signals(*numbers: signal.Signals) -> Iterator[None]:
    """Processes that are started in the block never hear these. This one does, after it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
