"""Fine-tuning CTC on matched bigrams, whatever their order (Shao and Feng 2022).

CTC's own loss punishes a right phrase in the wrong place. This one is the F1 between the target's
bigrams and those that the model expects to write.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import BLANK, END, PAD
from trainers.objectives.context import LossContext

WEIGHT = 5
"""For each target bigram. An F1 has a far smaller gradient than the loss that it follows."""


def bigram_loss(context: LossContext) -> Tensor:
    logits, mask = context.logits(context.decode(context.inputs)), context.loss_mask
    target = context.target[:, : context.source.size(1)]
    target = torch.where(target == END, PAD, target)
    with torch.autocast(logits.device.type, enabled=False):
        probabilities = logits.softmax(2, dtype=torch.float32)
        expected = expected_bigrams(probabilities, mask, target)
        written = (expected_length(probabilities, mask) - 1).clamp(min=0)
    is_bigram = target[:, 1:] != PAD
    bigrams = target[:, :-1] * logits.size(2) + target[:, 1:]
    counts, total = (bigrams[:, :, None] == bigrams[:, None]).sum(2), is_bigram.sum(1)
    matched = (torch.minimum(expected, counts) / counts * is_bigram).sum(1)
    f1 = 2 * matched / (written + total).clamp(min=1)
    return WEIGHT * ((1 - f1) * total * mask.any(1)).sum()


def expected_bigrams(probabilities: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    """How often the output has each of the target's bigrams. [rows, target width - 1]

    Two frames make a bigram if only blanks lie between them, and equal tokens need at least one.
    """
    frames = torch.arange(mask.size(1), device=mask.device)
    blanks = probabilities[:, :, BLANK].clamp(min=1e-9).log().cumsum(1)
    between = F.pad(blanks, (1, 0))[:, None, :-1] - blanks[:, :, None]
    joined = torch.where(frames[:, None] < frames, between, -torch.inf).exp()
    tokens = probabilities.gather(2, target[:, None].expand(-1, len(frames), -1)) * mask[:, :, None]
    first, second = tokens[:, :, :-1], tokens[:, :, 1:]
    merged = (first[:, :-1] * second[:, 1:]).sum(1) * (target[:, :-1] == target[:, 1:])
    return ((joined.mT @ first) * second).sum(1) - merged


def expected_length(probabilities: Tensor, mask: Tensor) -> Tensor:
    """The frames that are neither blank nor equal to the one before. [rows]"""
    blank = probabilities[:, :, BLANK]
    equal = (probabilities[:, :-1] * probabilities[:, 1:]).sum(2) - blank[:, :-1] * blank[:, 1:]
    return ((1 - blank - F.pad(equal, (1, 0))) * mask).sum(1)
