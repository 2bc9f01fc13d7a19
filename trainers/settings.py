"""The base class, field types and validators that all sections of a recipe file share."""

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
    """A section of a recipe file. It is immutable, and rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ignored_types=(cached_property,)
    )


def validate_across(schemas: Iterable[type[Settings]], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` as JSON, each validated by the first schema that has a field for its key.

    A key that is in no schema raises a ValidationError.
    """
    remaining = dict(values)
    validated: dict[str, Any] = {}
    for schema in schemas:
        fields = {key: remaining.pop(key) for key in schema.model_fields if key in remaining}
        if fields:
            validated |= schema.model_validate(fields).model_dump(mode="json", include=set(fields))
    Settings.model_validate(remaining)
    return validated


def validate_choice(names: Collection[str], value: object, otherwise: str = "") -> str:
    """Return `value` if it is one of `names`, or raise pydantic's error for a `Literal`.

    Plugins can add names, so a real `Literal` will not do. `otherwise` is appended to the error's
    list of expected values.
    """
    if isinstance(value, str) and value in names:
        return value
    *others, last = map(repr, names)
    expected = f"{', '.join(others)} or {last}{otherwise}"
    raise PydanticKnownError("literal_error", {"expected": expected})
