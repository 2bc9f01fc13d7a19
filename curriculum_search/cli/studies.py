"""The commands that set up and run a study: `run`, `compare`, `init`, `plan` and `prepare`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from curriculum_search.cli.console import print_json, resumable, say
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
)
from curriculum_search.formatting import command
from trainers.errors import InputError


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
    if has_corpus and scale is not None:
        raise InputError("--scale shrinks a given space. To size one for --train, use --hours.")
    with resumable():
        from curriculum_search.cli import spaces
        from curriculum_search.cli.launch import launch
        from curriculum_search.cli.place import Place
        from curriculum_search.execution.budget import Deadline
        from curriculum_search.space.spec import StudySpec

        deadline = spaces.deadline(hours, elsewhere=bool(cluster) or slurm is not None)
        place = Place(out, store, cluster, origin, slurm, dry_run)
        if has_corpus:
            section = spaces.data_section(train, valid, test, source, target, changes)
            subject = spaces.for_corpus(section, data or Path(), changes, place, deadline)
        else:
            subject = spaces.named(space or "demo", data, changes, place, deadline, scale)
        limit = None
        if deadline:
            is_resumed = place.begun is not None
            limit = Deadline(deadline, not spaces.sets_trials(changes), stops_jobs=is_resumed)
        launch(place, StudySpec(subject), as_json, limit)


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
    """Train recipes on the same seeds, and give each one's lead over the first.

    Again with the same --out, it resumes, or goes on to more seeds.
    """
    with resumable():
        from curriculum_search.cli.launch import launch
        from curriculum_search.cli.place import Place
        from curriculum_search.space.spec import StudySpec, comparison_name

        (place := Place(out, store, cluster, None, slurm, dry_run)).choose_folder(
            comparison_name(recipes)
        )
        begun = before.definition if (before := place.begun) else None
        launch(
            place, StudySpec.load_comparison(recipes, seeds, data, overrides or [], begun), as_json
        )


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
    from curriculum_search.space.corpus import check_text
    from curriculum_search.space.starter import Starter, command_line
    from trainers.environment import has_gpu

    section = spaces.data_section(train, valid, test, source, target, overrides or [])
    deadline = spaces.deadline(hours)
    if output.exists():
        raise InputError(f"{output} exists. Choose another name with -o.")
    starter = Starter(command_line(section, data or Path(), overrides or []), has_gpu())
    if deadline:
        starter = spaces.fitted(starter, overrides or [], deadline)
    say(starter.explanation())
    check_text(starter.space())
    starter.write(output)
    say(f"Wrote {output}. Next:")
    say(f"  {command('plan', output, '--measure')}\n  {command('run', output)}")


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
    from curriculum_search.space.corpus import check_text
    from curriculum_search.space.space import Space

    loaded = Space.load(space, data, overrides or [])
    found = planning.plan(loaded)
    if measure:
        from curriculum_search.cli.spaces import timed

        timing = timed(loaded, check_text(loaded))
        found |= {
            "device": timing.device,
            "seconds_per_step": timing.student_step,
            "device_hours": timing.training_seconds(loaded, found["steps"]) / 3600,
            "corpus_bytes": timing.corpus_bytes,
        }
        if loaded.ranges:
            found |= {"workers": timing.workers, "hours": timing.wall_seconds(loaded) / 3600}
    if as_json:
        print_json(found)
    else:
        print("\n".join(_lines(found)))
    for warning in found["warnings"]:
        say(f"Warning: {warning}")


def _lines(found: dict[str, Any]) -> list[str]:
    from curriculum_search.cli.announce import trials_in_words
    from curriculum_search.formatting import duration, size
    from curriculum_search.plan import Counts

    if "stages" in found:
        lines = [f"{'from':>10} {'to':>10}  k"]
        for stage in found["stages"]:
            ks = ", ".join(map(str, stage["ks"]))
            lines.append(f"{stage['start']:>10,} {stage['end']:>10,}  {ks}")
        lines.append(f"The model has {found['parameters']:,} parameters.")
    else:
        samples = (
            f"{found['size']:,} distinct samples" if found["size"] else "Over 1,000 combinations"
        )
        lines = [
            f"{samples} of {', '.join(found['searched'])}.",
            f"A study runs {trials_in_words(Counts(**found['trials']))}.",
            f"Before any steps are shared: {found['steps']:,} steps, and "
            f"{size(found['disk_bytes'])} of models and checkpoints.",
        ]
    if found["pretrain_batches"]:
        lines.append(f"Pre-training takes {found['pretrain_batches']:,} batches in all.")
    if found["teacher_steps"]:
        several = f"Each of {found['teachers']} teachers takes up to"
        takes = several if found["teachers"] > 1 else "The teacher takes"
        lines.append(f"{takes} {found['teacher_steps']:,} steps first.")
    if "device_hours" in found:
        lines.append(
            f"A step takes {1000 * found['seconds_per_step']:.0f} ms on this {found['device']}, so "
            f"training takes {duration(3600 * found['device_hours'])} of one worker at most. "
            f"Decoding adds to that. The corpora take {size(found['corpus_bytes'])}."
        )
    if "hours" in found:
        lines.append(
            f"With decoding, and {found['workers']} at a time, the study should take "
            f"{duration(3600 * found['hours'])} at most."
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
    from curriculum_search.cli.progress import Bars
    from curriculum_search.space.corpus import check_text
    from curriculum_search.space.space import Space
    from trainers.data import dataset
    from trainers.inputs import check_fit
    from trainers.store import open_store

    loaded = Space.load(space, data, overrides or [])
    text = check_text(loaded)
    with tempfile.TemporaryDirectory() as scratch, Bars() as bars:
        destination = open_store(store or Path(scratch))
        with destination.lease():
            prepared = dataset.prepare(text, destination, bars.watch)
        check_fit(loaded.sized([prepared]).recipes, prepared)
    splits = prepared.splits
    if as_json:
        print_json(splits)
        return
    for split, summary in splits.items():
        dropped = "".join(
            f", {n:,} dropped as {why.replace('_', ' ')}" for why, n in summary["dropped"].items()
        )
        print(f"{split}: {summary['pairs']:,} pairs{dropped}; digest {summary['digest'][:16]}")
