"""The decoding methods and their settings. This imports no torch."""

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
    """Non-autoregressive decoding: all tokens at once.

    With several candidates, this is noisy parallel decoding (NPD), in which the teacher reranks
    them.
    """

    candidates: int = 1
    dedup: bool = False
    """Whether to merge spuriously repeated tokens."""
    iterations: int = 1
    """The most decoder passes, for an objective that refines its output."""
    decoder: Callable[[DecodingContext], list[Tokens]] = lambda context: context.sentences(
        context.one_pass()
    )
    """The objective's decoder, which returns a hypothesis for each row of the context."""
    confidence: Callable[[DecodingContext], Tensor] = lambda context: context.confidence(
        context.copies
    )
    """The model's own score for each row, which is used when no teacher scores it."""
    settings: Mapping[str, object] | None = None
    """The values of the keys that objectives add to a recipe's `decoding`."""


@dataclass(frozen=True)
class SAT:
    """Semi-autoregressive decoding: k tokens at a time."""

    k: int
    dedup: bool = False


@dataclass(frozen=True)
class Beam:
    """Autoregressive beam search. A size of 1 is greedy decoding."""

    size: int
    uses_student: bool = False
    """Whether to decode with a student that was trained at k = 1, instead of with the teacher."""


Method = NAT | SAT | Beam
