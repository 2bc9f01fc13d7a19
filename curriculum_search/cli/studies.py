"""The commands that set up and run a study: `run`, `compare`, `init`, `plan` and `prepare`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curriculum_search.cli.console import print_json, print_stderr, resumable
from curriculum_search.cli.options import (
    AsJson,
    ClusterFile,
    DataFolder,
    DryRun,
    Hours,
    Overrides,
    Slurm,
    Source,
    SpaceName,
    StoreAddress,
    Target,
    Test,
    Train,
    Valid,
    check_launch_options,
)
from curriculum_search.formatting import format_command, typed_command
from trainers.errors import InputError

if TYPE_CHECKING:
    from curriculum_search.runner.request import StudyRequest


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
    origin: Annotated[
        Path | None,
        typer.Option("--from", metavar="OLD", help="Take over this study's store and trials."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Short for --set search.trials=N.")
    ] = None,
    hours: Hours = None,
    scale: Annotated[
        float | None,
        typer.Option(metavar="X", help="Shrink the space's steps and model, to try it."),
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    cluster: ClusterFile = None,
    slurm: Slurm = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search a space of schedules and settings, and report the best model.

    With --train, --source and --target in place of SPACE, it picks a space for that corpus. With
    neither, it runs the demo. Again with the same --out, it resumes, or goes on to higher limits.
    """
    overrides = list(overrides or [])
    if trials:
        overrides.append(f"search.trials={trials}")
    has_corpus = any((train, valid, test, source, target))
    if space and has_corpus:
        raise InputError(
            f"{space} names its own data. Leave it out to use --train, or change its data with "
            "--set data.train=PATH and so on."
        )
    if has_corpus and scale is not None:
        raise InputError("--scale shrinks a given space. To size one for --train, use --hours.")
    corpus = _data_section(train, valid, test, source, target, overrides) if has_corpus else None
    with resumable():
        from curriculum_search.runner.request import StudyRequest

        request = StudyRequest(
            space=space or "demo",
            scale=scale,
            corpus=corpus,
            data=data,
            overrides=overrides,
            hours=hours,
            out=out,
            store=store,
            origin=origin,
            typed_command=typed_command(),
        )
        _launch(request, cluster, slurm, dry_run, as_json)


