"""One optimiser step: the same function on CPU and GPU, and it never waits for the device.

Each way of making it faster has a plainer one to fall back on.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from trainers.config.sections import Training
from trainers.errors import summarise_error
from trainers.model.capture import GraphGroup
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.objectives.context import Batch
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.gradients import ForwardBackward
from trainers.training.optimiser import Optimiser
from trainers.training.runtime import Runtime

BatchSignature = tuple[tuple[int, ...], ...]
Step = Callable[[Sequence[Batch]], None]

log = logging.getLogger(__name__)


def batch_signature(batches: Sequence[Batch]) -> BatchSignature:
    kinds = ((batch.for_objective, batch.phase) for batch in batches)
    return *kinds, *(t.shape for t in _tensors(batches))


def _tensors(batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for batch in batches for tensor in batch.tensors.values()]


class StepGraphs:
    """Runs `step` eagerly on the first batch of each shape, and from a CUDA graph after that.

    The graphs share their memory, which is safe because `step` leaves its results only in tensors
    that were made before it: the weights, the optimiser's state and the running loss, or
    among several processes, the gradients.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._group = device, GraphGroup(device)
        self._warm: set[tuple[int, BatchSignature]] = set()
        self._inputs: dict[BatchSignature, list[Batch]] = {}
        self._graphs: dict[BatchSignature, torch.cuda.CUDAGraph] = {}

    def run(self, step: Step, batches: Sequence[Batch]) -> None:
        """`step` is not kept: in a cycle with its owner, graphs would hold their memory longer."""
        shapes = batch_signature(batches)
        # A thread makes its own cuBLAS handle on first use, which it cannot do in a capture.
        here = threading.get_native_id(), shapes
        if shapes not in self._graphs and here not in self._warm:
            self._warm.add(here)
            self._inputs[shapes] = [batch.to(self._device) for batch in batches]
            self._group.warm_up(partial(step, self._inputs[shapes]))
            return
        for fixed, fresh in zip(_tensors(self._inputs[shapes]), _tensors(batches), strict=True):
            fixed.copy_(fresh.pin_memory(), non_blocking=True)
        if shapes not in self._graphs:
            self._graphs[shapes], _ = self._group.capture(partial(step, self._inputs[shapes]))
        self._graphs[shapes].replay()


class Stepper:
    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        objective: Objective = DEFAULT_OBJECTIVE,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        device, graphed = runtime.device, runtime.graphed and objective.capturable
        self.model, self._runtime, self._group = model.to(device), runtime, group
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._clip_norm = training.clip_norm
        self._loss_sum = torch.zeros((), device=device)
        capturable = graphed and group.size == 1
        self._optimiser = Optimiser(self._parameters, training, runtime, capturable)
        self._scaler = self._new_scaler()
        self._backward = ForwardBackward(
            model, training, runtime, objective, in_place=group.size > 1
        )
        self._graphs = StepGraphs(device) if graphed else None
        self.graph_failure: str | None = None

    @property
    def runtime(self) -> Runtime:
        """The one that was asked for, less whatever has failed."""
        return replace(self._runtime, compiled=self._backward.compiled, graphed=bool(self._graphs))

    @property
    def has_fallen_back(self) -> bool:
        return bool(self.graph_failure) or self._backward.parts > 1

    def __call__(self, batches: Sequence[Batch], learning_rate: float) -> None:
        self._optimiser.learning_rate.fill_(learning_rate)
        if self._graphs and self._group.size > 1:
            # The processes meet a new shape at different steps, so their exchange is in no graph.
            self._launch(self._keep_own_gradient, batches)
            self._group.all_reduce(self._gradients)
            self._update()
        else:
            self._launch(self._step, batches)

    def reset(self, model: Transformer, training: Training) -> None:
        """Become a new stepper for this model's weights, but keep the graphs and all they hold."""
        self.model.config = model.config
        self.model.load_state_dict(model.state_dict())
        self._backward.set_regularisation(training)
        self._loss_sum.zero_()
        self._optimiser.restart(training)
        self._scaler.load_state_dict(self._new_scaler().state_dict())

    def pop_loss_sum(self) -> float:
        """The sum of the steps' losses per token since the last call. This waits for the device."""
        self._group.all_reduce([self._loss_sum])
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def compute_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Leave the gradient over all processes on the weights, and return this process's loss."""
        loss = self._own_gradient(batches)
        self._group.all_reduce(self._gradients)
        return loss

    def state_dict(self) -> dict[str, Tensor]:
        """All that the next step depends on, besides the weights."""
        state = self._optimiser.state_tensors()
        if scaler := self._scaler.state_dict():
            state["loss_scale"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._optimiser.restore(state)
        if "loss_scale" in state and self._scaler.is_enabled():
            scale, tracker = state["loss_scale"].tolist()
            resumed = {"scale": scale, "_growth_tracker": int(tracker)}
            self._scaler.load_state_dict(self._scaler.state_dict() | resumed)

    @property
    def _gradients(self) -> list[Tensor]:
        return [p.grad for p in self._parameters.values() if p.grad is not None]

    def _launch(self, step: Step, batches: Sequence[Batch]) -> None:
        failure = None
        if self._graphs:
            try:
                self._graphs.run(step, batches)
                return
            except Exception as error:
                failure = summarise_error(error)
            self._drop_graphs()
        step([batch.to(self._runtime.device) for batch in batches])
        if failure:  # only now is it known that the fault was not the step's own
            self.graph_failure = failure
            _warn_of_graphs(failure)

    def _drop_graphs(self) -> None:
        self._graphs = None
        self._optimiser.leave_graphs()
        # The old scaler may have been left in mid-step.
        scale, self._scaler = self._scaler.state_dict(), self._new_scaler()
        self._scaler.load_state_dict(scale)

    def _step(self, batches: Sequence[Batch]) -> None:
        loss = self.compute_gradients(batches)
        self._update()
        self._loss_sum += loss

    def _keep_own_gradient(self, batches: Sequence[Batch]) -> None:
        self._loss_sum += self._own_gradient(batches)

    def _own_gradient(self, batches: Sequence[Batch]) -> Tensor:
        # Graphs hold memory of their own, so they go before a batch is split.
        return self._backward(batches, self._scaler, may_split=not self._graphs)

    def _update(self) -> None:
        self._scaler.unscale_(self._optimiser)
        if self._clip_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._clip_norm, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _new_scaler(self) -> torch.amp.GradScaler:
        runtime = self._runtime
        return torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")


@cache
def _warn_of_graphs(cause: str) -> None:
    log.warning("A CUDA graph failed, so training runs without them. The cause is: %s", cause)
