"""What makes a task k: the decoder's mask and its input (Liu et al. 2020, section 3.4).

`k` holds one value per sentence, so the tasks of a window share a batch. For the task N it holds
the sentence's length. That is the only way in which a length ever reaches the decoder: there is
no padding mask, because no position sees past the end of its own group.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import EOS, PAD


def causal_k_mask(k: Tensor, width: int) -> Tensor:
    """Figure 2: a position sees its own group of k, and the earlier ones. [batch, query, key]"""
    group = torch.arange(width, device=k.device) // k[:, None]
    return group[:, None, :] <= group[:, :, None]


def copied_source(source: Tensor, k: Tensor, uniform_copy: Tensor, width: int) -> Tensor:
    """The source as decoder input: token by token, or spread evenly over k where `uniform_copy` is set.

    The last token is repeated when the source runs out. [batch, width]
    """
    length = (source != PAD).sum(1, keepdim=True)
    position = torch.arange(width, device=source.device)
    stretched = (2 * position + 1) * length // (2 * k[:, None])
    index = torch.where(uniform_copy[:, None], stretched, position)
    return source.gather(1, torch.minimum(index, length - 1))


def copy_counts(source: Tensor, k: Tensor, uniform_copy: bool) -> Tensor:
    """How often `copied_source` has each token in its first k positions. [batch, source width]"""
    length, k = (source != PAD).sum(1, keepdim=True), k[:, None]
    tokens = torch.minimum(torch.arange(source.size(1) + 1, device=source.device), length)
    if uniform_copy:
        taken = (2 * k * tokens + length - 1) // (2 * length)
    else:
        taken = torch.where(tokens < length, torch.minimum(tokens, k), k)
    return taken[:, 1:] - taken[:, :-1]


def repeated_source(source: Tensor, copies: Tensor, width: int) -> Tensor:
    """The source as decoder input, with each token as often as `copies` says. [batch, width]"""
    position = torch.arange(width, device=source.device)
    index = (copies.cumsum(1)[:, None, :-1] <= position[:, None]).sum(2)
    return source.gather(1, index)


def decoder_input(source: Tensor, target: Tensor, k: Tensor, uniform_copy: Tensor) -> Tensor:
    """k tokens of the source, then the target shifted by k. [batch, target width]"""
    width = target.size(1)
    shifted = torch.arange(width, device=target.device) - k[:, None]
    earlier_group = target.gather(1, shifted.clamp(min=0))
    return torch.where(shifted < 0, copied_source(source, k, uniform_copy, width), earlier_group)


def refinement_input(draft: Tensor) -> Tensor:
    """A draft, one place to the right, as at k = 1. A decoder that is handed each token in its own
    place learns to copy it, errors and all."""
    return F.pad(draft[:, :-1], (1, 0), value=EOS)


def first_group(source: Tensor, k: int) -> Tensor:
    """What decoding at a finite k starts from. [batch, k]"""
    ks = source.new_full((len(source),), k)
    return copied_source(source, ks, torch.zeros_like(ks, dtype=torch.bool), k)
