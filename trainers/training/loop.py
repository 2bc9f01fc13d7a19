"""The training loop: from the deepest checkpoint in the store to a given step."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load, save

from trainers.errors import TrainingError
from trainers.files import read_json
from trainers.model.transformer import Transformer
from trainers.objectives.context import Batch
from trainers.progress import CurvePoint, Progress, ProgressCallback
from trainers.store import Store
from trainers.training.batches import StepLoader
from trainers.training.checkpoints import (
    OPTIMISER_FILE,
    STATE_FILE,
    WEIGHTS_FILE,
    Checkpoints,
    Claims,
    publish_weights,
)
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.step import Stepper

VALIDATED = "one_pass_bleu", "valid_loss"
CURVE_POINTS = 96
CHECKPOINT_SECONDS = 120
CLOCK_STEPS = 10
PROGRESS_SECONDS = 1
PREFETCH_STEPS = 4


@dataclass(frozen=True)
class Validation:
    measure: Callable[[Transformer, int], CurvePoint]
    """Scores the model after so many steps."""
    name: str
    """A name for all that the score depends on besides the weights."""
    count: int
    """How often a run is validated."""


def curve_in(folder: Path, validation: Validation | None) -> list[CurvePoint]:
    """A stored curve, less any scores that its writer measured in another way."""
    state = read_json(folder / STATE_FILE)
    if validation and state["validation"] == validation.name:
        return list(state["curve"])
    return [{k: v for k, v in point.items() if k not in VALIDATED} for point in state["curve"]]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint as it was read from the store."""

    weights: bytes
    optimiser: bytes
    curve: list[CurvePoint]


def prefetch(
    batches: StepLoader, steps: Iterable[int], device: torch.device
) -> Iterator[list[Batch]]:
    """Yield each step's batches. For a GPU, a thread builds them while earlier steps run."""
    if device.type == "cpu":  # where the builder would only take the core from the step
        yield from map(batches.for_step, steps)
        return
    ahead: deque[Future[list[Batch]]] = deque()
    with ThreadPoolExecutor(max_workers=1) as builder:
        for step in steps:
            ahead.append(builder.submit(batches.for_step, step))
            if len(ahead) > PREFETCH_STEPS:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


