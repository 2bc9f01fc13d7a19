"""The objective `cmlm`: a conditional masked language model, decoded by mask-predict.

After Ghazvininejad et al. (2019). A masked position holds the copied source in place of a mask
token, so the first pass is the task k = N that the curriculum leads up to.
"""

import torch
import torch.nn.functional as F
from pydantic import Field

from curriculum_search import Objective


class CMLM(Objective):
    name = "cmlm"
    uses = (*Objective.uses, "decoding.iterations")

    # Each sentence has a share of its tokens masked, drawn evenly between this and all of them.
    least_masked: float = Field(default=0.0, ge=0, le=1)

    @property
    def noise_channels(self):
        return 2

    def loss(self, context):
        lengths = context.loss_mask.sum(1, keepdim=True)
        share = self.least_masked + (1 - self.least_masked) * context.noise[:, :1, 0]
        masked = lowest(context.noise[:, :, 1], (share * lengths).ceil(), context.loss_mask)
        states = context.decode(torch.where(masked, context.inputs, context.target))
        return F.cross_entropy(
            context.logits(states[masked]),
            context.target[masked],
            reduction="sum",
            label_smoothing=context.label_smoothing.item(),
        )

    def decode(self, context):
        """Predict the masked tokens, then mask the least likely again: fewer each time."""
        tokens, masked = context.inputs.clone(), context.mask
        confidence = torch.zeros(tokens.shape, device=tokens.device)
        for passes_left in reversed(range(context.iterations)):
            states = context.decode(torch.where(masked, context.inputs, tokens))
            probabilities = context.logits(states[masked]).float().softmax(1)
            confidence[masked], tokens[masked] = probabilities.max(1)
            count = context.lengths[:, None] * passes_left // context.iterations
            masked = lowest(confidence, count, context.mask)
        return context.sentences(tokens)


def lowest(values, count, among):
    """A mask of each row's `count` lowest values, of the positions `among`."""
    ranks = values.masked_fill(~among, torch.inf).argsort(stable=True).argsort()
    return ranks < count
