"""The forward and backward passes of a step, with fallbacks for compiler and memory failures."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.amp import GradScaler

from trainers.config.sections import Training
from trainers.errors import is_out_of_memory
from trainers.model.layers import DropoutKeys
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.objectives.context import Batch, FusedLoss, LossContext
from trainers.plugins import bad_return_error, plugin_errors
from trainers.training.batches import dummy_batch
from trainers.training.cross_entropy import compile_chunked_loss, compile_loss, loss_and_gradients
from trainers.training.runtime import Runtime, compile_layers, compiler, configure_compiler

log = logging.getLogger(__name__)


class ForwardBackward:
    """Accumulates the gradients of a step's micro-batches on the model's parameters.

    It falls back to eager mode if `torch.compile` fails, and splits each batch into smaller chunks
    if memory runs out. With `in_place`, gradients keep their addresses from step to step.
    """

    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        objective: Objective,
        in_place: bool,
    ) -> None:
        self.compiled = runtime.compiled
        self.num_chunks = 1
        """The number of chunks per batch. It doubles each time that memory runs out."""
        self._model = model
        self._runtime = runtime
        self._objective = objective
        self._in_place = in_place
        self._cross_entropy: FusedLoss = loss_and_gradients
        # A plugin's loss might read the states at the padding, which packing does not compute.
        is_plugin = objective.source_digest is not None
        self._packed = training.packing and runtime.benefits_from_packing and not is_plugin
        # Tensors, not numbers: a number would be baked into the compiled code and the CUDA graphs.
        self._smoothing = torch.zeros((), dtype=torch.float32, device=runtime.device)
        self._keep_scale = torch.zeros((), dtype=torch.float32, device=runtime.device)
        self._drop_below = torch.zeros((), dtype=torch.int32, device=runtime.device)
        self.set_regularisation(training)
        if runtime.compiled:
            self._compile()

    def set_regularisation(self, training: Training) -> None:
        """Write the label smoothing and the model's dropout rate into their device tensors."""
        dropout = self._model.config.dropout
        self._smoothing.fill_(training.label_smoothing)
        # A uniformly random int32 is below this threshold with probability `dropout`.
        self._drop_below.fill_(int((dropout - 0.5) * 2**32))
        self._keep_scale.fill_(1 / (1 - dropout))

    def __call__(self, batches: Sequence[Batch], scaler: GradScaler, may_split: bool) -> Tensor:
        """Set the parameters' gradients from `batches`, and return the loss per target token.

        If `may_split`, running out of memory is retried with twice as many chunks.
        """
        with plugin_errors(self._objective.loss):
            while True:
                try:
                    return self._accumulate_with_eager_fallback(batches, scaler)
                except Exception as error:
                    divisible = self.num_chunks < max(len(batch.target) for batch in batches)
                    if not (is_out_of_memory(error) and may_split and divisible):
                        raise
                # Retry outside the handler, since the traceback holds the failed pass's memory.
                if self.num_chunks == 1:
                    log.warning("A batch does not fit in memory, so it is learnt in parts.")
                self.num_chunks *= 2

    def dropout_keys(self, batch: Batch) -> list[DropoutKeys | None]:
        """Return the random keys that fix the dropout masks of the encoder and of the decoder."""
        if not self._model.config.dropout:
            return [None, None]
        keys_by_side = batch.token_keys.tensor_split([-batch.target.size(1)], dim=1)
        return [
            DropoutKeys(token_keys.contiguous(), feature_keys, self._drop_below, self._keep_scale)
            for token_keys, feature_keys in zip(keys_by_side, batch.feature_keys, strict=True)
        ]

    def _compile(self) -> None:
        """Apply `torch.compile` to the layers and the loss, and trigger it on dummy batches."""
        compiler.on_start()
        try:
            compile_layers(self._model)
            if self._packed:
                self._cross_entropy = compile_chunked_loss()
            else:
                self._cross_entropy = compile_loss(self._runtime.device)
        except Exception as error:
            self.compiled = False
            compiler.on_failure(error)
            return
        # The compiler tunes its code to the first shape it sees. Were that a real batch, a
        # resumed run could round differently from one that never stopped.
        objectives = [self._objective]
        if not self._objective.shares_batch:
            objectives.insert(0, DEFAULT_OBJECTIVE)
        batches = [
            dummy_batch(self._model, objective).to(self._runtime.device) for objective in objectives
        ]
        self(batches, GradScaler(enabled=False), may_split=True)

    def _accumulate_with_eager_fallback(
        self, batches: Sequence[Batch], scaler: GradScaler
    ) -> Tensor:
        """Accumulate gradients, and switch to eager mode for good if the compiled pass fails.

        Compiler errors can be of any class, so one is recognised by the eager pass succeeding.
        """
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
        """Zero the gradients, backpropagate each chunk of each batch, and return the total loss."""
        self._model.zero_grad(set_to_none=not self._in_place)
        if compiled:
            configure_compiler()
        force_eager = self._runtime.compiled and not compiled
        with torch.compiler.set_stance("force_eager") if force_eager else nullcontext():
            chunks = (chunk for batch in batches for chunk in batch.split(self.num_chunks))
            loss = torch.stack([self._backpropagate(chunk, scaler) for chunk in chunks]).sum()
        # The objective's head is unused before the NAT stage. Zero gradients make Adam count its
        # steps all the same, as a CUDA graph needs.
        if self._model.head:
            for parameter in self._model.head.parameters():
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return loss

    def _backpropagate(self, batch: Batch, scaler: GradScaler) -> Tensor:
        """Run forward and backward on one batch, and return its share of the step's loss."""
        objective = self._objective if batch.for_objective else DEFAULT_OBJECTIVE
        with self._runtime.autocast():
            context = LossContext(
                self._model,
                batch,
                self.dropout_keys(batch),
                self._cross_entropy,
                self._smoothing,
                self._packed,
            )
            add_loss(objective, context)
            if self._model.config.length_predictor:
                context.add_length_loss()
        scale = scaler.scale(1 / batch.tokens)
        tensors, gradients = zip(*context.gradients, strict=True)
        torch.autograd.backward(tensors, [gradient.mul_(scale) for gradient in gradients])
        return sum(context.losses) / batch.tokens


def add_loss(objective: Objective, context: LossContext) -> None:
    """Run the objective's forward pass, and record its loss in `context`.

    An objective, which may be a user's plugin, either returns a scalar loss or adds its losses to
    the context itself.
    """
    loss: object = objective.loss(context)
    if isinstance(loss, Tensor) and loss.requires_grad and not loss.dim():
        context.add(loss)
    elif loss is not None or not context.losses:
        raise bad_return_error(objective.loss, "should return a scalar tensor that has a gradient")
