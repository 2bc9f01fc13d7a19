"""A comparison: recipes that are trained on the same seeds. A study is of one, or of a space."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curriculum_search.space.ranges import Range
from curriculum_search.space.space import Space
from trainers.config.recipe import Recipe
from trainers.errors import InputError

if TYPE_CHECKING:
    from trainers.data.dataset import Dataset
    from trainers.data.text import Text

MOST_RECIPES = 50
FIRST_SEED = "the first seed"
PAST_THE_SEARCH = 1000
"""A search chose its winner on the recipe's seed and the next few. A comparison starts above."""


class Comparison:
    ranges: Mapping[str, Range] = {}

    def __init__(
        self, recipes: Mapping[str, Space], seeds: int, first_seed: int | None = None
    ) -> None:
        """The first recipe gives the metric and the workers."""
        highest = max(space.typical.recipe.training.seed for space in recipes.values())
        self.first_seed = (highest + PAST_THE_SEARCH) % 2**31 if first_seed is None else first_seed
        self.compared, first = recipes, next(iter(recipes.values()))
        for space in recipes.values():
            space.only_recipe()
            if _metric(space) != _metric(first):
                raise space.file.error(
                    "search.metric", f"{first.file.path} has another. Give them the same"
                )
        self.name = comparison_name([space.file.path.name for space in recipes.values()])
        self.typical, self.metric = first.typical, first.metric
        unsearched = {"scales": (1,), "early_stopping": False, "baselines": False, "start_with": ()}
        own = {"confirm_seeds": seeds, "max_latency_ms": None}
        self.search = first.search.model_copy(update=unsearched | own)

    @classmethod
    def load(
        cls,
        files: Sequence[str],
        seeds: int,
        data: Path | None,
        overrides: Sequence[str],
        begun: Mapping[str, Any] | None = None,
    ) -> Self:
        """`begun` is the definition of a comparison to go on with, in its formats and seeds."""
        if not 2 <= len(files) <= MOST_RECIPES:
            raise InputError(f"Give from 2 to {MOST_RECIPES} recipes to compare.")
        begun, named = begun or {}, zip(_names(files), files, strict=True)
        spaces = {
            name: Space.load(file, data, overrides, {"version": begun.get(f"{name}'s version")})
            for name, file in named
        }
        return cls(spaces, seeds, begun.get(FIRST_SEED))

    def sized(self, datasets: Sequence["Dataset"]) -> "Comparison":
        pairs = zip(self.compared.items(), datasets, strict=True)
        sized = {name: space.sized([dataset]) for (name, space), dataset in pairs}
        return Comparison(sized, self.search.first_seeds, self.first_seed)

    @property
    def recipes(self) -> list[Recipe]:
        return [space.typical.recipe for space in self.compared.values()]

    def check_texts(self) -> "list[Text]":
        """Each recipe's text."""
        read: dict[tuple[str, bool], Text] = {}
        texts = []
        for space in self.compared.values():
            space.require_libraries()
            recipe = space.typical.recipe
            files = repr(
                (
                    recipe.data,
                    recipe.start_from,
                    recipe.teacher.path,
                    recipe.teacher.prompt,
                    recipe.pretrain,
                )
            )
            # A text that has the teacher of `start_from` also serves recipes that need none.
            needs_start_teacher = bool(recipe.start_from) and recipe.needs_teacher
            text = read.get((files, True)) or read.get((files, needs_start_teacher))
            if text:
                space.check_given_models()
            else:
                text = read[files, needs_start_teacher] = space.check_text()
            texts.append(text)
            first = next(iter(self.compared.values())).file.path
            if text.digests["valid"] != texts[0].digests["valid"]:
                problem = f"{first} has another validation text. Give them the same data.valid"
                raise space.file.error("data", problem)
            if text.bleu_tokenizer != texts[0].bleu_tokenizer:
                problem = f"{first} has another, so their BLEU would not compare. Make them equal"
                raise space.file.error("data.bleu_tokenizer", problem)
        return texts

    def definition(self) -> dict[str, Any]:
        own = {
            f"{name}'s {key}": value
            for name, space in self.compared.items()
            for key, value in space.definition().items()
            if not key.startswith("search.")
        }
        shared = {FIRST_SEED: self.first_seed, "search.metric": self.search.metric}
        return {"the recipes": list(self.compared)} | shared | own


SpaceOrComparison = Space | Comparison
"""What a study is of."""


def comparison_name(files: Sequence[str]) -> str:
    return "-vs-".join(Path(file).stem for file in files)[:60]


def _metric(space: Space) -> tuple[object, ...]:
    return space.metric.name, space.metric.source_digest


def _names(files: Sequence[str]) -> list[str]:
    """The files' stems, or as much more as tells them apart."""
    stems = [Path(file).stem for file in files]
    names = [
        stem if stems.count(stem) == 1 else file for stem, file in zip(stems, files, strict=True)
    ]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
