"""Model-agnostic meta-learning, MAML (Finn et al. 2017; Gu et al. 2018), for pre-training."""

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
    """An optimiser step on MAML's meta-gradient, to learn weights that fine-tune well."""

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
        self._inner_rate = pretraining.inner_rate
        self._second_order = pretraining.second_order
        self._label_smoothing = training.label_smoothing
        self._accumulation = training.accumulation
        self._weights = list[Tensor](self._parameters.values())

    def compute_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Set the gradients to the meta-gradient, and return the query loss.

        `batches` has `training.accumulation` micro-batches for each inner SGD step (the support
        sets), then as many for the outer loss (the query set). The weights end up unchanged.
        """
        starts = range(0, len(batches), self._accumulation)
        *support_sets, query = (batches[start : start + self._accumulation] for start in starts)
        snapshots = []
        for support in support_sets:
            snapshots.append([weight.detach().clone() for weight in self._weights])
            super().compute_gradients(support)
            with torch.no_grad():
                torch._foreach_sub_(self._weights, self._gradients, alpha=self._inner_rate)
        loss = super().compute_gradients(query)

        # Back through each inner step, whose Jacobian is I - rate * Hessian. First order takes I.
        for support, snapshot in zip(reversed(support_sets), reversed(snapshots), strict=True):
            with torch.no_grad():
                torch._foreach_copy_(self._weights, snapshot)
            if self._second_order:
                products = [
                    self._hessian_vector_product(self._gradients, batch) for batch in support
                ]
                for product in products:
                    torch._foreach_sub_(self._gradients, product, alpha=self._inner_rate)
        return loss

    def _hessian_vector_product(self, vector: list[Tensor], batch: Batch) -> list[Tensor]:
        """Return the Hessian of the batch's loss times `vector`, summed over all ranks."""
        # Compiled layers, fused attention and `loss_and_gradients` have no second derivatives.
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
            loss = self._twice_differentiable_loss(batch)
            gradients = torch.autograd.grad(loss, self._weights, create_graph=True)
            product = list(torch.autograd.grad(gradients, self._weights, vector))
        self._group.all_reduce(product)
        return product

    def _twice_differentiable_loss(self, batch: Batch) -> Tensor:
        """Return the label-smoothed cross-entropy per target token, using only plain autograd."""
        model = self.model
        encoder_dropout, decoder_dropout = self._forward_backward.dropout_keys(batch)
        inputs = decoder_input(
            model.source_tokens(batch.source), batch.target, batch.k, batch.uniform_copy
        )
        memory = model.encode(batch.source, dropout=encoder_dropout, language=batch.language)
        hidden = model.decode(inputs, batch.k, memory, decoder_dropout)
        losses = F.cross_entropy(
            model.logits(hidden.flatten(0, 1).index_select(0, batch.loss_indices)),
            batch.target.flatten()[batch.loss_indices],
            reduction="none",
            label_smoothing=self._label_smoothing,
        )
        return (losses * batch.loss_weights).sum() / batch.tokens
