"""The internal commands that `--cluster` and the cluster files run on a cluster's head node."""

import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import typer

from curriculum_search.cli import main
from curriculum_search.cli.console import print_stderr, resumable
from curriculum_search.cli.progress import TerminalReporter, training_progress
from curriculum_search.cli.remote import WorkKind
from curriculum_search.cluster.jobs import JobClient
from curriculum_search.environment import cluster_setting, restrict_network
from curriculum_search.execution.stalls import watchdog
from curriculum_search.runner import run_study
from curriculum_search.runner.request import INBOX, REQUEST_VERSION, StudyRequest
from curriculum_search.runner.resolver import build_artefacts, copy_from_inbox
from curriculum_search.study.study import Study
from curriculum_search.tracking.backend import (
    is_healthy,
    mlflow_server,
    prepare_database,
    ui_fragment,
)
from curriculum_search.tracking.sync import sync_mlflow
from curriculum_search.train import TrainingRun
from curriculum_search.train.request import TrainRequest
from trainers.data.dataset import Dataset
from trainers.errors import InputError
from trainers.progress import ignore_progress
from trainers.store import open_store

MLFLOW_START_SECONDS = 120

app = typer.Typer(pretty_exceptions_enable=False)


@app.command()
def request_version() -> None:
    """Print the version of the requests that this head understands."""
    print(REQUEST_VERSION)


@app.command()
def follow(kind: WorkKind) -> None:
    """Start the work that standard input asks for, unless it is running, and follow it."""
    request_type = StudyRequest if kind == "study" else TrainRequest
    request = request_type.from_json(sys.stdin.readline())
    jobs = JobClient.connect()
    _exit_on_disconnect()
    start_mlflow()
    out = str(request.folder.resolve())
    running = {job_id: tags for job_id, tags in jobs.running("out").items() if tags["out"] == out}
    if any(tags["request"] != request.fingerprint for tags in running.values()):
        raise InputError(
            f"The {kind} in {request.folder} is already running, with other settings. "
            "End it with `stop`, or choose another --out."
        )
    if running:
        job_id = next(iter(running))
        print_stderr(f"The {kind} is already running. Its output so far:")
    else:
        path = Path(INBOX, f"{request.fingerprint}.json")
        path.write_text(request.to_json(), encoding="utf-8")
        job_id = jobs.submit([kind, str(path)], {"out": out, "request": request.fingerprint})
    raise typer.Exit(jobs.follow(job_id))


@app.command()
def study(path: Path) -> None:
    """Run the study of a request in the inbox. `follow` submits this as a Ray job."""
    request = StudyRequest.from_json(path.read_text(encoding="utf-8"))
    with resumable(request.resume_command), TerminalReporter() as reporter:
        findings = run_study(request, reporter)
    if not findings.best:
        raise typer.Exit(1)


@app.command()
def training(path: Path) -> None:
    """Train a request in the inbox, into the outbox. `follow` submits this as a Ray job."""
    request = TrainRequest.from_json(path.read_text(encoding="utf-8"))
    with resumable(request.resume_command):
        space = request.space()
        store = open_store(request.store)
        copiers = {key: partial(copy_from_inbox, key) for key in request.sent_keys}
        with store.lease():
            build_artefacts(store, copiers, ignore_progress)
        dataset = Dataset(store, request.dataset_key)
        run = TrainingRun(space, dataset, request.folder_on_head, request.store, request.mlflow)
        with watchdog(60 * space.search.stall_minutes, request.resume_command):
            run.run(training_progress, on_ray=True)


@app.command()
def start_mlflow() -> None:
    """Start MLflow's server as a Ray job, so that it ends with the cluster."""
    jobs = JobClient.connect()
    if not jobs.running("mlflow"):
        jobs.submit(["mlflow"], {"mlflow": "server"})
    deadline = time.monotonic() + MLFLOW_START_SECONDS
    while time.monotonic() < deadline and jobs.running("mlflow"):
        if is_healthy(cluster_setting("mlflow_port")):
            return
        time.sleep(1)
    print_stderr("Warning: MLflow has not started. `ray job list` on the head says why.")


@app.command()
def mlflow() -> None:
    """Run MLflow's server. `start-mlflow` submits this as a Ray job."""
    restrict_network(on_cluster=True)
    port = cluster_setting("mlflow_port")
    with mlflow_server(prepare_database(Path()), Path(), port) as server:
        raise typer.Exit(server.wait())


@app.command()
def ui(forwarded_url: str, folder: Path | None = None) -> None:
    """Bring MLflow up to date, and hold the connection that forwards it."""
    opened_study = Study.open(folder) if folder else None
    start_mlflow()
    fragment = ui_fragment(sync_mlflow(opened_study)) if opened_study else ""
    print_stderr(f"Forwarding MLflow; Ctrl-C ends that. Open {forwarded_url}/{fragment}")
    sys.stdin.read()


def _exit_on_disconnect() -> None:
    """Exit when standard input closes. Without a terminal, a lost ssh sends no signal."""

    def exit_when_stdin_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=exit_when_stdin_closes, daemon=True).start()


if __name__ == "__main__":
    main(app)
