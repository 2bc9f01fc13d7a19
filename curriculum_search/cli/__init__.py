"""The command line. Each command imports its heavy dependencies only when it runs."""

import sys
from typing import Annotated

import typer

from curriculum_search.cli.console import command_context, print_stderr
from curriculum_search.cli.maintenance import clean, doctor, stop
from curriculum_search.cli.models import convert, evaluate, translate
from curriculum_search.cli.results import export, report, ui
from curriculum_search.cli.studies import compare, init, plan, prepare, run
from curriculum_search.cli.training import train
from trainers.errors import InputError, TrainingError

app = typer.Typer(
    help="Search the training curriculum of a non-autoregressive translation model.",
    epilog="Start with `curriculum-search run`: a demo that needs no data. On your own corpus: "
    "`curriculum-search run --train PATH --source de --target en`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run,
    compare,
    init,
    plan,
    prepare,
    report,
    ui,
    export,
    train,
    translate,
    evaluate,
    convert,
    stop,
    clean,
    doctor,
):
    app.command()(command)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"curriculum-search {version('curriculum-search')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(commands: typer.Typer = app) -> None:
    """Run a command. Exit with status 2 if its input is refused, and 1 if its work fails."""
    try:
        with command_context():
            commands(prog_name="curriculum-search")
    except (InputError, TrainingError) as error:
        from curriculum_search.cluster.remote import print_error_record

        print_stderr(f"Error: {error}")
        print_error_record(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
