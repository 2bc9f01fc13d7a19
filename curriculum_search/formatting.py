"""Text for messages: durations, sizes, counts, and command lines to copy."""

import os
import shlex
import sys
from collections.abc import Container, Sequence
from pathlib import Path


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_bytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def format_count(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count <= 1 else f"{count:g} {noun}s"


TYPED_COMMAND_VARIABLE = "CURRICULUM_SEARCH_SUBMITTED_AS"


def format_command(*words: object, **options: object) -> str:
    """A command line to copy."""
    return shlex.join(["curriculum-search", *map(str, words), *option_args(**options)])


def option_args(**options: object) -> list[str]:
    """Those that are given, as a command line has them. `True` stands for a flag."""
    words = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words


def typed_command() -> str:
    """What the user typed to start this process, or the batch job that it is."""
    return os.environ.get(TYPED_COMMAND_VARIABLE) or format_command(*sys.argv[1:])


def without_options(words: Sequence[str], options: Container[str]) -> list[str]:
    """A command's words, less these options and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [
        w for before, w in pairs if before not in options and w.partition("=")[0] not in options
    ]


def export_command(out: Path, has_plugins: bool, cluster: Path | None = None) -> str:
    return format_command(
        "export", out, "-o", "best.yaml", cluster=cluster, trust_plugins=has_plugins
    )


def train_command(recipe: Path, store: str) -> str:
    """With the study's store, it finds the teacher and whatever else was trained."""
    return format_command("train", recipe, "--out", f"{recipe.stem}-model", "--store", store)
