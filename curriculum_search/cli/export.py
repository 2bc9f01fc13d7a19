from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import StudyFolder
from curriculum_search.cli.output import command, say
from trainers.errors import InputError


def export(
    folder: StudyFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The recipe.")],
    trial: Annotated[int | None, typer.Option(min=0, help="This trial, and not the best.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply the curriculum's steps.")] = 1,
) -> None:
    """Write the best trial as a recipe, with every value spelt out."""
    from curriculum_search.export import export as write_recipe
    from curriculum_search.report.words import trial_name
    from curriculum_search.search.verdict import best_trial, verdict
    from curriculum_search.study import Study

    study = Study.open(folder)
    if trial is not None and trial >= len(study.trials):
        raise InputError(f"The study in {folder} has no trial {trial}. `report` lists its trials.")
    chosen = best_trial(study, verdict(study)) if trial is None else study.trials[trial]
    if chosen is None:
        raise InputError(
            f"No trial in {folder} has finished. Wait for one, or name one with --trial."
        )
    write_recipe(study, chosen, output, scale)
    say(f"Wrote trial {chosen.number} to {output}: {trial_name(chosen)}")
    say(f"Next:\n  {command('train', output, '--out', f'{output.stem}-model')}")
