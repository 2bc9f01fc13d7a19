import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curriculum_search.cli.options import AsJson, DataFolder, Overrides, SpaceName, StoreFolder
from curriculum_search.cli.output import command, say

if TYPE_CHECKING:
    from curriculum_search.search.space import Space

INTERRUPTED = 130


def run(
    space: SpaceName = "demo",
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder; studies/SPACE by default."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Short for --set search.trials=N.")
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
    as_json: AsJson = False,
) -> None:
    """Search a space: prepare, teacher, distil, search, confirm, report.

    Again with the same --out, it resumes, or goes on to higher limits.
    """
    from curriculum_search.cli.bars import Bars
    from curriculum_search.cli.commentary import Commentary
    from curriculum_search.cli.report import show
    from curriculum_search.search.space import Space
    from curriculum_search.session import run_study
    from curriculum_search.study import describe
    from trainers.errors import TrainingError

    limits = [f"search.trials={trials}"] if trials else []
    loaded = Space.load(space, data, [*(overrides or []), *limits])
    out = out or Path("studies", loaded.name)
    text = loaded.check_text()
    description = describe(loaded, text, out, store)
    _announce(loaded, out, out / description.store)
    again = command(*sys.argv[1:])
    try:
        with Bars() as bars:
            ending = run_study(loaded, text, out, description, Commentary(loaded, bars))
    except KeyboardInterrupt:
        say(f"Stopped. To resume:\n  {again}")
        raise typer.Exit(INTERRUPTED) from None
    except TrainingError as error:
        raise TrainingError(f"{error}\nOnce that is mended, resume with:\n  {again}") from None
    say("")
    show(ending, as_json)
    if not ending.best:
        raise typer.Exit(1)
    reuse = "--store", out / description.store
    say(
        "\nNext:\n"
        f"  {command('ui', out)}\n"
        f"  {command('export', out, '-o', 'best.yaml')}\n"
        f"  {command('train', 'best.yaml', '--out', 'best-model', *reuse)}"
    )


def _announce(space: "Space", out: Path, store: Path) -> None:
    from curriculum_search.cli.plan import trials_in_words
    from curriculum_search.plan import trial_counts, warnings

    recipe, steps = space.typical.recipe, sorted({sample.path.steps for sample in space.survey})
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    teacher = f", after a teacher of {recipe.teacher.steps:,}" if recipe.needs_teacher else ""
    say(f"Searching {space.name}: {trials_in_words(trial_counts(space))}.")
    say(f"Each has {length} steps{teacher}. Results go to {out}, and the store is {store}.")
    for warning in warnings(space):
        say(f"Warning: {warning}")
