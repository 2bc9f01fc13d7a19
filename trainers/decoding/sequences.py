"""Padding, truncating and batching lists of token ids. Importing this loads no torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from trainers.data.vocabulary import EOS, PAD

if TYPE_CHECKING:
    import torch

Tokens = list[int]


def pad_batch(sentences: Sequence[Tokens], device: torch.device) -> torch.Tensor:
    """Return the sentences padded on the right with PAD. [sentences, longest length]"""
    import torch

    width = max(map(len, sentences))
    rows = [[*tokens, *[PAD] * (width - len(tokens))] for tokens in sentences]
    return torch.tensor(rows, device=device)


def truncate_at_eos(tokens: Tokens) -> Tokens:
    """Return the tokens before the first EOS, without any PAD."""
    before_eos = tokens[: tokens.index(EOS)] if EOS in tokens else tokens
    return [token for token in before_eos if token != PAD]


def length_limit(length_ratio: float) -> tuple[float, int]:
    """Return (a, b), for a maximum output length of a * source length + b.

    `length_ratio` is the corpus's target tokens per source token. The limit applies to each
    sentence by its own length, whatever its batch.
    """
    return 1.5 * max(length_ratio, 1), 10


def collapse_repeats(tokens: Tokens) -> Tokens:
    return [token for token, _ in groupby(tokens)]


def repeated_token_rate(sentences: Sequence[Tokens]) -> float:
    """Return the share of tokens that equal the one before."""
    num_tokens = sum(map(len, sentences))
    num_collapsed = sum(len(collapse_repeats(tokens)) for tokens in sentences)
    return 1 - num_collapsed / num_tokens if num_tokens else 0


def batches_by_length(
    sentences: Sequence[Tokens], batch_tokens: int, batch_size: int | None = None
) -> Iterator[list[int]]:
    """Yield batches of sentence indices, longest first, so that little is padding.

    A batch has at most `batch_size` sentences, and at most `batch_tokens` padded tokens unless it
    is a single sentence.
    """
    order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
    start = 0
    while start < len(order):
        num_rows = max(batch_tokens // len(sentences[order[start]]), 1)
        num_rows = min(num_rows, batch_size or num_rows)
        yield order[start : start + num_rows]
        start += num_rows
