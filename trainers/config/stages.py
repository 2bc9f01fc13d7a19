"""A custom schedule, `curriculum.stages`: its entries, and how many steps each one gets.

A stage's length is its `steps`, or its `share` of the total. The rest stage gives neither, and
takes the steps that the others leave. If every stage gives `steps`, their sum is the total.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import fsum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from trainers.config.sections import FiniteK
from trainers.curriculum.schedule import Targets, TaskMix
from trainers.settings import Count, Number, Settings, Share


class StageSettings(Settings):
    """An entry of `curriculum.stages`: its length, and the tasks that share its batches."""

    steps: Count | None = None
    share: Share | None = None
    ks: Annotated[tuple[FiniteK | Literal["N"], ...], Field(min_length=1)]
    weights: tuple[Number, ...] | None = None
    targets: Targets | None = None

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.steps is not None and self.share is not None:
            raise ValueError("steps and share are both given; remove one")
        return self

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        weights = self.weights
        if weights is not None and not (len(weights) == len(set(self.ks)) == len(self.ks)):
            raise ValueError(
                f"give one of the weights for each k of {list(self.ks)}, and no k twice"
            )
        if weights is not None and not any(weights):
            raise ValueError("the weights are all zero; raise one")
        return self

    @model_serializer(mode="wrap")
    def _omit_unset(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in handler(self).items() if value is not None}

    @property
    def takes_rest(self) -> bool:
        return self.steps is None and self.share is None

    @property
    def task_mix(self) -> TaskMix:
        return TaskMix.of(self.ks, self.weights, self.targets)


def steps_of_share(share: float, total: int) -> int:
    """Return a share of `total`, rounded down so that shares which sum to 1 cannot overfill it."""
    return int(round(share * total, 6))


def check_single_rest_stage(stages: Sequence[StageSettings]) -> None:
    """Raise ValueError if several stages give no length."""
    indices = [index for index, stage in enumerate(stages) if stage.takes_rest]
    if len(indices) > 1:
        raise ValueError(
            f"stages {indices[0]} and {indices[1]} both give neither steps nor share, and only one "
            "stage can take the rest of total_steps; give the others a length"
        )


def check_stages_fill(stages: Sequence[StageSettings], total: int) -> None:
    """Raise ValueError unless the stages, with any rest stage, take exactly `total` steps."""
    total_share = fsum(stage.share or 0 for stage in stages)
    if round(total_share * total, 6) > total:
        raise ValueError(f"the stages' shares sum to {total_share:.10g}, over 1; lower one")
    taken = round(sum(stage.steps or 0 for stage in stages) + total_share * total, 6)
    if taken > total:
        raise ValueError(
            f"the stages take {taken:.10g} steps, which do not fit in total_steps ({total}); "
            "shorten a stage or raise total_steps"
        )
    if taken < total and not any(stage.takes_rest for stage in stages):
        raise ValueError(
            f"the stages take only {taken:.10g} of total_steps ({total}); leave out one stage's "
            "share or steps, so that it takes the rest"
        )


def stage_lengths(stages: Sequence[StageSettings], total: int) -> list[int]:
    """Return each stage's steps. `total` is what shares and the rest stage refer to."""
    shares = [stage.share or 0 for stage in stages]
    # Running sums are rounded, and not each share, so that rounding errors do not add up.
    boundaries = [steps_of_share(fsum(shares[:count]), total) for count in range(len(stages) + 1)]
    lengths = [
        end - start if stage.steps is None else stage.steps
        for stage, (start, end) in zip(stages, pairwise(boundaries), strict=True)
    ]
    rest = total - sum(lengths)
    return [
        rest if stage.takes_rest else length for stage, length in zip(stages, lengths, strict=True)
    ]


def resized_lengths(lengths: Sequence[int], total: int) -> list[int]:
    """Return lengths in the same proportions that sum to `total`."""
    old_total = sum(lengths)
    boundaries = [round(step * total / old_total) for step in accumulate(lengths, initial=0)]
    return [end - start for start, end in pairwise(boundaries)]


def resized_stages(
    stages: Sequence[StageSettings], old_total: int, total: int
) -> list[dict[str, Any]]:
    """Return the values of stages that fill `total` steps as these fill `old_total`."""
    values = [stage.model_dump() for stage in stages]
    with_steps = [stage for stage in values if "steps" in stage]
    if len(with_steps) == len(stages):
        lengths = resized_lengths([stage["steps"] for stage in values], total)
        return [stage | {"steps": steps} for stage, steps in zip(values, lengths, strict=True)]
    for stage in with_steps:
        stage["steps"] = stage["steps"] * total // old_total
    if with_steps and total != old_total and not any(stage.takes_rest for stage in stages):
        # Rounding down may leave a few steps over, so the longest share becomes the rest stage.
        with_share = [stage for stage in values if "share" in stage]
        del max(with_share, key=lambda stage: stage["share"])["share"]
    return values
