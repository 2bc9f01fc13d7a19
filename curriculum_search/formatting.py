"""Text for messages: durations, sizes, counts, and command lines to copy."""

import os
import shlex
import sys
from collections.abc import Container, Sequence
from itertools import pairwise
from pathlib import Path

TYPED_COMMAND_VARIABLE = "CURRICULUM_SEARCH_SUBMITTED_AS"
"""The environment variable that tells a Slurm job which command the user submitted it with."""


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_bytes(num_bytes: float) -> str:
    return f"{num_bytes / 1e6:,.1f} MB" if num_bytes < 1e9 else f"{num_bytes / 1e9:,.1f} GB"


def format_count(count: float, noun: str) -> str:
    """Return a count and its noun, which is plural above one: "0.5 GPU", "2 GPUs"."""
    return f"{count:g} {noun}" if count <= 1 else f"{count:g} {noun}s"


def format_command(*args: object, **options: object) -> str:
    """Return a `curriculum-search` command line, quoted for a shell."""
    return shlex.join(["curriculum-search", *map(str, args), *option_args(**options)])


def option_args(**options: object) -> list[str]:
    """Return keywords as command-line options. True gives a flag; None and False give nothing."""
    args = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            args.append(flag)
        elif value is not None and value is not False:
            args += [flag, str(value)]
    return args


def typed_command() -> str:
    """Return the command that the user typed to start this process, or to submit its Slurm job."""
    return os.environ.get(TYPED_COMMAND_VARIABLE) or format_command(*sys.argv[1:])


def without_options(args: Sequence[str], options: Container[str]) -> list[str]:
    """Return `args` without the given options, whether as `--name value` or as `--name=value`."""
    return [
        arg
        for previous, arg in pairwise(["", *args])
        if previous not in options and arg.partition("=")[0] not in options
    ]


def export_command(out: Path, has_plugins: bool, cluster: Path | None = None) -> str:
    """Return the command that exports the best trial of the study in `out`."""
    return format_command(
        "export", out, "-o", "best.yaml", cluster=cluster, trust_plugins=has_plugins
    )


def train_command(recipe: Path, store: str) -> str:
    """Return the command that trains an exported recipe, reusing the work in a study's store."""
    return format_command("train", recipe, "--out", f"{recipe.stem}-model", "--store", store)