def compare(
    recipes: Annotated[
        list[str], typer.Argument(metavar="RECIPE...", help="Two or more files with no ranges.")
    ],
    seeds: Annotated[int, typer.Option(min=2, max=100, help="Runs of each recipe.")] = 5,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder; studies/A-vs-B by default."),
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    cluster: ClusterFile = None,
    slurm: Slurm = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Train recipes on the same seeds, and compare each one's score with the first's.

    Again with the same --out, it resumes, or goes on to more seeds.
    """
    with resumable():
        from curriculum_search.runner.request import StudyRequest

        request = StudyRequest(
            recipes=recipes,
            seeds=seeds,
            data=data,
            overrides=overrides or [],
            out=out,
            store=store,
            typed_command=typed_command(),
        )
        _launch(request, cluster, slurm, dry_run, as_json)


def _launch(
    request: "StudyRequest", cluster: Path | None, slurm: str | None, dry_run: bool, as_json: bool
) -> None:
    """Run a study here, on a cluster or as a Slurm job, and print its result."""
    from curriculum_search.cli.progress import TerminalReporter
    from curriculum_search.cli.remote import run_on_cluster, run_on_slurm
    from curriculum_search.cli.results import (
        ReportOutputs,
        print_next_steps,
        print_result,
        report_from_head,
    )
    from curriculum_search.cluster.remote import HeadNode
    from curriculum_search.cluster.slurm import SbatchOptions
    from curriculum_search.report.page import PAGE_FILE
    from curriculum_search.runner import run_study
    from curriculum_search.runner.resolver import read_description

    check_launch_options(cluster, slurm, dry_run)
    if slurm is not None:
        run_on_slurm(request, SbatchOptions(slurm), dry_run)
    out = request.folder
    head = HeadNode.from_cluster_file(cluster) if cluster else None
    if head:
        run_on_cluster(request, head)
        print_stderr("")
        report_from_head(head, out, ReportOutputs(), as_json=as_json)
    else:
        with TerminalReporter() as reporter:
            findings = run_study(request, reporter)
        print_stderr("")
        print_result(findings, as_json, out / PAGE_FILE)
        if not findings.best:
            raise typer.Exit(1)
    print_next_steps(out, read_description(out, head), cluster)


def _data_section(
    train: list[str] | None,
    valid: str | None,
    test: str | None,
    source: str | None,
    target: str | None,
    overrides: list[str],
) -> dict[str, Any]:
    """Return the `data` section that the corpus options stand for."""
    corpora = train[0] if train and len(train) == 1 else train
    section = {"source": source, "target": target, "train": corpora, "valid": valid, "test": test}
    missing = [
        f"--{key}"
        for key in ("source", "target", "train")
        if not section[key]
        and not any(override.startswith(f"data.{key}") for override in overrides)
    ]
    if missing:
        raise InputError(
            f"Give {' and '.join(missing)} too, as in --train corpus.tsv --source de --target en."
        )
    return {key: value for key, value in section.items() if value}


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
    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.runner.request import StudyRequest
    from curriculum_search.runner.resolver import Resolver

    overrides = overrides or []
    corpus = _data_section(train, valid, test, source, target, overrides)
    if output.exists():
        raise InputError(f"{output} exists. Choose another name with -o.")
    with tempfile.TemporaryDirectory() as store, ProgressBars() as bars:
        request = StudyRequest(
            corpus=corpus, data=data, overrides=overrides, hours=hours, store=store
        )
        resolver = Resolver(request, bars.on_progress)
        starter = resolver.starter(fit_hours=hours is not None)
    resolver.log_first_pairs()
    print_stderr(starter.explanation())
    starter.write(output)
    print_stderr(f"Wrote {output}. Next:")
    print_stderr(
        f"  {format_command('plan', output, '--measure')}\n  {format_command('run', output)}"
    )


def plan(
    space: SpaceName,
    data: DataFolder = None,
    overrides: Overrides = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time a few steps on the data, to estimate hours.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a recipe's stages, or a space's size, steps and disk."""
    from curriculum_search import plan as planning
    from curriculum_search.space.space import Space

    loaded_space = Space.load(space, data, overrides or [])
    summary = planning.plan(loaded_space)
    if measure:
        from curriculum_search.cli.progress import ProgressBars
        from curriculum_search.runner.resolver import measure_timing
        from curriculum_search.space.corpus import check_text
        from trainers.store import open_store

        with tempfile.TemporaryDirectory() as store, ProgressBars() as bars:
            timing = measure_timing(
                loaded_space, check_text(loaded_space), open_store(store), bars.on_progress
            )
        summary |= {
            "device": timing.device,
            "seconds_per_step": timing.student_step_seconds,
            "device_hours": timing.training_seconds(loaded_space, summary["steps"]) / 3600,
            "corpus_bytes": timing.corpus_bytes,
        }
        if loaded_space.ranges:
            summary |= {
                "workers": timing.workers,
                "hours": timing.wall_seconds(loaded_space) / 3600,
            }
    if as_json:
        print_json(summary)
    else:
        print("\n".join(_format_plan(summary)))
    for warning in summary["warnings"]:
        print_stderr(f"Warning: {warning}")


def _format_plan(summary: dict[str, Any]) -> list[str]:
    """Return the lines that `plan` prints for the summary of a recipe or of a search space."""
    from curriculum_search.formatting import format_bytes, format_duration
    from curriculum_search.plan import TrialCounts, describe_counts
    from curriculum_search.study.display import K_DEFINITION

    if "stages" in summary:
        lines = [f"{'from step':>10} {'to step':>10}  k"]
        for stage in summary["stages"]:
            group_sizes = ", ".join(map(str, stage["ks"]))
            lines.append(f"{stage['start']:>10,} {stage['end']:>10,}  {group_sizes}")
        lines.append(f"{K_DEFINITION}.")
        lines.append(f"The model has {summary['parameters']:,} parameters.")
    else:
        samples = (
            f"{summary['size']:,} distinct combinations"
            if summary["size"]
            else "Over 1,000 combinations"
        )
        lines = [
            f"{samples} of {', '.join(summary['searched'])}.",
            f"A study runs {describe_counts(TrialCounts(**summary['trials']))}.",
            f"Before any reuse of checkpoints: {summary['steps']:,} steps, and "
            f"{format_bytes(summary['disk_bytes'])} of models and checkpoints.",
        ]
    if summary["pretrain_batches"]:
        lines.append(f"Pre-training takes {summary['pretrain_batches']:,} batches in all.")
    if summary["teacher_steps"]:
        if summary["teachers"] > 1:
            subject = f"Each of {summary['teachers']} teachers takes up to"
        else:
            subject = "The teacher, an autoregressive model, takes"
        lines.append(f"{subject} {summary['teacher_steps']:,} steps first.")
    if "device_hours" in summary:
        lines.append(
            f"A step takes {1000 * summary['seconds_per_step']:.0f} ms on this "
            f"{summary['device']}, so training takes "
            f"{format_duration(3600 * summary['device_hours'])} of one worker at most. "
            f"Decoding adds to that. The corpora take {format_bytes(summary['corpus_bytes'])}."
        )
    if "hours" in summary:
        lines.append(
            f"With decoding, and {summary['workers']} at a time, the study should take "
            f"{format_duration(3600 * summary['hours'])} at most."
        )
    return lines


def prepare(
    space: SpaceName,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    as_json: AsJson = False,
) -> None:
    """Read, check and encode the data."""
    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.space.corpus import check_text
    from curriculum_search.space.space import Space
    from trainers.data import dataset
    from trainers.inputs import check_length_settings
    from trainers.store import open_store

    loaded_space = Space.load(space, data, overrides or [])
    with ProgressBars("Reading the corpus"):
        text = check_text(loaded_space)
    text.notes.log_infos()
    with tempfile.TemporaryDirectory() as temp_dir, ProgressBars() as bars:
        destination = open_store(store or Path(temp_dir))
        with destination.lease():
            prepared = dataset.prepare(text, destination, bars.on_progress)
        recipes = loaded_space.with_corpus_defaults(prepared.length_ratio_p99).recipes
        check_length_settings(recipes, prepared)
    if as_json:
        print_json(prepared.splits)
        return
    for split, summary in prepared.splits.items():
        dropped = "".join(
            f", {count:,} dropped as {reason.replace('_', ' ')}"
            for reason, count in summary["dropped"].items()
        )
        print(f"{split}: {summary['pairs']:,} pairs{dropped}; digest {summary['digest'][:16]}")
