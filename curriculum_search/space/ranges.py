"""The two kinds of range: `{choice: [...]}` and `{min, max, step, log}`."""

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


Whole = Annotated[int, Strict(), Field(gt=-(2**32), lt=2**32)]


class Choice(Settings):
    choice: Annotated[tuple[Any, ...], Field(min_length=1)]

    @property
    def options(self) -> Sequence[Any]:
        return self.choice

    @property
    def extremes(self) -> Sequence[Any]:
        """The values that, if they are valid, vouch for the whole range."""
        return self.choice

    @property
    def is_single(self) -> bool:
        return len(self.choice) == 1

    @property
    def typical(self) -> Any:
        return self.choice[0]

    def draw(self, generator: random.Random) -> Any:
        return generator.choice(self.choice)

    def matches(self, value: Any) -> list[Any]:
        """Its own spelling of the value, if it has the value at all."""
        is_switch = isinstance(value, bool)
        return [own for own in self.choice if own == value and isinstance(own, bool) == is_switch]

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution([self.to_optuna(value) for value in self.choice])

    # As JSON, because Optuna's categories cannot be lists.
    def to_optuna(self, value: Any) -> Any:
        return json.dumps(value, sort_keys=True)

    def suggest(self, trial: "Trial", key: str) -> Any:
        return json.loads(trial.suggest_categorical(key, [self.to_optuna(v) for v in self.choice]))


class Interval(Settings):
    min: Annotated[float, Strict()]
    max: Annotated[float, Strict()]
    step: PositiveNumber | None = None
    log: Switch = False

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}); swap them")
        if self.log and (self.step or self.min <= 0):
            raise ValueError("`log: true` needs a min above zero and no step; change one of them")
        if self.step and (self.max - self.min) / self.step > 100_000:
            raise ValueError("that is over 100,000 values; use a larger step, or none")
        return self

    @cached_property
    def options(self) -> Sequence[float] | None:
        """Every value, or None where there is no end to them."""
        if self.step is None:
            return [self.min] if self.min == self.max else None
        count = math.floor(round((self.max - self.min) / self.step, 9)) + 1
        return [self._tidy(self.min + index * self.step) for index in range(count)]

    @property
    def extremes(self) -> Sequence[float]:
        return self.min, self.max

    @property
    def is_single(self) -> bool:
        return self.options is not None and len(self.options) == 1

    @property
    def typical(self) -> float:
        options = self.options
        return options[(len(options) - 1) // 2] if options else self._between(0.5)

    def draw(self, generator: random.Random) -> float:
        if self.step is None:
            return self._between(generator.random())
        return generator.choice(self.options or ())

    def matches(self, value: Any) -> list[Any]:
        if type(value) not in (int, float) or not self.min <= value <= self.max:
            return []
        steps = round((value - self.min) / self.step) if self.step else 0
        nearest = self._tidy(self.min + steps * self.step if self.step else value)
        return [nearest] if math.isclose(nearest, value) and nearest <= self.max else []

    def distribution(self) -> "BaseDistribution":
        """With a step, Optuna gets each value's place, since it would round the values its way."""
        from optuna.distributions import FloatDistribution, IntDistribution

        if self.options:
            return IntDistribution(0, len(self.options) - 1)
        return FloatDistribution(self.min, self.max, self.log)

    def suggest(self, trial: "Trial", key: str) -> float:
        if self.options:
            return self.options[trial.suggest_int(key, 0, len(self.options) - 1)]
        return self._tidy(trial.suggest_float(key, self.min, self.max, log=self.log))

    def to_optuna(self, value: float) -> float:
        if not self.options:
            return min(max(value, self.min), self.max)
        return round((value - self.min) / self.step) if self.step else 0

    def _tidy(self, value: float) -> float:
        return min(float(f"{value:.12g}"), self.max)  # 1.4 + 0.1 + 0.1 is to be 1.6

    def _between(self, share: float) -> float:
        if self.log:
            return self._tidy(self.min * (self.max / self.min) ** share)
        return self._tidy(self.min + (self.max - self.min) * share)


class WholeInterval(Interval):
    """An interval for a key that takes whole numbers."""

    min: Whole
    max: Whole
    step: PositiveCount | None = None

    @cached_property
    def options(self) -> Sequence[int]:
        return range(self.min, self.max + 1, self.step or 1)

    @property
    def typical(self) -> float:
        return self._between(0.5) if self.log else super().typical

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import IntDistribution

        return IntDistribution(self.min, self.options[-1], self.log, self.step or 1)

    def suggest(self, trial: "Trial", key: str) -> int:
        return trial.suggest_int(key, self.min, self.options[-1], step=self.step or 1, log=self.log)

    def to_optuna(self, value: float) -> float:
        return value

    def _tidy(self, value: float) -> int:
        return round(value)


Range = Choice | Interval
