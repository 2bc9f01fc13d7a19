"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trainers.errors import InputError

SpaceName = Annotated[
    str, Argument(metavar="SPACE", help="A YAML file, or the name of a ready-made space.")
]
StudyFolder = Annotated[Path, Argument(metavar="DIR", help="The study's output folder.")]
DataFolder = Annotated[
    Path | None,
    Option("--data", metavar="DIR", help="The folder that the data's paths are relative to."),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one value, such as curriculum.window=3."),
]
StoreAddress = Annotated[
    str | None,
    Option("--store", metavar="STORE", help="Keep and reuse work here: a folder, or s3://…"),
]
ClusterFile = Annotated[
    Path | None,
    Option("--cluster", metavar="FILE", help="On the cluster that `ray up FILE` started."),
]
Slurm = Annotated[
    str | None,
    Option("--slurm", metavar="OPTIONS", help="As a Slurm job, with these options for sbatch."),
]
DryRun = Annotated[bool, Option("--dry-run", help="With --slurm, only print the job's script.")]
Train = Annotated[
    list[str] | None,
    Option(
        "--train",
        metavar="PATH",
        help="A corpus: one file (TSV, TMX, …), or the start of two files' names. Repeatable.",
    ),
]
Valid = Annotated[
    str | None,
    Option("--valid", metavar="PATH", help="To choose on; by default, held out of --train."),
]
Test = Annotated[str | None, Option("--test", metavar="PATH", help="For `report --test`.")]
Source = Annotated[str | None, Option("--source", metavar="CODE", help="The source language.")]
Target = Annotated[str | None, Option("--target", metavar="CODE", help="The target language.")]
Hours = Annotated[
    float | None,
    Option("--hours", metavar="H", help="Search for as long as fits in H hours on this machine."),
]
TrustPlugins = Annotated[
    bool, Option("--trust-plugins", help="Let the Python plugins inside the folder run.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
BatchSize = Annotated[
    int | None, Option("--batch-size", min=1, metavar="N", help="The most sentences at once.")
]
Threads = Annotated[
    int | None, Option("--threads", min=1, max=1024, metavar="N", help="CPU threads.")
]
Npd = Annotated[
    int | None,
    Option(
        "--npd", min=1, max=100, help="Candidates for the teacher to choose from; 1 is one pass."
    ),
]
UseTeacher = Annotated[bool, Option("--teacher", help="Use the teacher, with beam search.")]
BeamSize = Annotated[
    int | None,
    Option("--beam", metavar="N", help="Beam search: the teacher's, unless the model has k = 1."),
]
GroupSize = Annotated[
    str | None, Option("--k", metavar="K", help="Write K tokens at a time, or N for all at once.")
]
Dedup = Annotated[bool | None, Option("--dedup/--no-dedup", help="Merge repeated neighbours.")]
Iterations = Annotated[
    str | None,
    Option("--iterations", metavar="N", help="Passes of refinement: a number, or adaptive."),
]


def check_launch_options(cluster: Path | None, slurm: str | None, dry_run: bool) -> None:
    """Raise InputError unless `--cluster`, `--slurm` and `--dry-run` combine."""
    if cluster and slurm is not None:
        raise InputError("--cluster and --slurm are two places to run. Give one.")
    if dry_run and slurm is None:
        raise InputError("--dry-run prints the script of --slurm. For the cost, use `plan`.")
