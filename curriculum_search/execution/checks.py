"""`doctor`'s checks: the machines that would train, Ray, the store and MLflow."""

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


def all_checks(store: str | None, note: Callable[[str], None]) -> Iterator[CheckResult]:
    restrict_network(on_cluster=on_cluster())
    store = store or cluster_setting("store")
    if not on_cluster():
        from trainers.checks.machine import machine_checks

        yield from machine_checks()
    of_nodes: list[CheckResult] = []
    yield run_check(
        "ray",
        partial(_ray_runs, store, of_nodes, WaitTimeout(note, NODE_START_SECONDS)),
        "A study cannot run until that is mended; `train` needs no Ray.",
    )
    yield from of_nodes
    yield run_check(
        "store",
        partial(_store_works, store),
        "Give --store a folder that you can write, with working locks, or s3://BUCKET/PREFIX.",
    )
    yield run_check(
        "mlflow",
        _mlflow_answers,
        "Studies go on without it. Start the server, or unset MLFLOW_TRACKING_URI for a database "
        "in each study's folder.",
    )


def _ray_runs(store: str | None, of_nodes: list[CheckResult], timeout: WaitTimeout) -> str:
    """On a cluster, it adds each worker node's own checks to `of_nodes`."""
    with connected(search := SearchSettings()) as connection:
        from curriculum_search.cluster import preflight

        capacity = preflight.wait_for_capacity(search, connection, timeout)
        nodes = len([*preflight.run_on_each_node(_imports_us, capacity, timeout)])
        require(nodes > 0, "no worker answers")
        if on_cluster():
            for checks in preflight.run_on_each_node(_node_checks, capacity, timeout, gpus=True):
                of_nodes += checks
        if store and connection.has_other_machines:
            preflight.check_store_is_shared(open_store(store), capacity, timeout)
    workers = capacity.workers
    return f"{connection.name} runs {workers.count} at a time, with {workers.description} each"


def _imports_us() -> None:
    import curriculum_search.execution.jobs  # noqa: F401


def _node_checks() -> list[CheckResult]:
    from trainers.checks.machine import machine_checks

    host = socket.gethostname()
    return [replace(check, name=f"{check.name} on {host}") for check in machine_checks()]


def _store_works(address: str | None) -> str:
    """With no address, on the disk where `run` would make one."""
    with ExitStack() as stack:
        place = address or stack.enter_context(tempfile.TemporaryDirectory(dir=Path.cwd()))
        store, key = open_store(place), f"drafts/{uuid.uuid4().hex}"
        first, second = (stack.enter_context(store.lease()) for _ in range(2))
        stack.callback(store.remove, key)
        require(store.record(key, lambda: key) == key, "what is written is not read back")
        require(not store.publish(key, lambda _: None), "a second writer replaces the first")
        require(first.claim(key) and not second.claim(key), "two processes can hold one lock")
    return f"writing, reading and locking work in {address or Path.cwd()}"


def _mlflow_answers() -> str:
    import_mlflow()
    from mlflow import MlflowClient

    if uri := shared_tracking_uri():
        MlflowClient(uri).search_experiments(max_results=1)
        return "the server answers"
    with tempfile.TemporaryDirectory() as scratch:
        client = MlflowClient(prepare_database(Path(scratch)))
        client.log_metric(client.create_run("0").info.run_id, "loss", 1)
    return "a run is logged to a database of its own"
