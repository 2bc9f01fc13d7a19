"""The Ray that a study runs on: the cluster around it, or else one of its own on loopback."""

import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from curriculum_search.isolation import keep_to_this_machine
from curriculum_search.search.driver import Workers
from curriculum_search.search.settings import SearchSettings
from trainers.errors import InputError

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
RAY_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # its banner ignores verbose=0
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a trial that asks for no GPU sees none
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def on_cluster() -> bool:
    """Whether this is a Ray job, or the head node that `ray up` made."""
    bootstrap = Path.home() / BOOTSTRAP_FILE
    launched = bootstrap.is_file() and b"cluster_name" in bootstrap.read_bytes()
    return launched or os.environ.get("RAY_ADDRESS", "local") != "local"


@contextmanager
def connected(search: SearchSettings) -> Iterator[Workers]:
    joining = on_cluster()
    keep_to_this_machine(on_cluster=joining)
    os.environ.update(RAY_SETTINGS)
    if not joining:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    with ExitStack() as stack:
        # Under /tmp, because the paths of Ray's sockets must be short.
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True)
        )
        stack.callback(ray.shutdown)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        # Ray puts the current folder on its workers' path, where a `trainers/` would shadow ours.
        with chdir(scratch):
            if joining:
                ray.init("auto", **quiet)
            else:
                with _own_home(Path(scratch)):
                    cpus = search.workers and search.workers * search.cpus_per_trial
                    ray.init(
                        "local", num_cpus=cpus, include_dashboard=False, _temp_dir=scratch, **quiet
                    )
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own
        yield _workers(search, ray.cluster_resources())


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


def _workers(search: SearchSettings, resources: dict[str, float]) -> Workers:
    cpus, gpus = resources.get("CPU", 0), resources.get("GPU", 0)
    gpus_each = min(gpus, 1) if search.gpus_per_trial is None else search.gpus_per_trial
    if gpus_each and not gpus:
        raise InputError(
            f"search.gpus_per_trial is {gpus_each}, but Ray found no GPU. "
            "Set it to 0 to train on CPU."
        )
    if search.cpus_per_trial > cpus:
        raise InputError(
            f"search.cpus_per_trial is {search.cpus_per_trial}, but Ray found {cpus:g} CPUs. "
            "Lower it."
        )
    count = int(cpus // search.cpus_per_trial)
    if gpus_each:
        count = min(count, int(gpus) * int(1 / gpus_each + 1e-9))
    return Workers(count, search.cpus_per_trial, gpus_each)
