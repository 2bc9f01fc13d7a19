"""What the benchmarks share: their recipes, and a way to time things on a machine that drifts."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from trainers.config.file import RecipeFile, with_value
from trainers.config.recipe import FORMAT_VERSION, Recipe
from trainers.config.upgrade import LEGACY_DEFAULTS
from trainers.data.dataset import Dataset, prepare
from trainers.data.pairs import read_split
from trainers.data.settings import DataConfig, ParallelFiles
from trainers.inputs import read_recipe_corpora
from trainers.store import open_store
from trainers.training.runtime import default_device

FORMAT_1 = {
    f"{section}.{key}": value
    for section in ("model", "training")
    for key, value in LEGACY_DEFAULTS[1][section].items()
}
"""The layers, optimiser and rates of `version: 1`. They are the paper's, and the peers'."""


class Bench:
    """The command line that every benchmark has."""

    def __init__(self, description: str | None, **options: dict[str, Any]) -> None:
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        parser.add_argument(
            "--corpora", type=Path, default=Path(), help="holds multi30k/ and so on"
        )
        parser.add_argument("--store", type=Path, default=Path("studies/benchmarks"))
        parser.add_argument("--threads", type=int, default=1)
        parser.add_argument("--rounds", type=int, default=5)
        parser.add_argument("--version", type=int, default=FORMAT_VERSION, help="of the defaults")
        for name, settings in options.items():
            parser.add_argument(f"--{name}", **settings)
        self.options = parser.parse_args()
        self.store = open_store(self.options.store)
        torch.set_num_threads(self.options.threads)
        device = default_device()
        cpu = torch.cpu.get_capabilities().get("cpu_name", "CPU")
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu
        print(f"{name}, {self.options.threads} thread(s), torch {torch.__version__}", flush=True)

    def reference(self, source: str = "de", target: str = "en", **sections: Any) -> Recipe:
        """The reference recipe: every default, but no dropout."""
        folder = self.options.corpora / "multi30k"
        data = {
            "source": source,
            "target": target,
            "train": folder / "train",
            "valid": folder / "val",
        }
        return self._recipe({"data": data, "model": {"dropout": 0.0}} | sections)

    def iwslt(self) -> Recipe:
        """The paper's IWSLT model and vocabulary, in batches of 4,096 tokens."""
        folder = self.options.corpora / "iwslt14-de-en"
        train = "train" if any(folder.glob("train.de*")) else "train-part"
        data = {"source": "de", "target": "en", "train": folder / train, "valid": folder / "valid"}
        return self._recipe(
            {
                "data": data | {"vocab_size": 10_000},
                "model": {"d_model": 256, "d_hidden": 256, "layers": 6, "heads": 4},
                "training": {"batch_tokens": 4096},
            }
        )

    def small_iwslt(self) -> DataConfig:
        """IWSLT with the reference vocabulary's size, and every seventh pair of validation."""
        data, folder = self.iwslt().data, self.options.store / "iwslt-valid"
        folder.mkdir(parents=True, exist_ok=True)
        rows, valid = (
            [*read_split(data, "valid")][::7],
            ParallelFiles(source=folder / "de", target=folder / "en"),
        )
        for side, path in enumerate(valid.paths):
            path.write_text("".join(f"{row[side]}\n" for row in rows), encoding="utf-8")
        return data.model_copy(update={"vocab_size": 4000, "valid": valid})

    def dataset(self, recipe: Recipe) -> Dataset:
        return prepare(read_recipe_corpora(recipe), self.store)

    def _recipe(self, values: dict[str, Any]) -> Recipe:
        return RecipeFile(Path(), values | {"version": self.options.version}).recipe()


def changed(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    """By dotted key. The teacher does not follow the student."""
    values = recipe.model_dump(by_alias=True)
    for key, value in changes.items():
        values = with_value(values, key, value)
    return Recipe.model_validate(values)


def rate(work: Callable[[], object], amount: float) -> Callable[[], float]:
    """A side for `take_turns`: how much of `amount` the work does in a second."""

    def measure() -> float:
        start = time.perf_counter()
        work()
        return amount / (time.perf_counter() - start)

    return measure


def take_turns(sides: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each side's rate in each round. A slow spell then hits all sides alike."""
    turns = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in sides}


def spread(values: list[float], form: str = ",.0f") -> str:
    """The median, then the lowest and the highest."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [one / other for one, other in zip(ours, theirs, strict=True)]
