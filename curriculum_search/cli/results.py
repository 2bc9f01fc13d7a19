"""The commands that read a study's results: `report`, `export` and `ui`."""

import os
import socket
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from curriculum_search.cli.console import console, print_json, print_stderr
from curriculum_search.cli.options import AsJson, ClusterFile, StudyFolder, TrustPlugins
from curriculum_search.formatting import export_command, format_command, option_args, train_command
from curriculum_search.output import (
    HTML_COMMENT,
    LATEX_COMMENT,
    MANIFEST_NAME,
    OutputFile,
    check_output_paths,
    parse_manifest,
    save_outputs,
)
from curriculum_search.tracking.backend import HOST, mlflow_server
from trainers.errors import InputError

if TYPE_CHECKING:
    from curriculum_search.cluster.remote import HeadNode
    from curriculum_search.report.findings import Findings
    from curriculum_search.study.description import StudyDescription
    from curriculum_search.study.study import Study

OUTBOX = "for-laptop"
"""The folder in a study on a cluster's head where files wait to be fetched."""

OutputContents = dict[str, bytes | dict[str, bytes]]
"""Rendered outputs by option name: a file's bytes, or the bytes of a folder's files by name."""


@dataclass(frozen=True)
class ReportOutputs:
    """The files and folders that `report` should write. Each field is named for its option."""

    csv: Path | None = None
    latex: Path | None = None
    figures: Path | None = None
    translations: Path | None = None
    FOLDER_OPTIONS = ("figures", "translations")

    @property
    def paths(self) -> dict[str, Path]:
        """The path of each requested output, by its option's name."""
        return {option: path for option, path in vars(self).items() if path}

    def check(self, page: Path) -> None:
        """Raise InputError if an output or the HTML `page` is unusable, before any slow work."""
        files = [path for option, path in self.paths.items() if option not in self.FOLDER_OPTIONS]
        folders = [path for option, path in self.paths.items() if option in self.FOLDER_OPTIONS]
        # A page that cannot be written is no reason to refuse the rest.
        if page.parent.is_dir() and not page.is_dir():
            files.insert(0, page)
        check_output_paths(files, folders)

    def write(self, findings: "Findings") -> None:
        """Render the requested outputs from a study's results, and save them."""
        from curriculum_search.report import paper
        from curriculum_search.report.tables import as_csv

        contents: OutputContents = {}
        if self.csv:
            contents["csv"] = as_csv(findings.trial_rows())
        if self.latex:
            contents["latex"] = paper.latex_tables(findings).encode()
        if self.figures:
            contents["figures"] = paper.pdf_figures(findings)
        if self.translations:
            contents["translations"] = paper.translation_files(findings)
        self.save(contents)

    def save(self, contents: OutputContents) -> None:
        """Write the rendered contents of each requested output to its path."""
        outputs = []
        for option, path in self.paths.items():
            content = contents[option]
            if isinstance(content, bytes):
                comment = LATEX_COMMENT if option == "latex" else None
                outputs.append(OutputFile(path, content, comment))
            else:
                outputs += [OutputFile(path / name, data) for name, data in content.items()]
        save_outputs(outputs)
        for option in self.FOLDER_OPTIONS:
            if option in contents:
                print_stderr(f"Wrote {len(contents[option])} files in {self.paths[option]}")


def print_result(findings: "Findings", as_json: bool, page: Path | None) -> None:
    """Print a study's leaderboard and verdict, and the path of its HTML `page` if there is one."""
    from curriculum_search.report.terminal import print_findings

    if as_json:
        print_json(findings.as_json())
    else:
        print_findings(findings, console())
        if page:
            print_stderr(f"\nThe full report is {page}")


def print_next_steps(
    out: Path, description: "StudyDescription", cluster: Path | None = None
) -> None:
    """Print the commands that turn the best trial of the study in `out` into a model folder."""
    print_stderr(
        "Next: export the best model's configuration, and make a model that translates from it:\n"
        f"  {export_command(out, description.has_plugins, cluster)}\n"
        f"  {train_command(Path('best.yaml'), description.store_address(out))}\n"
        "Or compare the trials in MLflow:\n"
        f"  {format_command('ui', out, cluster=cluster)}"
    )


