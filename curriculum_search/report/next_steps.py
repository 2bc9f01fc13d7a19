"""The commands that take a study's best trial to a model."""

import shlex
from pathlib import Path


def command(*words: object) -> str:
    """A command line to copy."""
    return shlex.join(["curriculum-search", *map(str, words)])


def export_command(out: Path, has_plugins: bool, cluster: Path | None = None) -> str:
    there = ["--cluster", cluster] * bool(cluster)
    return command("export", out, "-o", "best.yaml", *there, *["--trust-plugins"] * has_plugins)


def train_command(recipe: Path, store: str) -> str:
    """With the study's store, it finds the teacher and whatever else was trained."""
    return command("train", recipe, "--out", f"{recipe.stem}-model", "--store", store)
