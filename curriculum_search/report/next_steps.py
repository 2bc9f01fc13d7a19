"""The commands that take a study's best trial to a model."""

import os
import shlex
import sys
from collections.abc import Container, Sequence
from pathlib import Path

AGAIN = "CURRICULUM_SEARCH_SUBMITTED_AS"


def command(*words: object) -> str:
    """A command line to copy."""
    return shlex.join(["curriculum-search", *map(str, words)])


def own_command() -> str:
    """What the user typed to start this process, or the batch job that it is."""
    return os.environ.get(AGAIN) or command(*sys.argv[1:])


def without_options(words: Sequence[str], options: Container[str]) -> list[str]:
    """A command's words, less these options and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [
        w for before, w in pairs if before not in options and w.partition("=")[0] not in options
    ]


def export_command(out: Path, has_plugins: bool, cluster: Path | None = None) -> str:
    there = ["--cluster", cluster] * bool(cluster)
    return command("export", out, "-o", "best.yaml", *there, *["--trust-plugins"] * has_plugins)


def train_command(recipe: Path, store: str) -> str:
    """With the study's store, it finds the teacher and whatever else was trained."""
    return command("train", recipe, "--out", f"{recipe.stem}-model", "--store", store)
