"""The two terms of Gu et al.'s bound: the translation given the fertilities, and those."""

from trainers.data.vocabulary import PAD
from trainers.model.tasks import repeated_source
from trainers.objectives.context import LossContext
from trainers.objectives.fertility.head import fertility_scores


def add_losses(context: LossContext) -> None:
    inputs = repeated_source(context.source, context.annotations, context.target.size(1))
    context.add_cross_entropy(context.decode(inputs), context.target)
    scores = fertility_scores(context.model, context.memory)
    labels = context.annotations.clamp(max=scores.size(2) - 1)
    counted = (context.source != PAD) & context.loss_mask.any(1, keepdim=True)
    context.add(-(scores.gather(2, labels[:, :, None])[:, :, 0] * counted).sum())
