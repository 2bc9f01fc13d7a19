"""The decoder's mask and input for the task k (Liu et al. 2020, section 3.4).

The task k predicts a group of k tokens per step: k = 1 is autoregressive, and the task N predicts
the whole sentence at once. Where there is no earlier group to read, the decoder reads a copy of
the source.

The tensor `k` holds one value per sentence, so different tasks can share a batch. For the task N it
holds the sentence's length. That is the only way in which a length ever reaches the decoder: there
is no padding mask, because no position sees past the end of its own group.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import EOS, PAD


def causal_k_mask(k: Tensor, width: int) -> Tensor:
    """Return the causal-k mask of Figure 2, True where a key is visible. [batch, query, key]

    A position sees its own group of k, and the earlier groups.
    """
    group = torch.arange(width, device=k.device) // k[:, None]
    return group[:, None, :] <= group[:, :, None]


def whole_groups_mask(lengths: Tensor, k: Tensor, width: int) -> Tensor:
    """Return a mask of the positions that a row's first `lengths` can see. [batch, width]"""
    group = torch.arange(width, device=k.device) // k[:, None]
    return group * k[:, None] < lengths[:, None]


def copied_source(source: Tensor, k: Tensor, uniform_copy: Tensor, width: int) -> Tensor:
    """Return the source's tokens as decoder input. [batch, width]

    A row is copied token by token, or spread evenly over k positions where `uniform_copy` [batch]
    is set. The last token is repeated when the source runs out.
    """
    source_lengths = (source != PAD).sum(1, keepdim=True)
    positions = torch.arange(width, device=source.device)
    uniform_indices = (2 * positions + 1) * source_lengths // (2 * k[:, None])
    indices = torch.where(uniform_copy[:, None], uniform_indices, positions)
    return source.gather(1, torch.minimum(indices, source_lengths - 1))


def copy_counts(source: Tensor, k: Tensor, uniform_copy: bool) -> Tensor:
    """Count each token in the first k positions of `copied_source`. [batch, source width]"""
    source_lengths = (source != PAD).sum(1, keepdim=True)
    k = k[:, None]
    prefix_lengths = torch.arange(source.size(1) + 1, device=source.device).minimum(source_lengths)
    # `cumulative` is the number of decoder positions that each prefix of the source fills.
    if uniform_copy:
        cumulative = (2 * k * prefix_lengths + source_lengths - 1) // (2 * source_lengths)
    else:
        cumulative = torch.where(prefix_lengths < source_lengths, prefix_lengths.minimum(k), k)
    return cumulative[:, 1:] - cumulative[:, :-1]


def repeated_source(source: Tensor, copies: Tensor, width: int) -> Tensor:
    """Repeat each source token `copies` [batch, source width] times. [batch, width]"""
    positions = torch.arange(width, device=source.device)
    indices = (copies.cumsum(1)[:, None, :-1] <= positions[:, None]).sum(2)
    return source.gather(1, indices)


def decoder_input(source: Tensor, target: Tensor, k: Tensor, uniform_copy: Tensor) -> Tensor:
    """Return k tokens of the source, then the target shifted right by k. [batch, target width]"""
    width = target.size(1)
    target_indices = torch.arange(width, device=target.device) - k[:, None]
    shifted_target = target.gather(1, target_indices.clamp(min=0))
    is_first_group = target_indices < 0
    return torch.where(
        is_first_group, copied_source(source, k, uniform_copy, width), shifted_target
    )


def refinement_input(draft: Tensor) -> Tensor:
    """Shift an earlier pass's output right by one, as the input of the next pass. [batch, width]

    Without the shift, the decoder learns to copy its input, errors included.
    """
    return F.pad(draft[:, :-1], (1, 0), value=EOS)


def first_group(source: Tensor, k: int) -> Tensor:
    """Return the decoder's input for the first step of decoding at a finite k. [batch, k]"""
    k_per_row = source.new_full((len(source),), k)
    return copied_source(source, k_per_row, torch.zeros_like(k_per_row, dtype=torch.bool), k)
