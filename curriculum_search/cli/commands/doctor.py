import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import console, print_json, say
from curriculum_search.cli.options import AsJson, ClusterFile
from curriculum_search.next_steps import as_words
from trainers.checks.check import Check
from trainers.errors import InputError, TrainingError


def doctor(
    store: Annotated[
        str | None, typer.Option("--store", metavar="STORE", help="Check this folder or s3://…")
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
    for check in _on_head(cluster, store) if cluster else all_checks(store, say):
        checks.append(check)
        console(stderr=as_json).print(str(check), soft_wrap=True)
    failures = sum(not check.ok for check in checks)
    if as_json:
        print_json({"ok": not failures, "checks": [*map(asdict, checks)]})
    skipped = sum(check.skipped for check in checks)
    well = (
        f"All is well, but for {skipped} that could not be checked." if skipped else "All is well."
    )
    say(f"{failures} of {len(checks)} checks failed." if failures else well)
    raise typer.Exit(bool(failures))


def _on_head(cluster: Path, store: str | None) -> Iterator[Check]:
    from curriculum_search.cluster.remote import Head

    head = Head(cluster)
    say(f"Checking {head.name}. A worker that has to be started takes some minutes more.")
    try:
        done = head.cli("doctor", "--json", *as_words(store=store), fine=(0, 1))
        yield from (Check(**check) for check in json.loads(done.stdout)["checks"])
    except (InputError, TrainingError) as error:
        yield Check("cluster", False, str(error))
