"""What every section of the file format has in common."""

from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, Strict
from pydantic_core import PydanticKnownError

from trainers.caching import cached_property

# Strict, so that `true` is not taken for 1, nor "0.1" for a number.
Count = Annotated[int, Strict(), Field(ge=0, lt=2**32)]
PositiveCount = Annotated[int, Strict(), Field(ge=1, lt=2**32)]
Number = Annotated[float, Strict(), Field(ge=0)]
PositiveNumber = Annotated[float, Strict(), Field(gt=0)]
Fraction = Annotated[float, Strict(), Field(ge=0, lt=1)]
Share = Annotated[float, Strict(), Field(ge=0, le=1)]
Switch = Annotated[bool, Strict()]


class Settings(BaseModel):
    """A section of the file: immutable, and with no keys but its own."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ignored_types=(cached_property,)
    )


def one_of(names: Collection[str], value: object, otherwise: str = "") -> str:
    """Validate as a `Literal` would, for names that plugins can add to."""
    if isinstance(value, str) and value in names:
        return value
    *others, last = map(repr, names)
    expected = f"{', '.join(others)} or {last}{otherwise}"
    raise PydanticKnownError("literal_error", {"expected": expected})
