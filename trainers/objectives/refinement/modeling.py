"""Iterative refinement in torch: its loss and its decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import EOS
from trainers.decoding.nat import DecodingContext, greedy_tokens
from trainers.model.tasks import refinement_input
from trainers.objectives.context import LossContext

CORRUPTION_RATE = 0.25
"""The share of a reference's positions that are corrupted. At a half, the decoder learns to
distrust its input, and rewrites less well."""


def add_refinement_loss(context: LossContext, passes: int, denoising: float) -> None:
    """Add each pass's loss. Later passes rewrite the previous output or a corrupted reference."""
    target, weight = context.target, context.loss_mask / passes
    states = context.decode(context.inputs)
    context.add_cross_entropy(states, target, weight)
    for noise in context.noise.chunk(passes - 1, dim=2):
        choice, fate, token = noise.unbind(2)
        noisy = corrupt_target(target, context.loss_mask, fate, token, len(context.embedding))
        draft = torch.where(choice[:, :1] < denoising, noisy, context.best_tokens(states))
        states = context.decode(refinement_input(draft))
        context.add_cross_entropy(states, target, weight)


def corrupt_target(
    target: Tensor, mask: Tensor, fate: Tensor, token: Tensor, vocab_size: int
) -> Tensor:
    """In equal shares, a token is repeated over the next, swapped with it, or replaced at random.

    `fate` and `token` are uniform in [0, 1).
    """
    kind, has_next = (3 * fate / CORRUPTION_RATE).long(), F.pad(mask[:, 1:], (0, 1))
    repeats, swaps = (kind == 0) & has_next, (kind == 1) & has_next
    noisy = torch.where(kind == 2, EOS + 1 + (token * (vocab_size - EOS - 1)).long(), target)
    noisy = torch.where(swaps, target.roll(-1, 1), noisy.clamp(max=vocab_size - 1))
    return torch.where((repeats | swaps).roll(1, 1), target.roll(1, 1), noisy)


def refine(context: DecodingContext) -> Tensor:
    """Decode in one pass, and then let the decoder rewrite its output. [rows, width]

    A row that comes back unchanged would do so for ever, and leaves the batch.
    """
    model, lengths, output = context.model, context.lengths, context.one_pass()
    going = torch.arange(len(lengths), device=lengths.device)
    for _ in range(context.iterations - 1):
        memory = context.memory.select(going // context.candidates)
        states = model.decode(refinement_input(output[going]), lengths[going], memory)
        rewritten = greedy_tokens(model, states, lengths[going])
        changed = (rewritten != output[going]).any(1)
        output[going] = rewritten
        if not len(going := going[changed]):
            break
    return output
