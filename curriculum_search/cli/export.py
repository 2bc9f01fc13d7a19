from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import ClusterFile, StudyFolder
from curriculum_search.cli.output import command, say


def export(
    folder: StudyFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The recipe.")],
    trial: Annotated[int | None, typer.Option(min=0, help="This trial, and not the best.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply the curriculum's steps.")] = 1,
    cluster: ClusterFile = None,
) -> None:
    """Write the best trial as a recipe, with every value spelt out."""
    from curriculum_search.cli import on_cluster
    from curriculum_search.cluster.remote import Head
    from curriculum_search.export import chosen_trial, exported, write_export
    from curriculum_search.study import Study

    if cluster:
        recipe = on_cluster.export(Head(cluster), folder, trial, scale)
    else:
        study = Study.open(folder)
        recipe = exported(study, chosen_trial(study, trial), scale)
    say(f"Wrote {output}: {write_export(output, recipe)}")
    say(f"Next:\n  {command('train', output, '--out', f'{output.stem}-model')}")
