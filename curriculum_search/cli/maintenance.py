"""The maintenance commands: `stop`, `clean` and `doctor`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import console, print_json, print_stderr
from curriculum_search.cli.options import AsJson, ClusterFile
from curriculum_search.formatting import option_args
from trainers.checks import CheckResult
from trainers.errors import InputError, TrainingError


def stop(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The study; by default all of them.")
    ] = None,
    cluster: ClusterFile = None,
) -> None:
    """End a study that `run --cluster` started. The same `run` resumes it."""
    from curriculum_search.cluster.jobs import JobClient
    from curriculum_search.cluster.remote import HeadNode
    from curriculum_search.environment import on_cluster

    if cluster:
        sys.stderr.buffer.write(HeadNode(cluster).cli("stop", "--", *filter(None, [folder])).stderr)
        return
    if not on_cluster():
        raise InputError("Name the cluster with --cluster. A local `run` stops with Ctrl-C.")
    jobs = JobClient()
    running = {job: Path(tags["study"]) for job, tags in jobs.running("study").items()}
    chosen = [job for job, study in running.items() if not folder or study == folder.resolve()]
    if running and not chosen:
        studies = ", ".join(map(str, running.values()))
        raise InputError(f"{folder} is not running. These are: {studies}.")
    for job in chosen:
        jobs.stop(job)
        print_stderr(f"Stopped {running[job]}. The same `run` resumes it.")
    if not running:
        print_stderr("No study is running.")


def clean(
    place: Annotated[str, typer.Argument(metavar="DIR", help="A study, a model or a store.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also free what stopped runs would resume from.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a store holds, and free the checkpoints that no unfinished run needs.

    Finished models, scores and trial records always stay.
    """
    from curriculum_search.execution.cleaning import disk_usage
    from curriculum_search.formatting import format_bytes
    from curriculum_search.study.description import DESCRIPTION_FILE
    from curriculum_search.study.study import Study
    from trainers.store import is_bucket, open_store

    folder = Path(place)
    roots = [root for root in (folder, folder / "store") if (root / "store.json").is_file()]
    if (folder / DESCRIPTION_FILE).is_file():
        store = Study.open(folder).store
    elif roots or is_bucket(place):
        store = open_store(roots[0] if roots else place)
    else:
        raise InputError(f"{folder} is no store, and has none. Give a study's or a store's folder.")
    rows = disk_usage(store, keep_resumable=not everything)
    for key in [] if dry_run else [key for row in rows for key in row.reclaimable_keys]:
        store.remove(key)
    spare, kept = (
        sum(row.reclaimable_bytes for row in rows),
        sum(row.resumable_bytes for row in rows),
    )
    if as_json:
        kinds = {
            row.kind: {"bytes": row.size, "spare_bytes": row.reclaimable_bytes} for row in rows
        }
        print_json({"kinds": kinds, "freed_bytes": 0 if dry_run else spare, "resume_bytes": kept})
        return
    print(f"{'':<16}{'size':>12}{'spare':>12}")
    for row in rows:
        print(
            f"{row.kind:<16}{format_bytes(row.size):>12}{format_bytes(row.reclaimable_bytes):>12}"
        )
    print(f"{'Would free' if dry_run else 'Freed'} {format_bytes(spare)} in {store.address}")
    if kept:
        print(f"Stopped runs may resume from another {format_bytes(kept)}, which --all frees too.")


def doctor(
    store: Annotated[
        str | None,
        typer.Option("--store", metavar="STORE", help="Check this folder or s3://…"),
    ] = None,
    cluster: ClusterFile = None,
    as_json: AsJson = False,
) -> None:
    """Check this installation in a few minutes, with no corpus.

    It tries each device and objective, compiling, CUDA graphs, a resume, Ray, the store and MLflow,
    and gives a remedy for each failure.
    """
    from curriculum_search.execution.checks import all_checks

    checks = []
    for check in _on_head(cluster, store) if cluster else all_checks(store, print_stderr):
        checks.append(check)
        console(stderr=as_json).print(str(check), soft_wrap=True)
    failures = sum(not check.ok for check in checks)
    if as_json:
        print_json({"ok": not failures, "checks": [*map(asdict, checks)]})
    skipped = sum(check.skipped for check in checks)
    well = (
        f"All is well, but for {skipped} that could not be checked." if skipped else "All is well."
    )
    print_stderr(f"{failures} of {len(checks)} checks failed." if failures else well)
    raise typer.Exit(bool(failures))


def _on_head(cluster: Path, store: str | None) -> Iterator[CheckResult]:
    from curriculum_search.cluster.remote import HeadNode

    head = HeadNode(cluster)
    print_stderr(f"Checking {head.name}. A worker that has to be started takes some minutes more.")
    try:
        done = head.cli("doctor", "--json", *option_args(store=store), fine=(0, 1))
        yield from (CheckResult(**check) for check in json.loads(done.stdout)["checks"])
    except (InputError, TrainingError) as error:
        yield CheckResult("cluster", False, str(error))
