from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import say
from curriculum_search.cli.options import (
    DataFolder,
    Hours,
    Overrides,
    Source,
    Target,
    Test,
    Train,
    Valid,
)
from curriculum_search.next_steps import command
from trainers.errors import InputError


def init(
    train: Train = None,
    valid: Valid = None,
    test: Test = None,
    source: Source = None,
    target: Target = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The space to write.")
    ] = Path("space.yaml"),
    hours: Hours = None,
    data: DataFolder = None,
    overrides: Overrides = None,
) -> None:
    """Write a space for your corpus, with comments, to edit and then `run`."""
    from curriculum_search.cli import spaces
    from curriculum_search.space.starter import Starter, command_line
    from trainers.devices import has_gpu

    section = spaces.data_section(train, valid, test, source, target, overrides or [])
    deadline = spaces.deadline(hours)
    if output.exists():
        raise InputError(f"{output} exists. Choose another name with -o.")
    starter = Starter(command_line(section, data or Path(), overrides or []), has_gpu())
    if deadline:
        starter = spaces.fitted(starter, overrides or [], deadline)
    say(starter.explanation())
    starter.space().check_text()
    starter.write(output)
    say(f"Wrote {output}. Next:")
    say(f"  {command('plan', output, '--measure')}\n  {command('run', output)}")
