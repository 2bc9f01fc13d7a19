"""Carrying out a study for `run` and `compare`, here or on a cluster's head."""

import shlex
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

import typer

from curriculum_search.cli import on_cluster, on_slurm
from curriculum_search.cli.announce import announce, expected_runs
from curriculum_search.cli.console import resumable, say
from curriculum_search.cli.place import Place
from curriculum_search.cli.progress import Bars, TerminalReporter
from curriculum_search.cli.results import Outputs, show
from curriculum_search.environment import cluster_setting
from curriculum_search.execution.budget import Deadline
from curriculum_search.execution.session import run_study
from curriculum_search.formatting import (
    command,
    export_command,
    own_command,
    train_command,
    without_options,
)
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import PAGE
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import OtherStudy, describe
from curriculum_search.study.study import Study
from trainers.data.dataset import builders
from trainers.data.text import Builder
from trainers.errors import Damaged, InputError, TrainingError, explained
from trainers.store import Writer

PLACES = ("--out", "--from", "--store")


def launch(
    place: Place, subject: StudySpec, as_json: bool, deadline: Deadline | None = None
) -> None:
    out, head = place.out, place.head
    if place.slurm:
        on_slurm.run(place.slurm, subject, place)
        return
    if head:
        on_cluster.run(head, subject, place)
        say("")
        on_cluster.report(head, out, Outputs(), as_json=as_json)
    else:
        datasets = [
            (key, partial(_build, key, build))
            for dataset, text in place.corpora(subject)
            for key, build in (builders(text).items() if text else [(dataset, None)])
        ]
        findings = run_here(
            subject, datasets, out, place.store, place.origin, own_command(), deadline
        )
        say("")
        show(findings, as_json, out / PAGE)
        if not findings.best:
            raise typer.Exit(1)
    description, cluster = place.described(out), head.file if head else None
    say(
        "\nNext:\n"
        f"  {command('ui', out, cluster=cluster)}\n"
        f"  {export_command(out, description.has_plugins, cluster)}\n"
        f"  {train_command(Path('best.yaml'), description.store_address(out))}"
    )


def run_here(
    subject: StudySpec,
    datasets: Sequence[tuple[str, Writer]],
    out: Path,
    store: str | None,
    origin: Path | None,
    again: str,
    deadline: Deadline | None = None,
) -> Findings:
    """Run a study and report its progress. `again` is the command that would resume it.

    `datasets` has a writer for the key of each corpus, and of any features.
    """
    old = Study.open(origin) if origin else None
    keys = [key for key, _ in datasets if key.startswith("datasets/")]
    store = old.store.address if old else store
    try:
        description = describe(subject, keys, out, store, cluster_setting("store"))
    except OtherStudy as refusal:
        remedy = f"To go on from its trials in a new study:\n  {_taking_over(again, out)}"
        raise InputError(f"{refusal} {remedy}") from None
    until = deadline.at if deadline and deadline.chooses_trials else None
    announce(subject, out, description.store_address(out), is_open_ended=bool(until))
    try:
        with resumable(again), TerminalReporter(expected_runs(subject), until) as reporter:
            return run_study(
                subject, dict(datasets), out, description, reporter, again, old, deadline
            )
    except (TrainingError, OSError) as error:
        remedy = f"Once that is mended, resume with:\n  {again}"
        raise TrainingError(f"{explained(error)}\n{remedy}") from None


def _build(key: str, build: Builder | None, folder: Path) -> None:
    if not build:
        raise Damaged(f"The study's corpus, {key},", "Restore it, or choose another --out.")
    with Bars() as bars:
        build(folder, bars.watch)


def _taking_over(again: str, old: Path) -> str:
    """The user's command, for a new folder beside `old`."""
    _, verb, *words = shlex.split(again)
    base = old if old.name not in ("", "..") else old.resolve()
    folders = (base.with_name(f"{base.name}-{number}") for number in count(2))
    new = next(folder for folder in folders if not folder.exists())
    return command(verb, "--out", new, "--from", old, *without_options(words, PLACES))
