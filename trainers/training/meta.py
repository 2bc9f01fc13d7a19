"""MAML (Finn et al. 2017; Gu et al. 2018): learn the weights that fine-tune well."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainers.config.sections import Training
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.objectives.context import Batch
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.runtime import Runtime
from trainers.training.spec import Pretraining
from trainers.training.step import Stepper


class MetaStepper(Stepper):
    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        pretraining: Pretraining,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        # An inner step cannot be skipped as fp16's overflows are, and a CUDA graph would be needed
        # for every combination of shapes.
        precision = "fp32" if runtime.precision == "fp16" else runtime.precision
        runtime = replace(runtime, precision=precision, graphed=False)
        super().__init__(model, training, runtime, group=group)
        self._rate, self._second_order = pretraining.inner_rate, pretraining.second_order
        self._label_smoothing, self._parts = training.label_smoothing, training.accumulation
        self._weights = list[Tensor](self._parameters.values())

    def compute_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Find the last batch's gradient, after a step of plain descent on each of the others."""
        starts = range(0, len(batches), self._parts)
        *inner, outer = (batches[start : start + self._parts] for start in starts)
        visited = []
        for parts in inner:
            visited.append([weight.detach().clone() for weight in self._weights])
            super().compute_gradients(parts)
            with torch.no_grad():
                torch._foreach_sub_(self._weights, self._gradients, alpha=self._rate)
        loss = super().compute_gradients(outer)

        # Back through each inner step, whose Jacobian is I - rate * Hessian. First order takes I.
        for parts, weights in zip(reversed(inner), reversed(visited), strict=True):
            with torch.no_grad():
                torch._foreach_copy_(self._weights, weights)
            if self._second_order:
                for product in [self._hessian_times(self._gradients, part) for part in parts]:
                    torch._foreach_sub_(self._gradients, product, alpha=self._rate)
        return loss

    def _hessian_times(self, vector: list[Tensor], batch: Batch) -> list[Tensor]:
        # Compiled layers, fused attention and `loss_and_gradients` have no second derivatives.
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
            slope = torch.autograd.grad(self._plain_loss(batch), self._weights, create_graph=True)
            product = list(torch.autograd.grad(slope, self._weights, vector))
        self._group.all_reduce(product)
        return product

    def _plain_loss(self, batch: Batch) -> Tensor:
        model, (on_source, on_target) = self.model, self._backward.dropout(batch)
        inputs = decoder_input(
            model.source_tokens(batch.source), batch.target, batch.k, batch.uniform_copy
        )
        memory = model.encode(batch.source, dropout=on_source, language=batch.language)
        states = model.decode(inputs, batch.k, memory, on_target)
        losses = F.cross_entropy(
            model.logits(states.flatten(0, 1).index_select(0, batch.loss_indices)),
            batch.target.flatten()[batch.loss_indices],
            reduction="none",
            label_smoothing=self._label_smoothing,
        )
        return (losses * batch.loss_weights).sum() / batch.tokens
