from codecs import BOM_UTF8
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curriculum_search.cli.options import AsJson, ClusterFile, StudyFolder, TrustPlugins
from curriculum_search.cli.output import console, print_json, say
from trainers.errors import InputError

if TYPE_CHECKING:
    from curriculum_search.report.findings import Findings

TABLE_START = b"number,role,state,"


def report(
    folder: StudyFolder,
    test: Annotated[
        bool, typer.Option("--test", help="Score the winner and the baselines on the test set.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table here.")] = None,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Show the leaderboard and the verdict, and write report.html. The study may be running."""
    if csv:
        _require_table(csv)
    if cluster:
        from curriculum_search.cli import on_cluster
        from curriculum_search.execution.cluster.remote import Head

        on_cluster.report(Head(cluster), folder, test, csv, as_json, trust_plugins)
        return
    from curriculum_search.report.findings import Findings
    from curriculum_search.report.page import write_page
    from curriculum_search.study.study import Study

    findings = Findings(Study.open(folder, trust_plugins and test))
    if test:
        _score_on_test(findings, trust_plugins)
    if csv:
        findings.write_csv(csv)
    try:
        page = write_page(findings)
    except OSError as error:  # a colleague's study can still be read
        page = None
        say(f"Warning: {error.filename} cannot be written: {error.strerror}.")
    show(findings, as_json, page)


def show(findings: "Findings", as_json: bool, page: Path | None) -> None:
    from curriculum_search.report.terminal import print_findings

    if as_json:
        print_json(findings.as_json())
    else:
        print_findings(findings, console())
        if page:
            say(f"The full report is {page}")


def _require_table(path: Path) -> None:
    """--csv overwrites only a table that it wrote."""
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(100).removeprefix(BOM_UTF8).strip()
    if path.is_dir() or (start and not start.startswith(TABLE_START)):
        raise InputError(f"{path} exists, and is not an earlier table. Choose another name.")


def _score_on_test(findings: "Findings", trust_plugins: bool) -> None:
    study = findings.study
    if "test" not in study.dataset.splits:
        raise InputError(
            f"The study in {study.out} has no data.test. Use `evaluate` on a trained export."
        )
    if study.is_running() or not findings.best or not all(t.finished for t in study.trials):
        raise InputError(
            f"The study in {study.out} has not ended, and the test set must not sway its choice. "
            "Let `run` finish first."
        )
    from trainers.pipeline.pipeline import Pipeline
    from trainers.plugins import require_trust

    objectives = (trial.sample.trajectory.objective for trial in findings.chosen)
    if study.metric.source_digest or any(objective.source_digest for objective in objectives):
        require_trust(study.out, trust_plugins)
    for trial in findings.chosen:
        say(f"Scoring trial {trial.number} on the test set.")
        Pipeline(trial.recipe, study.dataset, study.store, metric=study.metric).score("test")
