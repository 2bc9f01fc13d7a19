"""The output layer and label-smoothed cross-entropy, with the gradient worked out by hand.

The logits are by far a step's largest tensor. Autograd would keep them and walk over them again;
here they become their own gradient at once, and are gone before the backward pass.
"""

import torch
from torch import Tensor

from trainers.model.layers import widened


def loss_and_gradients(
    states: Tensor, embedding: Tensor, target: Tensor, weight: Tensor, smoothing: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted sum of the tokens' losses, and its gradients by `states` and by `embedding`.

    `states` is [tokens, d_model]; `target` and `weight` are [tokens].
    """
    vocab_size, target, weight = embedding.size(0), target[:, None], weight[:, None]
    logits = widened(states @ embedding.T)
    normaliser = logits.logsumexp(1, keepdim=True)
    wanted = (1 - smoothing) * logits.gather(1, target) + smoothing * logits.mean(1, keepdim=True)

    is_target = torch.arange(vocab_size, device=target.device).int() == target.int()
    error = (logits - normaliser).exp() - smoothing / vocab_size
    error = torch.where(is_target, error - (1 - smoothing), error)
    loss = ((normaliser - wanted) * weight).sum()
    return loss, widened(error @ embedding) * weight, widened(error.T @ (states * weight))
