"""What every section of the file format has in common."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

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


def validate_across(kinds: Iterable[type[Settings]], values: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as the first of these to have its key reads it. Any other key is refused."""
    unchecked, checked = dict(values), dict[str, Any]()
    for kind in kinds:
        if own := {key: unchecked.pop(key) for key in kind.model_fields if key in unchecked}:
            checked |= kind.model_validate(own).model_dump(mode="json", include=set(own))
    Settings.model_validate(unchecked)
    return checked


def validate_choice(names: Collection[str], value: object, otherwise: str = "") -> str:
    """Validate as a `Literal` would, for names that plugins can add to."""
    if isinstance(value, str) and value in names:
        return value
    *others, last = map(repr, names)
    expected = f"{', '.join(others)} or {last}{otherwise}"
    raise PydanticKnownError("literal_error", {"expected": expected})
