"""The ranges of a search space: `{choice: [...]}` and `{min, max, step, log}`.

Both kinds have the same members, and each maps itself to an Optuna distribution.
"""

import json
import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, Strict, model_validator

from trainers.caching import cached_property
from trainers.settings import PositiveCount, PositiveNumber, Settings, Switch

if TYPE_CHECKING:
    from optuna import Trial
    from optuna.distributions import BaseDistribution


BoundedInt = Annotated[int, Strict(), Field(gt=-(2**32), lt=2**32)]


class Choice(Settings):
    """A categorical range."""

    choice: Annotated[tuple[Any, ...], Field(min_length=1)]

    @property
    def options(self) -> Sequence[Any]:
        """Every value of the range."""
        return self.choice

    @property
    def extremes(self) -> Sequence[Any]:
        """The values whose validity implies that the whole range is valid."""
        return self.choice

    @property
    def is_single(self) -> bool:
        """Whether the range has only one value."""
        return len(self.choice) == 1

    @property
    def typical(self) -> Any:
        """The representative value: the first option."""
        return self.choice[0]

    def draw(self, rng: random.Random) -> Any:
        return rng.choice(self.choice)

    def matches(self, value: Any) -> list[Any]:
        """Return the options that equal `value`. 1.0 matches 1, but `True` does not."""
        return [
            option
            for option in self.choice
            if option == value and isinstance(option, bool) == isinstance(value, bool)
        ]

    def distribution(self) -> "BaseDistribution":
        """Return the Optuna distribution that `suggest` samples from."""
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution([self.to_optuna(value) for value in self.choice])

    def to_optuna(self, value: Any) -> Any:
        """Encode a value as JSON, because Optuna's categories cannot be lists."""
        return json.dumps(value, sort_keys=True)

    def suggest(self, trial: "Trial", key: str) -> Any:
        """Sample the parameter `key` with an Optuna trial."""
        categories = [self.to_optuna(option) for option in self.choice]
        return json.loads(trial.suggest_categorical(key, categories))


class Interval(Settings):
    """A range of floats: continuous on a linear or log scale, or discrete with a `step`."""

    min: Annotated[float, Strict()]
    max: Annotated[float, Strict()]
    step: PositiveNumber | None = None
    log: Switch = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}); swap them")
        if self.log and (self.step or self.min <= 0):
            raise ValueError("`log: true` needs a min above zero and no step; change one of them")
        if self.step and (self.max - self.min) / self.step > 100_000:
            raise ValueError("that is over 100,000 values; use a larger step, or none")
        return self

    @cached_property
    def options(self) -> Sequence[float] | None:
        """Every value of the range, or None if it is continuous."""
        if self.step is None:
            return [self.min] if self.min == self.max else None
        count = math.floor(round((self.max - self.min) / self.step, 9)) + 1
        return [self._round(self.min + index * self.step) for index in range(count)]

    @property
    def extremes(self) -> Sequence[float]:
        """The values whose validity implies that the whole range is valid."""
        return self.min, self.max

    @property
    def is_single(self) -> bool:
        """Whether the range has only one value."""
        return self.options is not None and len(self.options) == 1

    @property
    def typical(self) -> float:
        """The representative value: the middle of the range."""
        options = self.options
        return options[(len(options) - 1) // 2] if options else self._interpolate(0.5)

    def draw(self, rng: random.Random) -> float:
        if self.step is None:
            return self._interpolate(rng.random())
        return rng.choice(self.options or ())

    def matches(self, value: Any) -> list[Any]:
        """Return a list of the range's value that is close to `value`, or an empty one."""
        if type(value) not in (int, float) or not self.min <= value <= self.max:
            return []
        steps = round((value - self.min) / self.step) if self.step else 0
        nearest = self._round(self.min + steps * self.step if self.step else value)
        return [nearest] if math.isclose(nearest, value) and nearest <= self.max else []

    def distribution(self) -> "BaseDistribution":
        """Return the Optuna distribution that `suggest` samples from.

        A discrete range is sampled as an index into `options`, because Optuna would round the
        values differently.
        """
        from optuna.distributions import FloatDistribution, IntDistribution

        if self.options:
            return IntDistribution(0, len(self.options) - 1)
        return FloatDistribution(self.min, self.max, self.log)

    def suggest(self, trial: "Trial", key: str) -> float:
        """Sample the parameter `key` with an Optuna trial."""
        if self.options:
            return self.options[trial.suggest_int(key, 0, len(self.options) - 1)]
        return self._round(trial.suggest_float(key, self.min, self.max, log=self.log))

    def to_optuna(self, value: float) -> float:
        """Convert a value to its representation in `distribution()`."""
        if not self.options:
            return min(max(value, self.min), self.max)
        return round((value - self.min) / self.step) if self.step else 0

    def _round(self, value: float) -> float:
        """Remove floating-point error, so that 1.4 + 0.1 + 0.1 is 1.6, and clip to `max`."""
        return min(float(f"{value:.12g}"), self.max)

    def _interpolate(self, fraction: float) -> float:
        """Return the value at `fraction` of the way from `min` to `max`, on the range's scale."""
        if self.log:
            return self._round(self.min * (self.max / self.min) ** fraction)
        return self._round(self.min + (self.max - self.min) * fraction)


class IntegerInterval(Interval):
    """A range of integers, whose `step` is 1 by default."""

    min: BoundedInt
    max: BoundedInt
    step: PositiveCount | None = None

    @cached_property
    def options(self) -> Sequence[int]:
        return range(self.min, self.max + 1, self.step or 1)

    @property
    def typical(self) -> float:
        return self._interpolate(0.5) if self.log else super().typical

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import IntDistribution

        return IntDistribution(self.min, self.options[-1], self.log, self.step or 1)

    def suggest(self, trial: "Trial", key: str) -> int:
        return trial.suggest_int(key, self.min, self.options[-1], step=self.step or 1, log=self.log)

    def to_optuna(self, value: float) -> float:
        return value

    def _round(self, value: float) -> int:
        return round(value)


Range = Choice | Interval
