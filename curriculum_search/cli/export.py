from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import ClusterFile, StudyFolder, TrustPlugins
from curriculum_search.cli.output import command, say


def export(
    folder: StudyFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The recipe.")],
    trial: Annotated[int | None, typer.Option(min=0, help="This trial, and not the best.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply the curriculum's steps.")] = 1,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Write the best trial as a recipe, with every value spelt out."""
    from curriculum_search.cli import on_cluster
    from curriculum_search.execution.cluster.remote import Head
    from curriculum_search.report.export import chosen_trial, exported, write_export
    from curriculum_search.study.study import Study
    from trainers.plugins import require_trust

    if cluster:
        recipe = on_cluster.export(Head(cluster), folder, trial, scale, trust_plugins)
    else:
        study = Study.open(folder)
        if study.plugins:  # the export holds them, and `train` would run them unasked
            require_trust(folder, trust_plugins)
        recipe = exported(study, chosen_trial(study, trial), scale)
    say(f"Wrote {output}: {write_export(output, recipe)}")
    say(f"Next:\n  {command('train', output, '--out', f'{output.stem}-model')}")
