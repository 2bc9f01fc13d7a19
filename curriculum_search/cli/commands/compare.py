from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.interrupts import resumable
from curriculum_search.cli.options import (
    AsJson,
    ClusterFile,
    DataFolder,
    DryRun,
    Overrides,
    Slurm,
    StoreAddress,
)


def compare(
    recipes: Annotated[
        list[str], typer.Argument(metavar="RECIPE...", help="Two or more files with no ranges.")
    ],
    seeds: Annotated[int, typer.Option(min=2, max=100, help="Runs of each recipe.")] = 5,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder; studies/A-vs-B by default."),
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    cluster: ClusterFile = None,
    slurm: Slurm = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Train recipes on the same seeds, and give each one's lead over the first.

    Again with the same --out, it resumes, or goes on to more seeds.
    """
    with resumable():
        from curriculum_search.cli.launch import launch
        from curriculum_search.cli.place import Place
        from curriculum_search.space.comparison import Comparison, comparison_name

        (place := Place(out, store, cluster, None, slurm, dry_run)).choose_folder(
            comparison_name(recipes)
        )
        begun = before.definition if (before := place.begun) else None
        launch(place, Comparison.load(recipes, seeds, data, overrides or [], begun), as_json)
