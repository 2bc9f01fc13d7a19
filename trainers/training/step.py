"""One optimiser step: the same function on CPU and GPU, and it never waits for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainers.config.recipe import Training
from trainers.model.dropout import Dropout
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.objectives.batch import Batch
from trainers.objectives.context import LossContext
from trainers.plugins import bad_result, plugin_errors
from trainers.training.batches import blank_batch
from trainers.training.compilation import compile_layers, compiled
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.graphs import StepGraphs
from trainers.training.loss import loss_and_gradients
from trainers.training.runtime import Runtime


class Stepper:
    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        objective: Objective = DEFAULT_OBJECTIVE,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        device = runtime.device
        graphed = runtime.graphed and group.size == 1 and objective.capturable
        self._model, self.runtime, self._group = model.to(device), runtime, group
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._clip_norm, self._objective = training.clip_norm, objective

        # Tensors, not numbers: a number would be baked into the compiled code and the CUDA graphs.
        def scalar(value: float, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(value, dtype=dtype, device=device)

        self._learning_rate = scalar(0)
        self._smoothing = scalar(training.label_smoothing)
        self._drop_below = scalar(int((model.config.dropout - 0.5) * 2**32), torch.int32)
        self._keep_scale = scalar(1 / (1 - model.config.dropout))
        self._loss_sum = scalar(0)

        self._optimiser = torch.optim.AdamW(
            self._parameters.values(),
            lr=self._learning_rate,
            betas=(training.adam_beta1, training.adam_beta2),
            eps=1e-9,
            weight_decay=training.weight_decay,
            fused=True,
            capturable=graphed,
        )
        self._scaler = torch.amp.GradScaler(device.type, enabled=runtime.precision == "fp16")
        self._loss = compiled(loss_and_gradients) if runtime.compiled else loss_and_gradients
        if runtime.compiled:
            compile_layers(model)
            # The compiler tunes its code to the first shape it sees. Were that a real batch, a
            # resumed run could round differently from one that never stopped.
            for kind in [objective] if objective.shares_batch else [DEFAULT_OBJECTIVE, objective]:
                with plugin_errors(kind.loss):
                    self._backward(blank_batch(model.config, kind).to(device))
        self._graphs = StepGraphs(device) if graphed else None

    def __call__(self, batches: Sequence[Batch], learning_rate: float) -> None:
        self._learning_rate.fill_(learning_rate)
        if self._graphs:
            self._graphs.run(self._step, batches)
        else:
            self._step([batch.to(self.runtime.device) for batch in batches])

    def take_loss(self) -> float:
        """The sum of the steps' losses per token since the last call. This waits for the device."""
        self._group.all_reduce([self._loss_sum])
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def find_gradient(self, batches: Sequence[Batch]) -> Tensor:
        """Leave the gradient over all processes on the weights, and return this process's loss."""
        self._optimiser.zero_grad()
        with plugin_errors(self._objective.loss):
            losses = [self._backward(batch) for batch in batches]
        self._group.all_reduce(self._gradients)
        return torch.stack(losses).sum()

    @property
    def _gradients(self) -> list[Tensor]:
        return [p.grad for p in self._parameters.values() if p.grad is not None]

    def _step(self, batches: Sequence[Batch]) -> None:
        self._loss_sum += self.find_gradient(batches)
        self._scaler.unscale_(self._optimiser)
        if self._clip_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._clip_norm, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _backward(self, batch: Batch) -> Tensor:
        objective = self._objective if batch.for_objective else DEFAULT_OBJECTIVE
        with self.runtime.autocast():
            context = LossContext(
                self._model, batch, self._dropout(batch), self._loss, self._smoothing
            )
            _add_loss(objective, context)
            if self._model.config.length_predictor:
                context.add_length_loss()
        per_token = self._scaler.scale(1 / batch.tokens)
        tensors, gradients = zip(*context.gradients, strict=True)
        torch.autograd.backward(tensors, [gradient.mul_(per_token) for gradient in gradients])
        return sum(context.losses) / batch.tokens

    def _dropout(self, batch: Batch) -> list[Dropout | None]:
        if not self._model.config.dropout:
            return [None, None]
        sides = batch.token_keys.split([batch.source.size(1), batch.target.size(1)], dim=1)
        return [
            Dropout(tokens.contiguous(), features, self._drop_below, self._keep_scale)
            for tokens, features in zip(sides, batch.feature_keys, strict=True)
        ]

    def state(self) -> dict[str, Tensor]:
        """All that the next step depends on, besides the weights."""
        state = {
            f"{kind}/{name}": tensor
            for name, parameter in self._parameters.items()
            for kind, tensor in self._optimiser.state[parameter].items()
        }
        if scaler := self._scaler.state_dict():
            state["loss_scale"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """Take up a saved state, in place where there is one: CUDA graphs hold its addresses."""
        for name, parameter in self._parameters.items():
            own = self._optimiser.state[parameter]
            for kind in ("step", "exp_avg", "exp_avg_sq"):
                saved = state[f"{kind}/{name}"]
                own.setdefault(kind, torch.empty_like(saved, device=parameter.device)).copy_(saved)
        if "loss_scale" in state and self._scaler.is_enabled():
            scale, tracker = state["loss_scale"].tolist()
            resumed = {"scale": scale, "_growth_tracker": int(tracker)}
            self._scaler.load_state_dict(self._scaler.state_dict() | resumed)


def _add_loss(objective: Objective, context: LossContext) -> None:
    loss: object = objective.loss(context)
    if isinstance(loss, Tensor) and loss.requires_grad and not loss.dim():
        context.add(loss)
    elif loss is not None or not context.losses:
        raise bad_result(objective.loss, "should return a scalar tensor that has a gradient")
