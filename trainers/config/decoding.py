"""The `decoding` section of a recipe."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, Strict, ValidationInfo, field_validator, model_validator

from trainers.config.curriculum import FiniteK
from trainers.config.registry import BUILT_IN
from trainers.curriculum.schedule import N
from trainers.settings import Settings, Switch, checked_by

MOST_ADAPTIVE = 10
"""The iterations of `adaptive`. It has a limit because an output may go round in a cycle."""
MOST_CANDIDATES = 100


class Decoding(Settings):
    """The keys that are not declared here are the objectives' own. The validation context is the
    `Registry` that knows them."""

    model_config = ConfigDict(extra="allow")

    k: FiniteK | Literal["N"] = N
    npd: Annotated[int, Strict(), Field(ge=1, le=MOST_CANDIDATES)] = 9
    dedup: Switch = True
    length_ratio: Annotated[float, Strict(), Field(gt=0, le=10)] | Literal["auto"] = "auto"
    iterations: Annotated[int, Strict(), Field(ge=1, le=100)] | Literal["adaptive"] = "adaptive"
    average: Annotated[int, Strict(), Field(ge=1, le=20)] = 1

    @model_validator(mode="after")
    def _with_objectives_settings(self, info: ValidationInfo) -> "Decoding":
        registry, written = info.context or BUILT_IN, self.of_objectives
        kinds = [objective.decoding_settings for objective in registry.objectives.values()]
        written |= registry.decoding_defaults | checked_by(kinds, written)
        return self

    @property
    def of_objectives(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra


class OddCandidates(Settings):
    """What `decoding` must also be where NPD's candidates are lengths around a guess."""

    npd: int

    @field_validator("npd")
    @classmethod
    def _odd(cls, npd: int) -> int:
        if npd % 2 == 0:
            raise ValueError(f"npd counts 2B + 1 lengths, so it is odd; try {npd - 1} or {npd + 1}")
        return npd
