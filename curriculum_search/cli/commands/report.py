from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from curriculum_search.cli.console import say
from curriculum_search.cli.options import AsJson, ClusterFile, StudyFolder, TrustPlugins
from curriculum_search.cli.report_files import Outputs, show
from curriculum_search.next_steps import export_command
from trainers.errors import InputError

if TYPE_CHECKING:
    from curriculum_search.report.findings import Findings
    from curriculum_search.study.study import Study


def report(
    folder: StudyFolder,
    test: Annotated[bool, Option("--test", help="Score the contenders on the test sets.")] = False,
    shallow: Annotated[
        bool, Option("--shallow", help="With --test, train a one-layer AT student to race too.")
    ] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the trials here.")] = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write the tables here.")] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Write the plots, as PDF.")] = None,
    translations: Annotated[
        Path | None, Option(metavar="DIR", help="Write each contender's translations.")
    ] = None,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Show the leaderboard and the verdict, and write report.html. The study may be running."""
    outputs = Outputs(csv, latex, figures, translations)
    if shallow and not test:
        raise InputError("--shallow adds a row to the table of --test. Give that too.")
    if cluster:
        from curriculum_search.cli import on_cluster
        from curriculum_search.cluster.remote import Head

        on_cluster.report(Head(cluster), folder, outputs, test, as_json, trust_plugins, shallow)
        return
    from curriculum_search.report.findings import Findings
    from curriculum_search.report.page import PAGE, write_page
    from curriculum_search.study.study import Study

    outputs.check(folder / PAGE)
    findings = Findings(study := Study.open(folder, trust_plugins and test))
    if test:
        _score_on_test(study, findings, trust_plugins, shallow)
    outputs.write(findings)
    try:
        page = write_page(findings)
    except OSError as error:  # a colleague's study can still be read
        page = None
        say(f"Warning: {error.filename} cannot be written: {error.strerror}.")
    show(findings, as_json, page)
    if findings.best and not as_json:
        say(f"To export the best:\n  {export_command(folder, study.description.has_plugins)}")


def _score_on_test(
    study: "Study", findings: "Findings", trust_plugins: bool, shallow: bool
) -> None:
    if not findings.test_splits:
        shared = " that all its recipes share" if study.description.compared else ""
        raise InputError(
            f"The study in {study.out} has no data.test{shared}. "
            "Use `evaluate` on a trained export."
        )
    if study.is_running() or not findings.best or not all(t.finished for t in study.trials):
        raise InputError(
            f"The study in {study.out} has not ended, and the test set must not sway its choice. "
            "Let `run` finish first."
        )
    from curriculum_search.cli.bars import Bars
    from curriculum_search.racing import Racer
    from curriculum_search.tracking.tracker import Tracker
    from curriculum_search.verdict.race import store_race
    from curriculum_search.verdict.test_sets import score_run
    from trainers.plugins import require_trust

    objectives = (trial.sample.trajectory.objective for trial in findings.testable)
    if study.metric.source_digest or any(objective.source_digest for objective in objectives):
        require_trust(study.out, trust_plugins)
    for place, trial in enumerate(findings.testable, 1):
        say(f"Scoring run {place} of {len(findings.testable)} on the test data.")
        score_run(study, trial)
    say("Scoring the teacher and NPD, and timing each system.")
    with Bars() as bars:
        racer = Racer(
            study, findings.contenders, findings.best, findings.test_splits[0], bars.watch
        )
        store_race(study, findings.contenders, racer.race(shallow))
    Tracker(study).fill_in()
