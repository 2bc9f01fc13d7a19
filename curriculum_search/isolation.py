"""Switching off what Ray and MLflow do by default that reaches beyond the machine.

Both read these as they are imported, so `keep_to_this_machine` has to be called first.
"""

import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_CALLS_HOME = {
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
USERS_HOME = "CURRICULUM_SEARCH_USERS_HOME"


def keep_to_this_machine(*, on_cluster: bool = False) -> None:
    os.environ.update(NO_CALLS_HOME if on_cluster else NO_CALLS_HOME | LOOPBACK_ONLY)


@contextmanager
def own_home(home: Path) -> Iterator[None]:
    """Ray asks cloud metadata services where it is, unless its home has a cluster's file in it."""
    (home / BOOTSTRAP_FILE).write_text("{}")
    os.environ[USERS_HOME] = str(Path.home())
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    try:
        yield
    finally:
        restore_home()


def restore_home() -> None:
    """Workers inherit the home that Ray was started in, and need the user's, as for ~/.aws."""
    if home := os.environ.pop(USERS_HOME, None):
        os.environ["HOME"] = home
