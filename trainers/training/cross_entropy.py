"""The output layer and its label-smoothed cross-entropy, fused with their backward pass."""

from functools import partial

import torch
from torch import Tensor

from trainers.model.layers import at_least_fp32
from trainers.objectives.context import FusedLoss
from trainers.training.runtime import compile_function

CHUNK_TOKENS = 1024


def loss_and_gradients(
    hidden: Tensor,
    embedding: Tensor,
    target: Tensor,
    weight: Tensor,
    smoothing: Tensor,
    *,
    reuse_exp: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the label-smoothed cross-entropy, and its gradients for `hidden` and `embedding`.

    The logits are by far a step's largest tensor, and autograd would keep them. Here the gradient
    is computed analytically, so they are freed before the backward pass.

    `hidden` is [tokens, d_model], `embedding` is [vocab, d_model], and `target` and `weight` are
    [tokens]. The loss is a sum over tokens, weighted by `weight`. `reuse_exp` keeps the
    softmax's exponentials instead of computing them twice, which pays on a CPU.
    """
    vocab_size = embedding.size(0)
    target = target[:, None]
    weight = weight[:, None]
    products = hidden @ embedding.T
    logits = at_least_fp32(products)
    if reuse_exp:
        max_logit = logits.amax(1, keepdim=True)
        exponentials = (logits - max_logit).exp()
        total = exponentials.sum(1, keepdim=True)
        normaliser = max_logit + total.log()
        probabilities = exponentials * total.reciprocal()
    else:
        normaliser = logits.logsumexp(1, keepdim=True)
        probabilities = (logits - normaliser).exp()
    smoothed_logit = (1 - smoothing) * logits.gather(1, target) + smoothing * logits.mean(
        1, keepdim=True
    )

    is_target = torch.arange(vocab_size, device=target.device).int() == target.int()
    grad_logits = probabilities - smoothing / vocab_size
    grad_logits = torch.where(is_target, grad_logits - (1 - smoothing), grad_logits)
    # Autocast would cast this and its transpose apart, into two [tokens, vocab] buffers.
    grad_logits = grad_logits.to(products.dtype)
    loss = ((normaliser - smoothed_logit) * weight).sum()
    grad_hidden = at_least_fp32(grad_logits @ embedding) * weight
    grad_embedding = at_least_fp32(grad_logits.T @ (hidden * weight))
    return loss, grad_hidden, grad_embedding


def compile_loss(device: torch.device) -> FusedLoss:
    """Return `loss_and_gradients`, compiled for any number of tokens.

    A GPU's kernels are specialised to the vocabulary, without which they would load two bytes at a
    time. A CPU's are vectorised anyway, so one compilation serves every vocabulary.
    """
    compiled = compile_function(loss_and_gradients)
    if device.type == "cpu":
        return compiled

    def specialised(
        hidden: Tensor, embedding: Tensor, *others: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        torch._dynamo.mark_static(embedding)
        return compiled(hidden, embedding, *others)

    return specialised


def compile_chunked_loss() -> FusedLoss:
    """Return the compiled loss that is fastest and smallest on a CPU. It rounds differently."""
    return partial(loss_in_chunks, partial(compile_function(loss_and_gradients), reuse_exp=True))


def loss_in_chunks(
    fused_loss: FusedLoss,
    hidden: Tensor,
    embedding: Tensor,
    target: Tensor,
    weight: Tensor,
    smoothing: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply `fused_loss` to CHUNK_TOKENS tokens at a time, and combine its results.

    A whole batch's logits would seldom fit in a hole of the heap, which would then grow.
    """

    def chunk_result(start: int) -> tuple[Tensor, Tensor, Tensor]:
        # Copies, since views at different offsets would be compiled apart.
        chunk_hidden, chunk_target, chunk_weight = (
            tensor[start : start + CHUNK_TOKENS].clone() for tensor in (hidden, target, weight)
        )
        return fused_loss(chunk_hidden, embedding, chunk_target, chunk_weight, smoothing)

    results = map(chunk_result, range(0, len(hidden), CHUNK_TOKENS))
    loss, first_grad_hidden, grad_embedding = next(results)
    grads_hidden = [first_grad_hidden]
    for chunk_loss, chunk_grad_hidden, chunk_grad_embedding in results:
        loss += chunk_loss
        grads_hidden.append(chunk_grad_hidden)
        grad_embedding += chunk_grad_embedding
    return loss, torch.cat(grads_hidden), grad_embedding
