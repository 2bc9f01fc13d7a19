"""The submitting side of `--cluster` and `--slurm`: start a study elsewhere, and follow it."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from curriculum_search.cli.console import EXIT_INTERRUPTED, print_stderr
from curriculum_search.cli.progress import ProgressBars
from curriculum_search.cluster.remote import NOT_FOUND, SSH_FAILED, HeadNode
from curriculum_search.cluster.slurm import BatchJob, SbatchOptions, require_slurm
from curriculum_search.formatting import format_command, without_options
from curriculum_search.runner.request import INBOX, REQUEST_VERSION, StudyRequest, Upload
from curriculum_search.runner.resolver import Resolver, build_artefacts
from curriculum_search.tracking.backend import HOST
from trainers.errors import InputError, TrainingError
from trainers.files import cache_folder
from trainers.store import is_bucket
from trainers.store.folder import FolderStore

HEAD_MODULE = "curriculum_search.cli.head"
SLURM_POLL_SECONDS = 5


def run_on_cluster(request: StudyRequest, head: HeadNode) -> None:
    """Send a study and its encoded corpora to the head, and return once it has succeeded."""
    resolver = Resolver(request, head=head)
    spec = resolver.spec
    corpora = resolver.corpora()
    store = request.store or head.metadata.get("store")
    if not store or not (is_bucket(store) or Path(store).is_absolute()):
        raise InputError(
            f"{head.cluster_file}: metadata.store, or --store, must be s3://BUCKET/PREFIX or the "
            "absolute path of a folder that every node shares."
        )
    if head.python_output(HEAD_MODULE, "request-version") != str(REQUEST_VERSION):
        raise InputError(
            f"The head of {head.cluster_name} has another release of curriculum-search. Let any "
            f"study there end, or `stop` it, and then run `ray up {head.cluster_file}` again."
        )
    print_stderr(f"Sending {spec.name} and its data to {head.cluster_name}.")
    outbox = FolderStore(cache_folder() / "sent")
    with ProgressBars() as bars:
        build_artefacts(outbox, corpora.builders, bars.on_progress)
    for key in corpora.builders:
        head.send(outbox.root, key, str(INBOX))
    head_request = StudyRequest(
        upload=Upload.from_spec(spec, corpora.dataset_keys, list(corpora.builders)),
        out=request.folder,
        store=None if request.origin else store,
        origin=request.origin,
        typed_command=request.resume_command,
    )
    stop_command = format_command("stop", request.folder, "--cluster", head.cluster_file)
    advice = f"To follow it again:\n  {request.resume_command}\nTo stop it:\n  {stop_command}"
    try:
        status = _run_ssh(head.python_command(HEAD_MODULE, "follow"), f"{head_request.to_json()}\n")
    except KeyboardInterrupt:
        print_stderr(f"The study goes on. {advice}")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if status == SSH_FAILED:
        print_stderr(f"The connection is lost. If the head is up, the study goes on. {advice}")
        raise typer.Exit(1)
    if status == NOT_FOUND:
        raise head.unreachable_error()
    if status:
        raise typer.Exit(status)


def forward_mlflow(head: HeadNode, folder: Path | None, port: int) -> NoReturn:
    """Forward the head's MLflow server to a local port, until the user interrupts."""
    head.check_reachable()
    tunnel = ["-L", f"{HOST}:{port}:{HOST}:{head.metadata.get('mlflow_port')}"]
    folder_args = [f"--folder={folder}"] if folder else []
    url = f"http://{HOST}:{port}"
    status = _run_ssh(head.python_command(HEAD_MODULE, "ui", url, *folder_args, ssh_options=tunnel))
    if status in (SSH_FAILED, NOT_FOUND):
        raise head.unreachable_error()
    raise typer.Exit(status)


def run_on_slurm(request: StudyRequest, options: SbatchOptions, dry_run: bool) -> NoReturn:
    """Submit this process's own command as a batch job, follow it, and exit with its status."""
    resolver = Resolver(request, slurm=options)
    job = BatchJob(request.folder)
    args = [arg for arg in without_options(sys.argv[1:], ["--slurm"]) if arg != "--dry-run"]
    script = job.script(args, options.lines(resolver.spec.search))
    if dry_run:
        print(script, end="")
        raise typer.Exit
    require_slurm()
    if not job.state():
        resolver.corpora()  # checked here, where there is a network and no queue
        if not resolver.previous:
            resolver.log_first_pairs()
        job.submit(script, request.resume_command)
        print_stderr(f"Submitted job {job.id}. Its script and log are in {job.folder}.")
    elif job.was_submitted_with(script):
        print_stderr(f"The study is already job {job.id}. Its output so far:")
    else:
        raise InputError(
            f"The study in {request.folder} is already job {job.id}, with other settings. End it "
            f"with `scancel {job.id}`, or choose another --out."
        )
    try:
        _follow_job(job)
    except KeyboardInterrupt:
        print_stderr(f"The job goes on. To follow it again:\n  {request.resume_command}")
        print_stderr(f"To stop it:\n  scancel {job.id}")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if job.exit_status not in (0, 1, 2, EXIT_INTERRUPTED):
        raise TrainingError(
            f"Job {job.id} ended before the study did; `sacct -j {job.id}` says why. To resume:\n"
            f"  {request.resume_command}"
        )
    print(job.stdout_path.read_text("utf-8"), end="")
    raise typer.Exit(job.exit_status)


def _follow_job(job: BatchJob) -> None:
    """Copy a job's log and its changes of state to standard error, until it leaves the queue."""
    state: str | None = "unknown"
    bytes_copied = 0
    while state:
        previous_state = state
        with suppress(TrainingError):  # a busy controller does not always answer
            state = job.state()
        with job.stderr_path.open("rb") as log:  # reopened, so that NFS shows what is new
            log.seek(bytes_copied)
            bytes_copied += sys.stderr.buffer.write(log.read())
        sys.stderr.flush()
        if state and state != previous_state:
            print_stderr(f"Job {job.id} is {state.lower()}.")
        time.sleep(SLURM_POLL_SECONDS if state else 0)


def _run_ssh(command: list[str], stdin_text: str = "") -> int:
    """Run an ssh command, send it `stdin_text`, and return its exit status.

    Its standard input is held open, since the head takes EOF for a disconnection.
    """
    # In a new session, so that Ctrl-C reaches only this process and is not taken for a lost line.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            print(stdin_text, end="", file=process.stdin, flush=True)
            return process.wait()
        finally:
            process.terminate()
