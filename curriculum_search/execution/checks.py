"""The checks of the `doctor` command: the training machines, Ray, the store and MLflow.

Each `_check_*` function raises if its check fails, and otherwise returns a line for the report.
"""

import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from curriculum_search.cluster.capacity import NODE_START_SECONDS, WaitTimeout
from curriculum_search.cluster.connection import connected
from curriculum_search.environment import cluster_setting, on_cluster, restrict_network
from curriculum_search.space.settings import SearchSettings
from curriculum_search.tracking.backend import prepare_database, shared_tracking_uri
from curriculum_search.tracking.sync import import_mlflow
from trainers.checks import CheckResult, require, run_check
from trainers.store import open_store


def all_checks(store: str | None, on_status: Callable[[str], None]) -> Iterator[CheckResult]:
    """Run the checks in turn and yield their results. `on_status` is told of long waits."""
    restrict_network(on_cluster=on_cluster())
    store = store or cluster_setting("store")
    if not on_cluster():
        from trainers.checks.machine import machine_checks

        yield from machine_checks()
    node_results: list[CheckResult] = []
    yield run_check(
        "ray",
        partial(_check_ray, store, node_results, WaitTimeout(on_status, NODE_START_SECONDS)),
        "A study cannot run until that is mended; `train` needs no Ray.",
    )
    yield from node_results
    yield run_check(
        "store",
        partial(_check_store, store),
        "Give --store a folder that you can write, with working locks, or s3://BUCKET/PREFIX.",
    )
    yield run_check(
        "mlflow",
        _check_mlflow,
        "Studies go on without it. Start the server, or unset MLFLOW_TRACKING_URI for a database "
        "in each study's folder.",
    )


def _check_ray(store: str | None, node_results: list[CheckResult], timeout: WaitTimeout) -> str:
    """Check that Ray's workers start, can import this package, and share the store.

    On a cluster, the results of each worker node's machine checks are appended to `node_results`.
    """
    search = SearchSettings()
    with connected(search) as connection:
        from curriculum_search.cluster import preflight

        capacity = preflight.wait_for_capacity(search, connection, timeout)
        replies = list(preflight.run_on_each_node(_import_worker_code, capacity, timeout))
        require(bool(replies), "no worker answers")
        if on_cluster():
            for checks in preflight.run_on_each_node(_node_checks, capacity, timeout, gpus=True):
                node_results += checks
        if store and connection.has_other_machines:
            preflight.check_store_is_shared(open_store(store), capacity, timeout)
    workers = capacity.workers
    return f"{connection.name} runs {workers.count} at a time, with {workers.description} each"


def _import_worker_code() -> None:
    import curriculum_search.execution.jobs  # noqa: F401


def _node_checks() -> list[CheckResult]:
    """Run the machine checks on this node, and add its host name to each result."""
    from trainers.checks.machine import machine_checks

    host = socket.gethostname()
    return [replace(check, name=f"{check.name} on {host}") for check in machine_checks()]


def _check_store(address: str | None) -> str:
    """Check that a store supports reads, write-once publishing and exclusive locks.

    Without an address, a temporary store in the working directory is checked, since `run` would
    create its store on that disk.
    """
    with ExitStack() as stack:
        location = address or stack.enter_context(tempfile.TemporaryDirectory(dir=Path.cwd()))
        store = open_store(location)
        key = f"drafts/{uuid.uuid4().hex}"
        lease, other_lease = (stack.enter_context(store.lease()) for _ in range(2))
        stack.callback(store.remove, key)
        require(store.record(key, lambda: key) == key, "what is written is not read back")
        require(not store.publish(key, lambda _: None), "a second writer replaces the first")
        require(lease.claim(key) and not other_lease.claim(key), "two processes can hold one lock")
    return f"writing, reading and locking work in {address or Path.cwd()}"


def _check_mlflow() -> str:
    """Check that the shared MLflow server responds, or else that a local database takes a run."""
    import_mlflow()
    from mlflow import MlflowClient

    uri = shared_tracking_uri()
    if uri:
        MlflowClient(uri).search_experiments(max_results=1)
        return "the server answers"
    with tempfile.TemporaryDirectory() as temp_dir:
        client = MlflowClient(prepare_database(Path(temp_dir)))
        client.log_metric(client.create_run("0").info.run_id, "loss", 1)
    return "a run is logged to a database of its own"
