"""One optimiser step, which is the same on CPU and GPU and never synchronises with the device.

Each speed-up (compiling, CUDA graphs) has a plainer path to fall back on.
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
from trainers.model.capture import MAX_GRAPHS, GraphGroup
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.objectives.context import Batch
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.gradients import ForwardBackward
from trainers.training.optimiser import Optimiser
from trainers.training.runtime import Runtime

BatchSignature = tuple[tuple[int, ...], ...]
StepFunction = Callable[[Sequence[Batch]], None]

log = logging.getLogger(__name__)


def batch_signature(batches: Sequence[Batch]) -> BatchSignature:
    """Return what a CUDA graph is specialised to: each batch's loss variant and tensor shapes."""
    loss_variants = ((batch.for_objective, batch.phase) for batch in batches)
    return *loss_variants, *(tensor.shape for tensor in _tensors(batches))


def _tensors(batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for batch in batches for tensor in batch.tensors.values()]


class StepGraphs:
    """A cache of CUDA graphs of the training step, one for each batch signature, up to MAX_GRAPHS.

    The graphs share a memory pool, which is safe because a step leaves its results only in tensors
    that were allocated before it: the weights, the optimiser's state and the running loss, or with
    several ranks, the gradients.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graph_group = GraphGroup(device)
        self._warmed_up: set[tuple[int, BatchSignature]] = set()
        self._graphs: dict[BatchSignature, tuple[torch.cuda.CUDAGraph, list[Batch]]] = {}
        """Each graph, with its static inputs."""

    def will_replay(self, batches: Sequence[Batch]) -> bool:
        """Return whether `run` would replay a graph for these batches, and not run eagerly."""
        signature = batch_signature(batches)
        # Each thread warms up: it creates a cuBLAS handle on first use, which a capture forbids.
        is_warm = (threading.get_native_id(), signature) in self._warmed_up
        return signature in self._graphs or (is_warm and len(self._graphs) < MAX_GRAPHS)

    def run(self, step: StepFunction, batches: Sequence[Batch]) -> None:
        """Run `step`: eagerly on a new signature, then by capturing a graph and replaying it.

        `step` is not stored, since a reference cycle would keep the graphs' memory alive longer.
        """
        signature = batch_signature(batches)
        if not self.will_replay(batches):
            self._warmed_up.add((threading.get_native_id(), signature))
            self._graph_group.warm_up(partial(step, [batch.to(self._device) for batch in batches]))
            return
        if signature not in self._graphs:
            static_inputs = [batch.to(self._device) for batch in batches]
            graph, _ = self._graph_group.capture(partial(step, static_inputs))
            self._graphs[signature] = graph, static_inputs
        graph, static_inputs = self._graphs[signature]
        for static, new in zip(_tensors(static_inputs), _tensors(batches), strict=True):
            static.copy_(new.pin_memory(), non_blocking=True)
        graph.replay()


class Stepper:
    """Takes optimiser steps on a model. It owns the optimiser, loss scaler and CUDA graphs."""

    def __init__(
        self,
        model: Transformer,
        training: Training,
        runtime: Runtime,
        objective: Objective = DEFAULT_OBJECTIVE,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        device = runtime.device
        graphed = runtime.graphed and objective.capturable
        self.model = model.to(device)
        self._runtime = runtime
        self._group = group
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._clip_norm = training.clip_norm
        self._loss_sum = torch.zeros((), device=device)
        self._optimiser = Optimiser(self._parameters, training, runtime, capturable=graphed)
        self._scaler = self._new_scaler()
        self._forward_backward = ForwardBackward(
            model, training, runtime, objective, in_place=group.world_size > 1
        )
        self._graphs = StepGraphs(device) if graphed else None
        self.graph_failure: str | None = None

    @property
    def runtime(self) -> Runtime:
        """The runtime in effect: the requested one, minus any speed-up that has failed."""
        return replace(
            self._runtime, compiled=self._forward_backward.compiled, graphed=bool(self._graphs)
        )

    @property
    def has_fallen_back(self) -> bool:
        """Whether a CUDA graph has failed, or batches have had to be split to fit in memory."""
        return bool(self.graph_failure) or self._forward_backward.num_chunks > 1

    def __call__(self, batches: Sequence[Batch], learning_rate: float) -> None:
        """Take one optimiser step on the accumulated gradients of the micro-batches."""
        self._optimiser.learning_rate.fill_(learning_rate)
        if self._runtime.device.type == "cuda":  # with or without graphs, for the same rounding
            batches = [batch.with_bucketed_loss() for batch in batches]
        if self._graphs and self._group.world_size > 1:
            # Ranks meet a new shape at different steps, so the all-reduce stays outside the graph.
            self._launch(self._local_backward, batches)
            self._group.all_reduce(self._gradients)
            self._launch_update()
        else:
            self._launch(self._step, batches)

    def reset(self, model: Transformer, training: Training) -> None:
        """Start a new run from `model`'s weights, in place so that the CUDA graphs stay valid."""
        self.model.config = model.config
        self.model.load_state_dict(model.state_dict())
        self._forward_backward.set_regularisation(training)
        self._loss_sum.zero_()
        self._optimiser.restart(training)
        self._scaler.load_state_dict(self._new_scaler().state_dict())

    def pop_loss_sum(self) -> float:
        """Return and reset the sum of the steps' per-token losses. This waits for the device."""
        self._group.all_reduce([self._loss_sum])
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def compute_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Set the gradients, summed over all ranks, and return this rank's share of the loss."""
        loss = self._compute_local_gradients(batches)
        self._group.all_reduce(self._gradients)
        return loss

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state of the optimiser and, under fp16, of the loss scaler."""
        state = self._optimiser.state_tensors()
        scaler = self._scaler.state_dict()
        if scaler:
            state["loss_scale"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._optimiser.load_state_tensors(state)
        if "loss_scale" in state and self._scaler.is_enabled():
            scale, tracker = state["loss_scale"].tolist()
            resumed = {"scale": scale, "_growth_tracker": int(tracker)}
            self._scaler.load_state_dict(self._scaler.state_dict() | resumed)

    @property
    def _gradients(self) -> list[Tensor]:
        return [p.grad for p in self._parameters.values() if p.grad is not None]

    def _launch(self, step: StepFunction, batches: Sequence[Batch]) -> None:
        """Run `step` through a CUDA graph if enabled. If that fails, run eagerly from now on."""
        failure = None
        if self._graphs:
            try:
                self._graphs.run(step, batches)
                return
            except Exception as error:
                failure = summarise_error(error)
            self._disable_graphs()
        step([batch.to(self._runtime.device) for batch in batches])
        if failure:  # the eager step succeeded, so the graph was at fault
            self.graph_failure = failure
            _warn_of_graphs(failure)

    def _launch_update(self) -> None:
        """Update the weights from the summed gradients, in a graph of its own with no inputs."""

        def update(_: Sequence[Batch]) -> None:
            self._update_weights()

        if self._graphs and not self._graphs.will_replay([]):
            # No retry: unlike a capture, a failed eager run may have unscaled the gradients.
            self._graphs.run(update, [])
        else:
            self._launch(update, [])

    def _disable_graphs(self) -> None:
        self._graphs = None
        self._optimiser.disable_capture()
        # The old scaler may have been left in mid-step.
        scaler_state = self._scaler.state_dict()
        self._scaler = self._new_scaler()
        self._scaler.load_state_dict(scaler_state)

    def _step(self, batches: Sequence[Batch]) -> None:
        """Run a whole step: forward, backward, all-reduce and update."""
        loss = self.compute_gradients(batches)
        self._update_weights()
        self._loss_sum += loss

    def _local_backward(self, batches: Sequence[Batch]) -> None:
        """Run the part of a step that needs no other rank, and add its loss to the running sum."""
        self._loss_sum += self._compute_local_gradients(batches)

    def _compute_local_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Set the gradients from this rank's batches alone, and return their loss."""
        # Graphs hold memory, so if it runs out they are dropped before any batch is split.
        return self._forward_backward(batches, self._scaler, may_split=not self._graphs)

    def _update_weights(self) -> None:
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
    """Warn that a CUDA graph failed, once for each cause."""
    log.warning("A CUDA graph failed, so training runs without them. The cause is: %s", cause)
