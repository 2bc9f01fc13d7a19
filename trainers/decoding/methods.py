"""The ways of decoding. No torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens


@dataclass(frozen=True)
class NAT:
    """All tokens at once: one pass if there is one candidate, and NPD otherwise."""

    candidates: int = 1
    dedup: bool = False
    iterations: int = 1
    decoder: Callable[[DecodingContext], list[Tokens]] = lambda c: c.sentences(c.one_pass())
    """Writes a sentence for each row."""
    confidence: Callable[[DecodingContext], Tensor] = lambda c: c.confidence(c.copies)
    """The student's own score for each sentence, where there is no teacher's."""
    settings: Mapping[str, object] | None = None
    """The keys that objectives add to `decoding`."""


@dataclass(frozen=True)
class SAT:
    """Semi-autoregressive decoding: k tokens at a time."""

    k: int
    dedup: bool = False


@dataclass(frozen=True)
class Beam:
    size: int
    uses_student: bool = False
    """Whether it is of a student that ends at k = 1, and not of the teacher."""


Method = NAT | SAT | Beam
