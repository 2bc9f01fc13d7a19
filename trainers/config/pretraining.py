"""The `pretrain` section of a recipe: a starting point that is learnt from other languages."""

from typing import Annotated, Literal, Self

from pydantic import Field, Strict, model_validator

from trainers.data.settings import Pairing
from trainers.settings import Fraction, PositiveCount, PositiveNumber, Settings, Switch

Method = Literal["none", "multitask", "meta"]
DEFAULT_METHOD: Method = "multitask"
META_KEYS = {"inner_rate", "inner_steps", "second_order"}


class Pretrain(Settings):
    corpora: Annotated[tuple[Pairing, ...], Field(min_length=1)]
    method: Method = DEFAULT_METHOD
    steps: PositiveCount = 2000
    """Batches, inner ones included, so that the methods cost the same."""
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

    @property
    def batches_per_update(self) -> int:
        return self.inner_steps + 1 if self.method == "meta" else 1

    @property
    def updates(self) -> int:
        return self.steps // self.batches_per_update
