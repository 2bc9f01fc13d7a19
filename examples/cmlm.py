"""The objective `cmlm`: a masked language model, and mask-predict (Ghazvininejad et al. 2019)."""

import torch
import torch.nn.functional as F
from pydantic import Field

from curriculum_search import Objective

LENGTH_BEAM = 5


class CMLM(Objective):
    name = "cmlm"
    uses = (*Objective.uses, "decoding.iterations")
    noise_channels = 2

    # Each sentence has a share of its tokens masked, drawn evenly between this and all of them.
    least_masked: float = Field(default=0.0, ge=0, le=1)

    def loss(self, context):
        lengths = context.loss_mask.sum(1, keepdim=True)
        share = self.least_masked + (1 - self.least_masked) * context.noise[:, :1, 0]
        masked = lowest(context.noise[:, :, 1], (share * lengths).ceil(), context.loss_mask)
        states = decode_masked(context, context.target, masked)
        return F.cross_entropy(
            context.logits(states[masked]),
            context.target[masked],
            reduction="sum",
            label_smoothing=context.label_smoothing.item(),
        )

    def decode(self, context):
        if context.candidates > 1 or context.iterations == 1:  # NPD, or one pass
            return mask_predict(context)[0]
        sentences, scores = mask_predict(context.with_candidates(LENGTH_BEAM))
        best = scores.view(-1, LENGTH_BEAM).argmax(1).tolist()
        return [sentences[row * LENGTH_BEAM + choice] for row, choice in enumerate(best)]


def decode_masked(context, tokens, masked):
    """A known token goes one place to the right, as at k = 1. The copied source is the mask, so
    with every token masked, this is the task k = N."""
    known = F.pad(~masked[:, :-1], (1, 0))
    return context.decode(torch.where(known, tokens.roll(1, 1), context.inputs))


def mask_predict(context):
    """Predict the masked tokens, then mask the least likely again: fewer each time."""
    tokens, masked = context.inputs.clone(), context.mask
    scores = torch.zeros(tokens.shape, device=tokens.device)
    for passes_left in reversed(range(context.iterations)):
        logits = context.logits(decode_masked(context, tokens, masked)[masked])
        scores[masked], tokens[masked] = logits.float().log_softmax(1).max(1)
        count = context.lengths[:, None] * passes_left // context.iterations
        masked = lowest(scores, count, context.mask)
    return context.sentences(tokens), scores.sum(1) / context.lengths


def lowest(values, count, among):
    """A mask of each row's `count` lowest values, of the positions `among`."""
    return values.masked_fill(~among, torch.inf).argsort(stable=True).argsort() < count
