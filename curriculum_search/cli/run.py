import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curriculum_search.cli.init import data_section
from curriculum_search.cli.interrupts import resumable
from curriculum_search.cli.options import (
    AsJson,
    ClusterFile,
    DataFolder,
    Hours,
    Overrides,
    Source,
    StoreAddress,
    Target,
    Test,
    Train,
    Valid,
)
from curriculum_search.cli.output import command, say
from trainers.errors import InputError, TrainingError, explained

if TYPE_CHECKING:
    from curriculum_search.cli.place import Place
    from curriculum_search.report.findings import Findings
    from curriculum_search.space.space import Space
    from curriculum_search.study.description import Description
    from trainers.store import Writer


def run(
    space: Annotated[
        str | None,
        typer.Argument(metavar="[SPACE]", help="A YAML file, or the name of a ready-made space."),
    ] = None,
    train: Train = None,
    valid: Valid = None,
    test: Test = None,
    source: Source = None,
    target: Target = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder; studies/SPACE by default."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Short for --set search.trials=N.")
    ] = None,
    hours: Hours = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    cluster: ClusterFile = None,
    as_json: AsJson = False,
) -> None:
    """Search a space: prepare, teacher, distil, search, confirm, report.

    With --train, --source and --target in place of SPACE, it picks a space for that corpus. With
    neither, it runs the demo. Again with the same --out, it resumes, or goes on to higher limits.
    """
    changes = [*(overrides or []), *([f"search.trials={trials}"] if trials else [])]
    has_corpus = any((train, valid, test, source, target))
    if space and has_corpus:
        raise InputError(
            f"{space} names its own data. Leave it out to use --train, or change its data with "
            "--set data.train=PATH and so on."
        )
    with resumable():
        from curriculum_search.cli import spaces
        from curriculum_search.cli.place import Place

        deadline, place = spaces.deadline(hours, cluster), Place(out, store, cluster)
        if has_corpus:
            section = data_section(train, valid, test, source, target, changes)
            editions = spaces.for_corpus(section, data or Path(), changes, place, deadline)
        else:
            editions = spaces.named(space or "demo", data, changes, place, deadline)
        if place.head:
            _run_on(place, editions, as_json)
            there, reuse = ["--cluster", str(cluster)], []
        else:
            there, reuse = [], ["--store", _run_here(place, editions, as_json)]
    out = place.out
    trust = ["--trust-plugins"] * bool(editions[0].file.registry.plugins)
    say(
        "\nNext:\n"
        f"  {command('ui', out, *there)}\n"
        f"  {command('export', out, '-o', 'best.yaml', *there, *trust)}\n"
        f"  {command('train', 'best.yaml', '--out', 'best-model', *reuse)}"
    )


def _run_on(place: "Place", editions: "list[Space]", as_json: bool) -> None:
    from curriculum_search.cli import on_cluster

    assert place.head
    text = editions[0].check_text(place.recogniser)
    on_cluster.run(place.head, editions, text, place.out, place.store)
    say("")
    on_cluster.report(place.head, place.out, test=False, csv=None, as_json=as_json)


def _run_here(place: "Place", editions: "list[Space]", as_json: bool) -> str:
    """Returns the store's address."""
    from curriculum_search.cli.bars import Bars
    from curriculum_search.cli.report import show
    from curriculum_search.launched import cluster_setting
    from curriculum_search.report.page import PAGE
    from curriculum_search.study.description import describe, resuming
    from trainers.data.dataset import encode

    out, space = place.out, resuming(editions, place.out)
    text = space.check_text(place.recogniser)
    description = describe(space, text.key, out, place.store, cluster_setting("store"))

    def write_dataset(folder: Path) -> None:
        with Bars() as bars:
            encode(text, folder, bars.watch)

    findings = conduct(space, write_dataset, out, description, command(*sys.argv[1:]))
    say("")
    show(findings, as_json, out / PAGE)
    if not findings.best:
        raise typer.Exit(1)
    return description.store_address(out)


def conduct(
    space: "Space", write_dataset: "Writer", out: Path, description: "Description", again: str
) -> "Findings":
    """Run a study and report its progress. `again` is the command that would resume it."""
    from curriculum_search.cli.reporter import TerminalReporter
    from curriculum_search.execution.session import run_study

    _announce(space, out, description.store_address(out))
    try:
        with resumable(again), TerminalReporter(space) as reporter:
            return run_study(space, write_dataset, out, description, reporter)
    except (TrainingError, OSError) as error:
        remedy = f"Once that is mended, resume with:\n  {again}"
        raise TrainingError(f"{explained(error)}\n{remedy}") from None


def _announce(space: "Space", out: Path, store: str) -> None:
    from curriculum_search.cli.plan import trials_in_words
    from curriculum_search.plan import setup_cost, warnings
    from curriculum_search.policy.cost import trial_counts

    recipe, steps = (
        space.typical.recipe,
        sorted({sample.trajectory.steps for sample in space.survey}),
    )
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    teacher = (
        f", after a teacher of {recipe.teacher.steps:,}" if setup_cost(space)["teachers"] else ""
    )
    say(f"Searching {space.name}: {trials_in_words(trial_counts(space))}.")
    if batches := setup_cost(space)["pretrain_batches"]:
        say(f"Pre-training takes up to {batches:,} batches in all.")
    say(f"Each trial has {length} steps{teacher}. Results go to {out}, and the store is {store}.")
    if shorter := " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1]):
        say(f"Most are first trained at {shorter} of that, and only the best go on.")
    for warning in warnings(space):
        say(f"Warning: {warning}")
