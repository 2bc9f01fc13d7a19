import sys
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import say
from curriculum_search.cli.options import ClusterFile
from trainers.errors import InputError


def stop(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The study; by default all of them.")
    ] = None,
    cluster: ClusterFile = None,
) -> None:
    """End a study that `run --cluster` started. The same `run` resumes it."""
    from curriculum_search.cluster.jobs import Jobs
    from curriculum_search.cluster.remote import Head
    from curriculum_search.launched import on_cluster

    if cluster:
        sys.stderr.buffer.write(Head(cluster).cli("stop", "--", *filter(None, [folder])).stderr)
        return
    if not on_cluster():
        raise InputError("Name the cluster with --cluster. A local `run` stops with Ctrl-C.")
    jobs = Jobs()
    running = {job: Path(tags["study"]) for job, tags in jobs.running("study").items()}
    chosen = [job for job, study in running.items() if not folder or study == folder.resolve()]
    if running and not chosen:
        studies = ", ".join(map(str, running.values()))
        raise InputError(f"{folder} is not running. These are: {studies}.")
    for job in chosen:
        jobs.stop(job)
        say(f"Stopped {running[job]}. The same `run` resumes it.")
    if not running:
        say("No study is running.")
