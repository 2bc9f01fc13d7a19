from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import say
from curriculum_search.cli.options import ClusterFile, StudyFolder, TrustPlugins
from curriculum_search.next_steps import as_words, train_command


def export(
    folder: StudyFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The recipe.")],
    trial: Annotated[int | None, typer.Option(min=0, help="This trial, and not the best.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply the curriculum's steps.")] = 1,
    scale_teacher: Annotated[
        bool, typer.Option("--scale-teacher", help="Multiply the teacher's steps too.")
    ] = False,
    scale_warmup: Annotated[
        bool, typer.Option("--scale-warmup", help="Multiply the warm-up too.")
    ] = False,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Write the best trial as a recipe, with every value spelt out."""
    from curriculum_search.cli import on_cluster
    from curriculum_search.cli.place import Place
    from curriculum_search.export import (
        chosen_trial,
        export_warnings,
        exported,
        warnings_in,
        write_export,
    )
    from curriculum_search.study.study import Study
    from trainers.plugins import require_trust

    if (place := Place(folder, None, cluster)).head:
        flags = as_words(scale=scale, scale_teacher=scale_teacher, scale_warmup=scale_warmup)
        flags += as_words(trial=trial, trust_plugins=trust_plugins)
        recipe = on_cluster.export(place.head, folder, flags)
    else:
        study = Study.open(folder)
        # The export holds the plugins, and `train` would run them unasked.
        if study.description.has_plugins:
            require_trust(folder, trust_plugins)
        chosen = chosen_trial(study, trial)
        warnings = export_warnings(study, trial)
        recipe = exported(study, chosen, scale, scale_teacher, scale_warmup, warnings)
    say(f"Wrote {output}: {write_export(output, recipe)}")
    for warning in warnings_in(recipe):
        say(warning)
    say(f"Next:\n  {train_command(output, place.described(folder).store_address(folder))}")