class Trainer:
    def __init__(
        self,
        checkpoints: Checkpoints,
        batches: StepLoader,
        stepper: Stepper,
        store: Store,
        validation: Validation | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.model, self.step = stepper.model, 0
        self.curve: list[CurvePoint] = []
        self._checkpoints, self._training_spec = checkpoints, checkpoints.training_spec
        self._batches, self._stepper, self._store = batches, stepper, store
        self._validation, self._group, self._unfit = validation, group, 0
        self._claims = Claims(store, checkpoints)
        self._interim: list[int] = []
        self._kept: set[int] = set()

    def train(self, until: int, keep: Collection[int], task: str, watch: ProgressCallback) -> None:
        """Bring the model to step `until`, leaving a checkpoint at each step in `keep`."""
        self._kept |= set(keep)
        self._resume(until)
        training_spec, total = self._training_spec, self._training_spec.steps
        point_every = max(total // CURVE_POINTS, 10)
        validate_every = -(-total // (self._validation.count if self._validation else 1))
        watch(Progress(task, self.step, total, list(self.curve)))
        told_step, told_points, loss_since = self.step, len(self.curve), self.step
        told_at = saved_at = time.monotonic()
        steps = range(self.step, until)
        for batches in prefetch(self._batches, steps, self.model.device):
            self._stepper(batches, training_spec.learning_rate(self.step))
            self.step += 1
            self._unfit += sum(batch.num_unfit for batch in batches)

            validate = self.step % validate_every == 0 or self.step == total
            milestone = self.step in keep or self.step == until
            # The clock is not read at every step, because the processes have to agree on it.
            overdue = self.step % CLOCK_STEPS == 0 and not milestone
            overdue = overdue and self._group.broadcast(
                time.monotonic() - saved_at > CHECKPOINT_SECONDS
            )
            if validate or milestone or overdue or self.step % point_every == 0:
                self.curve.append(self._measure(self.step - loss_since, validate))
                loss_since = self.step
            if overdue or self.step in keep:
                self._checkpoint(interim=overdue)
                saved_at = time.monotonic()
            if self.step == until or time.monotonic() - told_at > PROGRESS_SECONDS:
                points = self.curve[told_points:]
                watch(Progress(task, self.step, total, points, self.step - told_step))
                told_step, told_points, told_at = self.step, len(self.curve), time.monotonic()

    def publish_model(self) -> None:
        if self._group.is_main:
            self._claims.add_for_average(self._kept)
        self._publish(self._checkpoints.model_key, with_optimiser=False)
        self.drop_interim()

    def _measure(self, steps: int, validate: bool) -> CurvePoint:
        loss = self._stepper.pop_loss_sum() / steps
        if not math.isfinite(loss):
            has_muon = self._training_spec.training.optimiser == "muon"
            key = "training.learning_rate" + (" or muon_rate" if has_muon else "")
            if pretraining := self._training_spec.pretraining:
                key = "pretrain.learning_rate" + (
                    " or inner_rate" if pretraining.inner_steps > 0 else ""
                )
            raise TrainingError(f"The loss became {loss} by step {self.step}. Lower {key}.")
        rate = self._training_spec.learning_rate(self.step - 1)
        point = {"step": self.step, "loss": round(loss, 4), "learning_rate": rate}
        if self._unfit:
            point["unfit_pairs"], self._unfit = self._unfit, 0
        if validate and self._validation and self._group.is_main:
            point |= self._validation.measure(self.model, self.step)
        return point

    def _checkpoint(self, interim: bool) -> None:
        if self._group.is_main:
            self._claims.add(self.step)
        if not self._publish(self._checkpoints.key(self.step), with_optimiser=True):
            self._load(self.step)  # the first writer of a name wins
        elif interim:
            self._interim.append(self.step)
            self.drop_interim(spare=2)

    def drop_interim(self, spare: int = 0) -> None:
        """Checkpoints against a crash are of no use once there are newer ones."""
        if not self._group.is_main:
            return
        while len(self._interim) > spare:
            self._store.remove(self._checkpoints.key(step := self._interim.pop(0)))
            self._claims.release(step)
        if not spare and self.step == self._training_spec.steps:
            self._claims.release_all()

    def _publish(self, key: str, with_optimiser: bool) -> bool:
        def write(folder: Path) -> None:
            # Not `save_file`, which hides a full disk in an error of its own.
            (folder / WEIGHTS_FILE).write_bytes(save(self.model.state_dict()))
            if with_optimiser:
                (folder / OPTIMISER_FILE).write_bytes(save(self._stepper.state_dict()))

        state = {
            "step": self.step,
            "runtime": self._stepper.runtime.describe() | {"processes": self._group.size},
            "validation": self._validation and self._validation.name,
            "curve": self.curve,
        }
        first = self._group.is_main and publish_weights(self._store, key, write, state)
        return self._group.broadcast(first)

    def _resume(self, until: int) -> None:
        stored = []
        if self._group.is_main:
            self._claims.begin()
            stored = self._checkpoints.stored_steps(self._store.names)
        for step in self._group.broadcast(stored):
            if self.step < step <= until and (checkpoint := self._load(step)):
                self.step, self.curve = step, checkpoint.curve
                if self._group.is_main:
                    self._claims.add(step)
                return

    def _load(self, step: int) -> Checkpoint | None:
        """One process reads for all, since each could find the store in another state."""
        checkpoint = self._group.broadcast(self._read(step) if self._group.is_main else None)
        if checkpoint:
            self.model.load_state_dict(load(checkpoint.weights))
            self._stepper.load_state_dict(load(checkpoint.optimiser))
        return checkpoint

    def _read(self, step: int) -> Checkpoint | None:
        key = self._checkpoints.key(step)
        try:
            if not self._store.has_intact(key):
                return None
            folder = self._store.get(key)
            weights, state = ((folder / n).read_bytes() for n in (WEIGHTS_FILE, OPTIMISER_FILE))
            return Checkpoint(weights, state, curve_in(folder, self._validation))
        except FileNotFoundError:  # cleaned away just now
            return None
