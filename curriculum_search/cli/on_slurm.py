"""The login node's side of `--slurm`: submit this same command as a batch job, and follow it."""

import sys
import time
from contextlib import suppress

import typer

from curriculum_search.cli.console import INTERRUPTED, say
from curriculum_search.cli.place import Place
from curriculum_search.cluster.slurm import BatchJob, SbatchOptions, require_slurm
from curriculum_search.formatting import own_command, without_options
from curriculum_search.space.spec import StudySpec
from trainers.errors import InputError, TrainingError

POLL_SECONDS = 5


def run(options: SbatchOptions, subject: StudySpec, place: Place) -> None:
    job = BatchJob(place.out)
    words = [word for word in without_options(sys.argv[1:], ["--slurm"]) if word != "--dry-run"]
    script = job.script(words, options.lines(subject.search))
    if place.dry_run:
        print(script, end="")
        return
    require_slurm()
    if not job.state():
        place.corpora(subject)  # here, where there is a network and no queue
        job.submit(script, own_command())
        say(f"Submitted job {job.id}. Its script and log are in {job.folder}.")
    elif job.is_of(script):
        say(f"The study is already job {job.id}. Its output so far:")
    else:
        raise InputError(
            f"The study in {place.out} is already job {job.id}, with other settings. End it with "
            f"`scancel {job.id}`, or choose another --out."
        )
    try:
        _follow(job)
    except KeyboardInterrupt:
        say(f"The job goes on. To follow it again:\n  {own_command()}")
        say(f"To stop it:\n  scancel {job.id}")
        raise typer.Exit(INTERRUPTED) from None
    if job.exit_status not in (0, 1, 2, INTERRUPTED):
        raise TrainingError(
            f"Job {job.id} ended before the study did; `sacct -j {job.id}` says why. To resume:\n"
            f"  {own_command()}"
        )
    print(job.result.read_text("utf-8"), end="")
    raise typer.Exit(job.exit_status)


def _follow(job: BatchJob) -> None:
    state: str | None = "unknown"
    told, copied = state, 0
    while state:
        with suppress(TrainingError):  # a busy controller does not always answer
            state = job.state()
        with job.log.open("rb") as log:  # afresh, so that NFS shows what is new
            log.seek(copied)
            copied += sys.stderr.buffer.write(log.read())
        sys.stderr.flush()
        if state and state != told:
            say(f"Job {job.id} is {(told := state).lower()}.")
        time.sleep(POLL_SECONDS if state else 0)
