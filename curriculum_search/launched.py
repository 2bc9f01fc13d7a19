"""Whether this is a cluster's node, and on a head from `ray up`, its copy of the cluster file."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from curriculum_search.isolation import BOOTSTRAP_FILE
from trainers.errors import InputError

NODE_FOLDER = "curriculum-search"
"""The folder in each node's home with the code, its environment, and on the head, the studies."""


@cache
def launched_config() -> dict[str, Any]:
    """Empty anywhere but on a head, and with RAY_ADDRESS=local."""
    path = Path.home() / BOOTSTRAP_FILE
    if os.environ.get("RAY_ADDRESS") == "local" or not path.is_file():
        return {}
    return dict(YAML(typ="safe", pure=True).load(path) or {})


def cluster_setting(name: str) -> Any:
    """A value of the cluster file's `metadata`, which Ray passes on unread."""
    return launched_config().get("metadata", {}).get(name)


def on_cluster() -> bool:
    """Whether this is a Ray job, or a head node."""
    return bool(launched_config()) or os.environ.get("RAY_ADDRESS", "local") != "local"


def check_address() -> None:
    if "://" in (address := os.environ.get("RAY_ADDRESS", "")):
        raise InputError(
            f"RAY_ADDRESS is {address}, which is for submitting jobs from outside a cluster. A "
            "study runs on one of its nodes: give this command to `ray job submit --`, or use "
            "--cluster. To run on this machine alone, set RAY_ADDRESS=local."
        )
