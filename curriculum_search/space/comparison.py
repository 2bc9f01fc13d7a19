"""A comparison: recipes that are trained on the same seeds. A study is of one, or of a space."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curriculum_search.space.ranges import Range
from curriculum_search.space.space import Space
from trainers.errors import InputError

if TYPE_CHECKING:
    from trainers.data.text import Text

MOST_RECIPES = 50


class Comparison:
    ranges: Mapping[str, Range] = {}

    def __init__(self, recipes: Mapping[str, Space], seeds: int) -> None:
        """The first recipe gives the first seed, the metric and the workers."""
        self.compared, first = recipes, next(iter(recipes.values()))
        for space in recipes.values():
            space.only_recipe()
            if _metric(space) != _metric(first):
                raise space.file.error(
                    "search.metric", f"{first.file.path} has another. Give them the same"
                )
        self.name = "-vs-".join(space.name for space in recipes.values())[:60]
        self.typical, self.metric = first.typical, first.metric
        unsearched = {"scales": (1,), "early_stopping": False, "baselines": False, "start_with": ()}
        own = {"confirm_seeds": seeds, "max_latency_ms": None}
        self.search = first.search.model_copy(update=unsearched | own)

    @classmethod
    def load(
        cls, files: Sequence[str], seeds: int, data: Path | None, overrides: Sequence[str]
    ) -> Self:
        if not 2 <= len(files) <= MOST_RECIPES:
            raise InputError(f"Give from 2 to {MOST_RECIPES} recipes to compare.")
        spaces = [Space.load(file, data, overrides) for file in files]
        return cls(dict(zip(_names(files), spaces, strict=True)), seeds)

    def check_texts(self) -> "list[Text]":
        """Each recipe's text."""
        read: dict[str, Text] = {}
        texts = []
        for space in self.compared.values():
            space.require_libraries()
            recipe = space.typical.recipe
            files = repr((recipe.data, recipe.teacher.path, recipe.teacher.prompt, recipe.pretrain))
            texts.append(text := read.get(files) or read.setdefault(files, space.check_text()))
            first = next(iter(self.compared.values())).file.path
            if text.digests["valid"] != texts[0].digests["valid"]:
                problem = f"{first} has another validation text. Give them the same data.valid"
                raise space.file.error("data", problem)
            if text.data.bleu_tokenizer != texts[0].data.bleu_tokenizer:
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
        return {"the recipes": list(self.compared), "search.metric": self.search.metric} | own


Design = Space | Comparison
"""What a study is of."""


def _metric(space: Space) -> tuple[object, ...]:
    return space.metric.name, space.metric.source_digest


def _names(files: Sequence[str]) -> list[str]:
    """The files' stems, or as much more as tells them apart."""
    stems = [Path(file).stem for file in files]
    names = [
        stem if stems.count(stem) == 1 else file for stem, file in zip(stems, files, strict=True)
    ]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
