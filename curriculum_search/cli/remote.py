"""The submitting side of `--cluster` and `--slurm`: start work elsewhere, and follow it."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

import typer

from curriculum_search.cli.console import EXIT_INTERRUPTED, print_stderr
from curriculum_search.cli.progress import ProgressBars, warn_if_recipe
from curriculum_search.cluster.remote import NOT_FOUND, SSH_FAILED, HeadNode
from curriculum_search.cluster.slurm import BatchJob, SbatchOptions, require_slurm
from curriculum_search.formatting import format_command, without_options
from curriculum_search.runner.request import INBOX, REQUEST_VERSION, StudyRequest, Upload
from curriculum_search.runner.resolver import Resolver, build_artefacts
from curriculum_search.tracking.backend import HOST
from trainers.data.text import Builder
from trainers.errors import InputError, TrainingError
from trainers.files import cache_folder
from trainers.store import is_bucket
from trainers.store.folder import FolderStore

HEAD_MODULE = "curriculum_search.cli.head"
SLURM_POLL_SECONDS = 5

WorkKind = Literal["study", "training"]
"""What can be submitted. Each is also the command in `head.py` that runs it."""


@dataclass(frozen=True)
class Work:
    """A study or one recipe's training, as far as submitting and following it are concerned."""

    kind: WorkKind
    folder: Path
    """Its `--out`, by which it is found again."""
    resume_command: str


def run_on_cluster(request: StudyRequest, head: HeadNode) -> None:
    """Send a study and its encoded corpora to the head, and return once it has succeeded."""
    resolver = Resolver(request, head=head)
    spec = resolver.spec
    corpora = resolver.corpora()
    store = shared_store_address(head, request.store)
    send_corpora(head, spec.name, corpora.builders)
    head_request = StudyRequest(
        upload=Upload.from_spec(spec, corpora.dataset_keys, list(corpora.builders)),
        out=request.folder,
        store=None if request.origin else store,
        origin=request.origin,
        typed_command=request.resume_command,
    )
    work = Work("study", request.folder, request.resume_command)
    follow_on_head(head, work, head_request.to_json())


def shared_store_address(head: HeadNode, store_option: str | None) -> str:
    """Return `--store`, or else the cluster's store. Raise InputError if nodes cannot share it."""
    store = store_option or head.metadata.get("store")
    if not store or not (is_bucket(store) or Path(store).is_absolute()):
        raise InputError(
            f"{head.cluster_file}: metadata.store, or --store, must be s3://BUCKET/PREFIX or the "
            "absolute path of a folder that every node shares."
        )
    return store


def send_corpora(head: HeadNode, name: str, builders: Mapping[str, Builder]) -> None:
    """Encode corpora into `sent_store`, and copy them to the inbox of a head of this release."""
    if head.python_output(HEAD_MODULE, "request-version") != str(REQUEST_VERSION):
        raise InputError(
            f"The head of {head.cluster_name} has another release of curriculum-search. Let any "
            f"study there end, or `stop` it, and then run `ray up {head.cluster_file}` again."
        )
    print_stderr(f"Sending {name} and its data to {head.cluster_name}.")
    store = sent_store()
    with ProgressBars() as bars:
        build_artefacts(store, builders, bars.on_progress)
    for key in builders:
        head.send(store.root, key, str(INBOX))


def sent_store() -> FolderStore:
    """Return this machine's cache of the encoded corpora that it sends to clusters."""
    return FolderStore(cache_folder() / "sent")


def follow_on_head(head: HeadNode, work: Work, request_json: str) -> None:
    """Have the head start a request, or attach to its job, and return once that has succeeded."""
    stop_command = format_command("stop", work.folder, "--cluster", head.cluster_file)
    advice = f"To follow it again:\n  {work.resume_command}\nTo stop it:\n  {stop_command}"
    command = head.python_command(HEAD_MODULE, "follow", work.kind)
    try:
        status = _run_ssh(command, f"{request_json}\n")
    except KeyboardInterrupt:
        print_stderr(f"The {work.kind} goes on. {advice}")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if status == SSH_FAILED:
        print_stderr(
            f"The connection is lost. If the head is up, the {work.kind} goes on. {advice}"
        )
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
    """Run a study as a batch job, and exit with its status."""
    resolver = Resolver(request, slurm=options)
    spec = resolver.spec
    if not spec.compared:
        warn_if_recipe(spec.space)  # the job says so too, but only once it has left the queue

    def check_inputs() -> None:
        resolver.corpora()
        if not resolver.previous:
            resolver.log_first_pairs()

    work = Work("study", request.folder, request.resume_command)
    run_batch_job(work, options.lines(spec.search), dry_run, check_inputs)


def run_batch_job(
    work: Work, sbatch_lines: list[list[str]], dry_run: bool, before_submitting: Callable[[], None]
) -> NoReturn:
    """Submit this process's own command, or attach to its job, and exit with the job's status.

    `before_submitting` checks the inputs here, where there is a network and no queue.
    """
    job = BatchJob(work.folder)
    args = [arg for arg in without_options(sys.argv[1:], ["--slurm"]) if arg != "--dry-run"]
    script = job.script(args, sbatch_lines)
    if dry_run:
        print(script, end="")
        raise typer.Exit
    require_slurm()
    if not job.state():
        before_submitting()
        job.submit(script, work.resume_command)
        print_stderr(f"Submitted job {job.id}. Its script and log are in {job.folder}.")
    elif job.was_submitted_with(script):
        print_stderr(f"The {work.kind} is already job {job.id}. Its output so far:")
    else:
        raise InputError(
            f"The {work.kind} in {work.folder} is already job {job.id}, with other settings. End "
            f"it with `scancel {job.id}`, or choose another --out."
        )
    try:
        _follow_job(job)
    except KeyboardInterrupt:
        print_stderr(f"The job goes on. To follow it again:\n  {work.resume_command}")
        print_stderr(f"To stop it:\n  scancel {job.id}")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if job.exit_status not in (0, 1, 2, EXIT_INTERRUPTED):
        raise TrainingError(
            f"Job {job.id} ended before the {work.kind} did; `sacct -j {job.id}` says why. To "
            f"resume:\n  {work.resume_command}"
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
