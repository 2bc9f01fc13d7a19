"""The command line. Each command imports what is heavy only once it runs."""

import signal
import sys
from typing import Annotated

import typer

from curriculum_search.cli.console import say, show_warnings
from curriculum_search.cli.maintenance import clean, doctor, stop
from curriculum_search.cli.models import convert, evaluate, train, translate
from curriculum_search.cli.results import export, report, ui
from curriculum_search.cli.studies import compare, init, plan, prepare, run
from trainers.errors import InputError, TrainingError, explained, is_out_of_memory
from trainers.plugins import plugin_errors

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


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"curriculum-search {version('curriculum-search')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(commands: typer.Typer = app) -> None:
    show_warnings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with plugin_errors():
            commands(prog_name="curriculum-search")
    except Exception as error:
        if not (isinstance(error, InputError | TrainingError | OSError) or is_out_of_memory(error)):
            raise
        say(f"Error: {explained(error)}")
        from curriculum_search.cluster.remote import print_record

        print_record(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
