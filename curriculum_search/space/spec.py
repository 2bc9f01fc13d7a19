"""The specification of a study: one search space, or several fixed recipes to compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curriculum_search.space.settings import SearchSettings
from curriculum_search.space.space import Space
from trainers.config.recipe import Recipe
from trainers.errors import InputError

if TYPE_CHECKING:
    from trainers.data.dataset import Dataset

MAX_RECIPES = 50
FIRST_SEED_KEY = "the first seed"
"""The key of a comparison's first seed in its stored definition."""
COMPARISON_SEED_OFFSET = 1000
"""Added to a recipe's seed, so that a comparison avoids the seeds on which a search chose it."""


@dataclass(frozen=True)
class StudySpec:
    """The recipes of a study: `StudySpec(space)` is a search, and `comparison` a comparison."""

    space: Space
    """The space to search. In a comparison, the first recipe, with the study's search settings."""
    compared: Mapping[str, Space] = field(default_factory=dict)
    """The fixed recipes of a comparison, by name. Empty in a search."""
    first_seed: int = 0
    """In a comparison, the first of the consecutive seeds on which every recipe is trained."""

    @classmethod
    def comparison(
        cls, recipes: Mapping[str, Space], num_seeds: int, first_seed: int | None = None
    ) -> Self:
        """Compare fixed recipes on the same seeds. The first gives the metric and the workers."""
        first_space = next(iter(recipes.values()))
        for space in recipes.values():
            space.fixed_recipe()  # raises if it has a range
            if _metric_key(space) != _metric_key(first_space):
                problem = f"{first_space.file.path} has another. Give them the same"
                raise space.file.error("search.metric", problem)
        if first_seed is None:
            highest_seed = max(space.typical.recipe.training.seed for space in recipes.values())
            first_seed = (highest_seed + COMPARISON_SEED_OFFSET) % 2**31
        reference = first_space.with_search(
            scales=(1,),
            early_stopping=False,
            baselines=False,
            start_with=(),
            confirm_seeds=num_seeds,
            cost=None,
            max_latency_ms=None,
        )
        return cls(reference, recipes, first_seed)

    @classmethod
    def load_comparison(
        cls,
        files: Sequence[str],
        num_seeds: int,
        data: Path | None,
        overrides: Sequence[str],
        previous: Mapping[str, Any] | None = None,
    ) -> Self:
        """Read the recipes to compare.

        `previous` is the definition of a comparison to resume, whose formats and seeds are kept.
        """
        if not 2 <= len(files) <= MAX_RECIPES:
            raise InputError(f"Give from 2 to {MAX_RECIPES} recipes to compare.")
        previous = previous or {}
        recipes = {
            name: Space.load(file, data, overrides, {"version": previous.get(f"{name}'s version")})
            for name, file in zip(_unique_names(files), files, strict=True)
        }
        return cls.comparison(recipes, num_seeds, previous.get(FIRST_SEED_KEY))

    @property
    def spaces(self) -> list[Space]:
        """The searched space, or the compared recipes. Each has a corpus of its own."""
        return list(self.compared.values()) or [self.space]

    @property
    def name(self) -> str:
        if not self.compared:
            return self.space.name
        return comparison_name([space.file.path.name for space in self.spaces])

    @property
    def search(self) -> SearchSettings:
        return self.space.search

    @property
    def overridden_keys(self) -> list[str] | None:
        """The keys set on the command line; None unless it searches a space of the package's."""
        is_shipped = self.space.is_shipped and not self.compared
        return self.space.file.overridden if is_shipped else None

    @property
    def recipes(self) -> list[Recipe]:
        """The recipes that the study may train; of a large space, a sample of them."""
        return [recipe for space in self.spaces for recipe in space.recipes]

    def with_corpus_defaults(self, datasets: Sequence["Dataset"]) -> Self:
        """Return a copy with the corpus-dependent defaults. `datasets` matches `spaces`."""
        pairs = zip(self.compared.items(), datasets, strict=False)
        compared = {
            name: space.with_corpus_defaults(dataset.length_ratio_p99)
            for (name, space), dataset in pairs
        }
        return replace(
            self,
            space=self.space.with_corpus_defaults(datasets[0].length_ratio_p99),
            compared=compared,
        )

    def definition(self) -> dict[str, Any]:
        """Return the settings that identify the study, by dotted key, without its data."""
        if not self.compared:
            return self.space.definition()
        shared = {
            "the recipes": list(self.compared),
            FIRST_SEED_KEY: self.first_seed,
            "search.metric": self.search.metric,
        }
        return shared | {
            f"{name}'s {key}": value
            for name, space in self.compared.items()
            for key, value in space.definition().items()
            if not key.startswith("search.")
        }


def comparison_name(files: Sequence[str]) -> str:
    """Return a comparison's study name, such as `a-vs-b` for `a.yaml` and `b.yaml`."""
    return "-vs-".join(Path(file).stem for file in files)[:60]


def _metric_key(space: Space) -> tuple[object, ...]:
    """Return the metric's name and, for a plugin's metric, the hash of its source."""
    return space.metric.name, space.metric.source_digest


def _unique_names(files: Sequence[str]) -> list[str]:
    """Name each file by its stem, adding its path and then its position where names collide."""
    stems = [Path(file).stem for file in files]
    names = [
        stem if stems.count(stem) == 1 else file for stem, file in zip(stems, files, strict=True)
    ]
    return [
        f"{name} ({position})" if names.count(name) > 1 else name
        for position, name in enumerate(names, 1)
    ]