def report(
    folder: StudyFolder,
    test: Annotated[
        bool, Option("--test", help="Score the compared models on the test sets.")
    ] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the trials here.")] = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write the tables here.")] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Write the plots, as PDF.")] = None,
    translations: Annotated[
        Path | None, Option(metavar="DIR", help="Write each compared model's translations.")
    ] = None,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Show the leaderboard and the verdict, and write report.html. The study may be running."""
    outputs = ReportOutputs(csv, latex, figures, translations)
    if cluster:
        from curriculum_search.cluster.remote import HeadNode

        report_from_head(
            HeadNode.from_cluster_file(cluster),
            folder,
            outputs,
            test,
            as_json,
            trust_plugins,
        )
        return
    from curriculum_search.report.findings import Findings
    from curriculum_search.report.page import PAGE_FILE, write_page
    from curriculum_search.study.study import Study

    outputs.check(folder / PAGE_FILE)
    study = Study.open(folder, trust_plugins and test)
    findings = Findings(study)
    if test:
        _score_on_test(study, findings, trust_plugins)
    outputs.write(findings)
    try:
        page = write_page(findings)
    except OSError as error:  # a colleague's study can still be read
        page = None
        print_stderr(f"Warning: {error.filename} cannot be written: {error.strerror}.")
    print_result(findings, as_json, page)
    if findings.best and not as_json:
        print_next_steps(folder, study.description)


def report_from_head(
    head: "HeadNode",
    folder: Path,
    outputs: ReportOutputs,
    test: bool = False,
    as_json: bool = False,
    trust_plugins: bool = False,
) -> None:
    """Run `report` on a cluster's head, and fetch the page and the requested files."""
    from curriculum_search.report.page import PAGE_FILE

    page = Path(f"{folder.name}-{PAGE_FILE}")
    outputs.check(page)
    remote_paths = {option: folder / OUTBOX / option for option in outputs.paths}
    flags = option_args(test=test, json=as_json, trust_plugins=trust_plugins, **remote_paths)
    sys.stdout.buffer.write(head.run_cli("report", *flags, "--", folder).stdout)
    sys.stdout.flush()
    contents: OutputContents = {}
    for option, path in remote_paths.items():
        if option in ReportOutputs.FOLDER_OPTIONS:
            names = {Path(file).name for _, file in parse_manifest(head.read(path / MANIFEST_NAME))}
            contents[option] = {name: head.read(path / name) for name in sorted(names)}
        else:
            contents[option] = head.read(path)
    outputs.save(contents)
    page_copy = _save_page_copy(page, head.read(folder / PAGE_FILE))
    print_stderr(f"The full report is {page_copy}")


def _save_page_copy(path: Path, html: bytes) -> Path:
    """Save a fetched report page as `path`, or under a numbered name, and return the path used.

    No option names the page, so a file that the user may have edited is never overwritten.
    """
    page_copy = OutputFile(path, html, HTML_COMMENT)
    numbers = count(2)
    while not page_copy.is_safe_to_write:
        page_copy = OutputFile(path.with_stem(f"{path.stem}-{next(numbers)}"), html, HTML_COMMENT)
    save_outputs([page_copy])
    return page_copy.path


def _score_on_test(study: "Study", findings: "Findings", trust_plugins: bool) -> None:
    """Score a finished study's contenders on the test sets, and benchmark their decoding speed.

    The contenders are the configurations that the study's final phase compared.
    """
    if not findings.test_splits:
        qualifier = " that all its recipes share" if study.description.compared else ""
        raise InputError(
            f"The study in {study.out} has no data.test{qualifier}. "
            "Use `evaluate` on a trained export."
        )
    if study.is_running() or not findings.best or not all(trial.finished for trial in study.trials):
        raise InputError(
            f"The study in {study.out} has not ended, and the test set must not sway its choice. "
            "Let `run` finish first."
        )
    from curriculum_search.benchmarking import SpeedBenchmarkRunner
    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.tracking.sync import sync_mlflow
    from curriculum_search.verdict.speed_results import save_speed_results
    from curriculum_search.verdict.test_sets import score_on_test_sets
    from trainers.plugins import require_trust

    objectives = (trial.sample.training_spec.objective for trial in findings.testable_runs)
    if study.metric.source_digest or any(objective.source_digest for objective in objectives):
        require_trust(study.out, trust_plugins)
    for number, trial in enumerate(findings.testable_runs, 1):
        print_stderr(f"Scoring run {number} of {len(findings.testable_runs)} on the test data.")
        score_on_test_sets(study, trial)
    print_stderr("Scoring and timing each way of decoding, the teacher's included.")
    with ProgressBars("Scoring and timing") as bars:
        benchmark = SpeedBenchmarkRunner(
            study, findings.contenders, findings.best, findings.test_splits[0], bars.on_progress
        )
        save_speed_results(study, findings.contenders, benchmark.run())
    sync_mlflow(study)


