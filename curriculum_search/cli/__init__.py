"""The command line. Each command imports what is heavy only once it runs."""

import signal
import sys
from typing import Annotated

import typer

from curriculum_search.cli.commands import (
    clean,
    compare,
    convert,
    doctor,
    evaluate,
    export,
    init,
    plan,
    prepare,
    report,
    run,
    stop,
    train,
    translate,
    ui,
)
from curriculum_search.cli.console import say, show_warnings
from curriculum_search.error_records import print_record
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
    run.run,
    compare.compare,
    init.init,
    plan.plan,
    prepare.prepare,
    report.report,
    ui.ui,
    export.export,
    train.train,
    translate.translate,
    evaluate.evaluate,
    convert.convert,
    stop.stop,
    clean.clean,
    doctor.doctor,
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
        print_record(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
