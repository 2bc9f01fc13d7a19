"""The `pretrain` section of a recipe: a starting point that is learnt from other languages."""

from typing import Annotated, Literal, Self

from pydantic import Field, Strict, model_validator

from trainers.data.settings import Data, Pairing
from trainers.settings import Fraction, PositiveCount, PositiveNumber, Settings, Switch

Method = Literal["none", "multitask", "meta"]
DEFAULT_METHOD: Method = "multitask"
META_KEYS = {"inner_rate", "inner_steps", "second_order"}


class Pretrain(Settings):
    corpora: Annotated[tuple[Pairing, ...], Field(min_length=1)]
    method: Method = DEFAULT_METHOD
    steps: PositiveCount = 2000
    """Batches, inner ones included, so that the methods cost the same."""
    lexicon: Literal["subwords", "universal"] = "subwords"
    temperature: PositiveNumber = 5.0
    inner_rate: PositiveNumber = 0.1
    inner_steps: Annotated[int, Strict(), Field(ge=1, le=20)] = 1
    second_order: Switch = False
    # Fine-tuning often wants other values than these. Left out, they are the teacher's.
    learning_rate: PositiveNumber | None = None
    warmup_steps: PositiveCount | None = None
    dropout: Fraction | None = None

    @model_validator(mode="after")
    def _has_an_update(self) -> Self:
        if not self.updates:
            raise ValueError(
                f"steps counts batches, and one update takes {self.batches_per_update}. Raise it"
            )
        return self

    def check_lexicon(self, data: Data | Literal["demo"]) -> None:
        """Raise ValueError unless the data has what the universal lexicon is made from."""
        if data == "demo" or not (data.vectors or data.source in (data.monolingual or ())):
            source = "SOURCE" if data == "demo" else data.source
            raise ValueError(
                "pretrain.lexicon: universal needs aligned word vectors in data.vectors, or text "
                f"to learn them from, as in data.monolingual: {{{source}: PATH}}"
            )
        languages = {data.source, data.target, *(corpus.source for corpus in self.corpora)}
        if data.vectors and (missing := sorted(languages - data.vectors.keys())):
            raise ValueError(f"data.vectors has no file for {', '.join(missing)}; add one")
        if unused := sorted((data.monolingual or {}).keys() - languages):
            raise ValueError(f"no corpus is from {unused[0]}; remove it from data.monolingual")
        if any(corpus.target != data.target for corpus in self.corpora):
            raise ValueError(
                f"the universal words are those of {data.target}, so each of pretrain.corpora "
                "needs that target"
            )

    @property
    def batches_per_update(self) -> int:
        return self.inner_steps + 1 if self.method == "meta" else 1

    @property
    def updates(self) -> int:
        return self.steps // self.batches_per_update
