"""Iterative refinement (Lee, Mansimov and Cho 2018) in torch: its loss and its decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import EOS
from trainers.decoding.nat import DecodingContext, greedy_tokens
from trainers.model.tasks import refinement_input
from trainers.objectives.context import LossContext

CORRUPTION_RATE = 0.25
"""The share of a reference's positions that are corrupted. At a half, the decoder learns to
distrust its input, and refines less well."""


def add_refinement_loss(context: LossContext, passes: int, denoising: float) -> None:
    """Add the mean of the passes' losses.

    A later pass refines the previous output, or with probability `denoising` a corrupted reference.
    """
    target = context.target
    vocab_size = len(context.embedding)
    weight = context.loss_mask / passes
    states = context.decode(context.inputs)
    context.add_cross_entropy(states, target, weight)
    for noise in context.noise.chunk(passes - 1, dim=2):
        input_noise, edit_noise, token_noise = noise.unbind(2)
        corrupted = corrupt_target(target, context.loss_mask, edit_noise, token_noise, vocab_size)
        draft = torch.where(input_noise[:, :1] < denoising, corrupted, context.best_tokens(states))
        states = context.decode(refinement_input(draft))
        context.add_cross_entropy(states, target, weight)


def corrupt_target(
    target: Tensor, mask: Tensor, edit_noise: Tensor, token_noise: Tensor, vocab_size: int
) -> Tensor:
    """Return the target with some tokens corrupted. All tensors are [rows, width].

    In equal shares, a token is repeated over the next, swapped with it, or replaced at random.
    `edit_noise` chooses the edit and `token_noise` the replacement, and both are uniform in [0, 1).
    `mask` is False at padding.
    """
    edit = (3 * edit_noise / CORRUPTION_RATE).long()  # from 3 up, the token is left alone
    has_next = F.pad(mask[:, 1:], (0, 1))
    is_repeated = (edit == 0) & has_next
    is_swapped = (edit == 1) & has_next
    random_tokens = EOS + 1 + (token_noise * (vocab_size - EOS - 1)).long()
    corrupted = torch.where(edit == 2, random_tokens, target).clamp(max=vocab_size - 1)
    corrupted = torch.where(is_swapped, target.roll(-1, 1), corrupted)
    return torch.where((is_repeated | is_swapped).roll(1, 1), target.roll(1, 1), corrupted)


def refine(context: DecodingContext) -> Tensor:
    """Decode in one pass, then refine the output, up to `iterations` passes in all. [rows, width]

    A row that a pass leaves unchanged has converged, and leaves the batch.
    """
    tokens = context.one_pass()
    active = torch.arange(len(tokens), device=tokens.device)
    for _ in range(context.iterations - 1):
        memory = context.memory.select(active // context.candidates)
        lengths = context.lengths[active]
        states = context.model.decode(refinement_input(tokens[active]), lengths, memory)
        refined = greedy_tokens(context.model, states, lengths)
        has_changed = (refined != tokens[active]).any(1)
        tokens[active] = refined
        active = active[has_changed]
        if not len(active):
            break
    return tokens
