"""The forward and backward passes of a step, compiled if that works and in parts if need be."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.amp import GradScaler

from trainers.config.sections import Training
from trainers.errors import is_out_of_memory
from trainers.model.layers import DropoutKeys, at_least_fp32
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.objectives.context import Batch, LossContext
from trainers.plugins import bad_return_error, plugin_errors
from trainers.training.batches import blank_batch
from trainers.training.runtime import (
    Runtime,
    compile_function,
    compile_layers,
    compiler,
    configure_compiler,
)

log = logging.getLogger(__name__)


def loss_and_gradients(
    states: Tensor, embedding: Tensor, target: Tensor, weight: Tensor, smoothing: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the label-smoothed cross-entropy, and its gradients by `states` and by `embedding`.

    The logits are by far a step's largest tensor, and autograd would keep them. Here the gradient
    is worked out by hand, so they are freed before the backward pass.

    `states` is [tokens, d_model]; `target` and `weight` are [tokens].
    """
    vocab_size, target, weight = embedding.size(0), target[:, None], weight[:, None]
    logits = at_least_fp32(states @ embedding.T)
    normaliser = logits.logsumexp(1, keepdim=True)
    wanted = (1 - smoothing) * logits.gather(1, target) + smoothing * logits.mean(1, keepdim=True)

    is_target = torch.arange(vocab_size, device=target.device).int() == target.int()
    error = (logits - normaliser).exp() - smoothing / vocab_size
    error = torch.where(is_target, error - (1 - smoothing), error)
    loss = ((normaliser - wanted) * weight).sum()
    return (
        loss,
        at_least_fp32(error @ embedding) * weight,
        at_least_fp32(error.T @ (states * weight)),
    )


class ForwardBackward:
    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        objective: Objective,
        in_place: bool,
    ) -> None:
        """With `in_place`, the gradients keep their addresses from one step to the next."""
        self.compiled = runtime.compiled
        self._model, self._runtime, self._objective = model, runtime, objective
        self._in_place, self._loss, self.parts = in_place, loss_and_gradients, 1
        # Tensors, not numbers: a number would be baked into the compiled code and the CUDA graphs.
        self._smoothing, self._keep_scale, self._drop_below = (
            torch.zeros((), dtype=dtype, device=runtime.device)
            for dtype in (torch.float32, torch.float32, torch.int32)
        )
        self.set_regularisation(training)
        if runtime.compiled:
            self._compile()

    def set_regularisation(self, training: Training) -> None:
        """Take up this label smoothing, and the model's rate of dropout."""
        rate = self._model.config.dropout
        self._smoothing.fill_(training.label_smoothing)
        self._drop_below.fill_(int((rate - 0.5) * 2**32))
        self._keep_scale.fill_(1 / (1 - rate))

    def __call__(self, batches: Sequence[Batch], scaler: GradScaler, may_split: bool) -> Tensor:
        """Leave the batches' gradient on the weights, and return their loss."""
        with plugin_errors(self._objective.loss):
            while True:
                try:
                    return self._compiled_or_not(batches, scaler)
                except Exception as error:
                    divisible = self.parts < max(len(batch.target) for batch in batches)
                    if not (is_out_of_memory(error) and may_split and divisible):
                        raise
                # Out here, because until the error is gone it holds the failed pass's memory.
                if self.parts == 1:
                    log.warning("A batch does not fit in memory, so it is learnt in parts.")
                self.parts *= 2

    def dropout(self, batch: Batch) -> list[DropoutKeys | None]:
        if not self._model.config.dropout:
            return [None, None]
        sides = batch.token_keys.tensor_split([-batch.target.size(1)], dim=1)
        return [
            DropoutKeys(tokens.contiguous(), features, self._drop_below, self._keep_scale)
            for tokens, features in zip(sides, batch.feature_keys, strict=True)
        ]

    def _compile(self) -> None:
        try:
            compile_layers(self._model)
            self._loss = compile_function(loss_and_gradients)
        except Exception as error:
            self.compiled = False
            compiler.on_failure(error)
            return
        # The compiler tunes its code to the first shape it sees. Were that a real batch, a
        # resumed run could round differently from one that never stopped.
        objective = self._objective
        kinds = [objective] if objective.shares_batch else [DEFAULT_OBJECTIVE, objective]
        blanks = [blank_batch(self._model, kind).to(self._runtime.device) for kind in kinds]
        self(blanks, GradScaler(enabled=False), may_split=True)

    def _compiled_or_not(self, batches: Sequence[Batch], scaler: GradScaler) -> Tensor:
        """A compiler's errors are of any class, so they are told by the plain pass succeeding."""
        try:
            return self._accumulate(batches, scaler, self.compiled)
        except Exception as error:
            if not self.compiled or is_out_of_memory(error):
                raise
            loss = self._accumulate(batches, scaler, compiled=False)
            self.compiled = False
            compiler.on_failure(error)
            return loss

    def _accumulate(self, batches: Sequence[Batch], scaler: GradScaler, compiled: bool) -> Tensor:
        self._model.zero_grad(set_to_none=not self._in_place)
        if compiled:
            configure_compiler()
        has_failed = self._runtime.compiled and not compiled
        with torch.compiler.set_stance("force_eager") if has_failed else nullcontext():
            parts = (part for batch in batches for part in batch.split(self.parts))
            loss = torch.stack([self._add_gradient(part, scaler) for part in parts]).sum()
        # A head is not used before N. Adam counts its steps all the same, as a graph needs.
        for weights in self._model.head.parameters() if self._model.head else ():
            weights.grad = torch.zeros_like(weights) if weights.grad is None else weights.grad
        return loss

    def _add_gradient(self, batch: Batch, scaler: GradScaler) -> Tensor:
        objective = self._objective if batch.for_objective else DEFAULT_OBJECTIVE
        with self._runtime.autocast():
            context = LossContext(
                self._model, batch, self.dropout(batch), self._loss, self._smoothing
            )
            add_loss(objective, context)
            if self._model.config.length_predictor:
                context.add_length_loss()
        per_token = scaler.scale(1 / batch.tokens)
        tensors, gradients = zip(*context.gradients, strict=True)
        torch.autograd.backward(tensors, [gradient.mul_(per_token) for gradient in gradients])
        return sum(context.losses) / batch.tokens


def add_loss(objective: Objective, context: LossContext) -> None:
    loss: object = objective.loss(context)
    if isinstance(loss, Tensor) and loss.requires_grad and not loss.dim():
        context.add(loss)
    elif loss is not None or not context.losses:
        raise bad_return_error(objective.loss, "should return a scalar tensor that has a gradient")
