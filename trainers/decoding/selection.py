"""The best few tokens of each row of logits."""

import torch
from torch import Tensor

BLOCK = 32


def best_tokens(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`logits.topk(count)` for [rows, vocabulary], several times faster on CPU.

    There `topk` and `argmax` look at one value at a time, and `amax` at a vector of them. So this
    finds the best columns of the logits folded into BLOCK lines, and searches only those.
    """
    rows, vocab_size = logits.shape
    columns = vocab_size // BLOCK
    if not logits.is_cpu or columns < count or rows < 16:
        return logits.topk(count)
    folded = logits[:, : columns * BLOCK].unflatten(1, (BLOCK, columns))
    best_columns = folded.amax(1).topk(count).indices
    shortlist = (best_columns[:, :, None] + columns * torch.arange(BLOCK)).flatten(1)
    shortlist = torch.cat(
        [shortlist, torch.arange(columns * BLOCK, vocab_size).expand(rows, -1)], 1
    )
    values, places = logits.gather(1, shortlist).topk(count)
    return values, shortlist.gather(1, places)


def best_token(logits: Tensor) -> Tensor:
    """`logits.argmax(-1)`."""
    return best_tokens(logits.flatten(0, -2), 1)[1].view(logits.shape[:-1])