def export(
    folder: StudyFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The recipe.")],
    trial: Annotated[int | None, typer.Option(min=0, help="This trial, and not the best.")] = None,
    max_latency_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="The best that takes this long a sentence.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a value, such as model.d_model=512. The teacher and the rates follow.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder that data paths in --set are relative to."),
    ] = None,
    scale: Annotated[float, typer.Option(help="Multiply the curriculum's steps.")] = 1,
    scale_teacher: Annotated[
        bool, typer.Option("--scale-teacher", help="Multiply the teacher's steps too.")
    ] = False,
    scale_warmup: Annotated[
        bool, typer.Option("--scale-warmup", help="Multiply the warm-up too.")
    ] = False,
    cluster: ClusterFile = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Write the best trial as a recipe, to train it again or at another size."""
    from curriculum_search.export import (
        best_trial_within,
        export_recipe,
        export_warnings,
        override_export,
        parse_export_warnings,
        trial_to_export,
        write_export,
    )
    from curriculum_search.study.study import Study
    from trainers.plugins import require_trust

    if trial is not None and max_latency_ms is not None:
        raise InputError("--trial and --max-latency-ms each choose the trial. Give one of them.")
    sets_data = any(assignment.startswith(("data", "pretrain")) for assignment in overrides or ())
    if data and not sets_data:
        raise InputError("--data is for the paths that --set gives. Add --set data.train=PATH.")
    if cluster:
        from curriculum_search.cluster.remote import HeadNode
        from curriculum_search.runner.resolver import read_description

        head = HeadNode.from_cluster_file(cluster)
        flags = option_args(scale=scale, scale_teacher=scale_teacher, scale_warmup=scale_warmup)
        flags += option_args(
            trial=trial, max_latency_ms=max_latency_ms, trust_plugins=trust_plugins
        )
        path = folder / OUTBOX / "export.yaml"
        head.run_cli("export", f"--output={path}", *flags, "--", folder)
        recipe = head.read(path).decode()
        description = read_description(folder, head)
    else:
        study = Study.open(folder)
        description = study.description
        # The export holds the plugins, and `train` would run them unasked.
        if description.has_plugins:
            require_trust(folder, trust_plugins)
        if max_latency_ms is None:
            exported_trial = trial_to_export(study, trial)
        else:
            exported_trial = best_trial_within(study, max_latency_ms)
        warnings = export_warnings(study, trial)
        recipe = export_recipe(study, exported_trial, scale, scale_teacher, scale_warmup, warnings)
    notes: list[str] = []
    if overrides:  # applied here even with --cluster, since its paths are this machine's
        recipe, notes = override_export(recipe, overrides, scale, scale_teacher, scale_warmup, data)
    print_stderr(f"Wrote {output}: {write_export(output, recipe)}")
    for line in (*notes, *parse_export_warnings(recipe)):
        print_stderr(line)
    print_stderr(f"Next:\n  {train_command(output, description.store_address(folder))}")


def ui(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A study or a model; by default, all of studies/."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: ClusterFile = None,
) -> None:
    """Open studies in MLflow's UI, on loopback."""
    from curriculum_search.tracking.backend import (
        prepare_database,
        shared_tracking_uri,
        ui_fragment,
    )

    if cluster:
        from curriculum_search.cli.remote import forward_mlflow
        from curriculum_search.cluster.remote import HeadNode

        _require_free_port(port)
        forward_mlflow(HeadNode.from_cluster_file(cluster), folder, port)
    uri = shared_tracking_uri()
    if uri and uri.startswith(("http", "databricks")):
        _, experiments = sync_studies(folder)
        print_stderr(f"MLflow is a server already. Open {uri}/{ui_fragment(experiments)}")
        return
    _require_free_port(port)
    database_folder, experiments = sync_studies(folder)
    print_stderr("Starting MLflow.")
    with mlflow_server(uri or prepare_database(database_folder), database_folder, port) as server:
        print_stderr(f"Open http://{HOST}:{port}/{ui_fragment(experiments)} (Ctrl-C stops MLflow)")
        if len(experiments) == 1 and not uri:
            print_stderr(
                "To keep the score columns after Back or a reload, click 'Override saved view'."
            )
        raise typer.Exit(server.wait())


def sync_studies(folder: Path | None) -> tuple[Path, list[str]]:
    """Sync the study in `folder`, or all the studies under it, to MLflow.

    Return the folder of the MLflow database, and the ids of the studies' experiments.
    """
    from curriculum_search.study.description import DESCRIPTION_FILE
    from curriculum_search.study.study import Study
    from curriculum_search.tracking.backend import DATABASE
    from curriculum_search.tracking.sync import sync_mlflow

    database_folder = folder or (Path() if Path(DESCRIPTION_FILE).exists() else Path("studies"))
    if (database_folder / DESCRIPTION_FILE).exists():
        return database_folder, sync_mlflow(Study.open(database_folder))
    study_folders = sorted(path.parent for path in database_folder.glob(f"*/{DESCRIPTION_FILE}"))
    if len(study_folders) == 1:
        return sync_studies(study_folders[0])
    if not study_folders and (database_folder / DATABASE).exists():  # from `train --mlflow`
        return database_folder, ["1"]
    if not study_folders:
        raise InputError(
            f"{database_folder} holds no study. Give the folder that `run` had as --out."
        )
    experiments = []
    for out in study_folders:
        print_stderr(f"Reading {out}.")
        try:
            experiments += sync_mlflow(Study.open(out), database_folder)
        except InputError as error:
            print_stderr(f"Warning: {out} is left out. {error}")
    return database_folder, list(dict.fromkeys(experiments))


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None
