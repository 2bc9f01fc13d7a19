from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.interrupts import resumable
from curriculum_search.cli.options import (
    AsJson,
    ClusterFile,
    DataFolder,
    DryRun,
    Hours,
    Overrides,
    Slurm,
    Source,
    StoreAddress,
    Target,
    Test,
    Train,
    Valid,
)
from trainers.errors import InputError


def run(
    space: Annotated[
        str | None,
        typer.Argument(metavar="[SPACE]", help="A YAML file, or the name of a ready-made space."),
    ] = None,
    train: Train = None,
    valid: Valid = None,
    test: Test = None,
    source: Source = None,
    target: Target = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder; studies/SPACE by default."),
    ] = None,
    origin: Annotated[
        Path | None,
        typer.Option("--from", metavar="OLD", help="Take over this study's store and trials."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Short for --set search.trials=N.")
    ] = None,
    hours: Hours = None,
    scale: Annotated[
        float | None,
        typer.Option(metavar="X", help="Shrink the space's steps and model, to try it."),
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    cluster: ClusterFile = None,
    slurm: Slurm = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search a space: prepare, teacher, distil, search, confirm, report.

    With --train, --source and --target in place of SPACE, it picks a space for that corpus. With
    neither, it runs the demo. Again with the same --out, it resumes, or goes on to higher limits.
    """
    changes = [*(overrides or []), *([f"search.trials={trials}"] if trials else [])]
    has_corpus = any((train, valid, test, source, target))
    if space and has_corpus:
        raise InputError(
            f"{space} names its own data. Leave it out to use --train, or change its data with "
            "--set data.train=PATH and so on."
        )
    if has_corpus and scale is not None:
        raise InputError("--scale shrinks a given space. To size one for --train, use --hours.")
    with resumable():
        from curriculum_search.cli import spaces
        from curriculum_search.cli.launch import launch
        from curriculum_search.cli.place import Place
        from curriculum_search.execution.budget import Deadline

        deadline = spaces.deadline(hours, elsewhere=bool(cluster) or slurm is not None)
        place = Place(out, store, cluster, origin, slurm, dry_run)
        if has_corpus:
            section = spaces.data_section(train, valid, test, source, target, changes)
            subject = spaces.for_corpus(section, data or Path(), changes, place, deadline)
        else:
            subject = spaces.named(space or "demo", data, changes, place, deadline, scale)
        limit = None
        if deadline:
            is_resumed = place.begun is not None
            limit = Deadline(deadline, not spaces.sets_trials(changes), stops_jobs=is_resumed)
        launch(place, subject, as_json, limit)
