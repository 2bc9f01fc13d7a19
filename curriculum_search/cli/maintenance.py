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
        Path | None, typer.Argument(metavar="[DIR]", help="Its --out; by default, stop all.")
    ] = None,
    cluster: ClusterFile = None,
) -> None:
    """End a `run`, `compare` or `train` on a cluster. The same command resumes it."""
    from curriculum_search.cluster.jobs import JobClient
    from curriculum_search.cluster.remote import HeadNode
    from curriculum_search.environment import on_cluster

    if cluster:
        folders = [folder] if folder else []
        result = HeadNode.from_cluster_file(cluster).run_cli("stop", "--", *folders)
        sys.stderr.buffer.write(result.stderr)
        return
    if not on_cluster():
        raise InputError("Name the cluster with --cluster. A local `run` stops with Ctrl-C.")
    jobs = JobClient.connect()
    running = {job_id: Path(tags["out"]) for job_id, tags in jobs.running("out").items()}
    job_ids = [job_id for job_id, out in running.items() if not folder or out == folder.resolve()]
    if running and not job_ids:
        names = ", ".join(map(str, running.values()))
        raise InputError(f"{folder} is not running. These are: {names}.")
    for job_id in job_ids:
        jobs.stop(job_id)
        print_stderr(f"Stopped {running[job_id]}. The command that started it resumes it.")
    if not running:
        print_stderr("Nothing is running.")


def clean(
    address: Annotated[str, typer.Argument(metavar="DIR", help="A study, a model or a store.")],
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

    folder = Path(address)
    store_folders = [root for root in (folder, folder / "store") if (root / "store.json").is_file()]
    if (folder / DESCRIPTION_FILE).is_file():
        store = Study.open(folder).store
    elif store_folders or is_bucket(address):
        store = open_store(store_folders[0] if store_folders else address)
    else:
        raise InputError(f"{folder} is no store, and has none. Give a study's or a store's folder.")
    usages = disk_usage(store, keep_resumable=not everything)
    if not dry_run:
        for usage in usages:
            for key in usage.reclaimable_keys:
                store.remove(key)
    reclaimable_bytes = sum(usage.reclaimable_bytes for usage in usages)
    resumable_bytes = sum(usage.resumable_bytes for usage in usages)
    if as_json:
        kinds = {
            usage.kind: {"bytes": usage.size, "spare_bytes": usage.reclaimable_bytes}
            for usage in usages
        }
        freed_bytes = 0 if dry_run else reclaimable_bytes
        print_json({"kinds": kinds, "freed_bytes": freed_bytes, "resume_bytes": resumable_bytes})
        return
    print(f"{'':<16}{'size':>12}{'spare':>12}")
    for usage in usages:
        print(
            f"{usage.kind:<16}{format_bytes(usage.size):>12}"
            f"{format_bytes(usage.reclaimable_bytes):>12}"
        )
    verb = "Would free" if dry_run else "Freed"
    print(f"{verb} {format_bytes(reclaimable_bytes)} in {store.address}")
    if resumable_bytes:
        print(
            f"Stopped runs may resume from another {format_bytes(resumable_bytes)}, which --all "
            "frees too."
        )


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
    for check in _checks_on_head(cluster, store) if cluster else all_checks(store, print_stderr):
        checks.append(check)
        console(stderr=as_json).print(str(check), soft_wrap=True)
    num_failed = sum(not check.ok for check in checks)
    num_skipped = sum(check.skipped for check in checks)
    if as_json:
        print_json({"ok": not num_failed, "checks": [asdict(check) for check in checks]})
    if num_failed:
        print_stderr(f"{num_failed} of {len(checks)} checks failed.")
    elif num_skipped:
        print_stderr(f"All is well, but for {num_skipped} that could not be checked.")
    else:
        print_stderr("All is well.")
    raise typer.Exit(1 if num_failed else 0)


def _checks_on_head(cluster: Path, store: str | None) -> Iterator[CheckResult]:
    """Run `doctor` on a cluster's head and yield its results. A failure to run it is one too."""
    from curriculum_search.cluster.remote import HeadNode

    head = HeadNode.from_cluster_file(cluster)
    print_stderr(
        f"Checking {head.cluster_name}. A worker that has to be started takes some minutes more."
    )
    try:
        result = head.run_cli("doctor", "--json", *option_args(store=store), ok_statuses=(0, 1))
        yield from (CheckResult(**check) for check in json.loads(result.stdout)["checks"])
    except (InputError, TrainingError) as error:
        yield CheckResult("cluster", False, str(error))
