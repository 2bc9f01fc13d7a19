"""Lists of tokens. Importing this loads no torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from trainers.data.vocabulary import EOS, PAD

if TYPE_CHECKING:
    import torch

Tokens = list[int]


def pad_batch(sentences: Sequence[Tokens], device: torch.device) -> torch.Tensor:
    import torch

    width = max(map(len, sentences))
    return torch.tensor([[*s, *[PAD] * (width - len(s))] for s in sentences], device=device)


def truncate_at_eos(tokens: Tokens) -> Tokens:
    kept = tokens[: tokens.index(EOS)] if EOS in tokens else tokens
    return [token for token in kept if token != PAD]


def length_limit(length_ratio: float) -> tuple[float, int]:
    """Where to stop a sentence that never ends: so many tokens for each of its source's, and so
    many more. Its own length decides, not its batch's."""
    return 1.5 * max(length_ratio, 1), 10


def collapse_repeats(tokens: Tokens) -> Tokens:
    return [token for token, _ in groupby(tokens)]


def repeated_token_rate(sentences: Sequence[Tokens]) -> float:
    """The share of the tokens that equal the one before."""
    distinct = sum(len(collapse_repeats(tokens)) for tokens in sentences)
    return 1 - distinct / total if (total := sum(map(len, sentences))) else 0


def batches_by_length(
    sentences: Sequence[Tokens], batch_tokens: int, batch_size: int | None = None
) -> Iterator[list[int]]:
    """The sentences' indices, in batches that waste little on padding."""
    order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
    start = 0
    while start < len(order):
        rows = max(batch_tokens // len(sentences[order[start]]), 1)
        rows = min(rows, batch_size or rows)
        yield order[start : start + rows]
        start += rows
