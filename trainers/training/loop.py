"""The training loop: resume from the latest checkpoint in the store, and train to a given step."""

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
from trainers.training.memory import release_free_memory
from trainers.training.step import Stepper

VALIDATION_METRICS = "one_pass_bleu", "one_pass_chrf", "valid_loss", "k_valid_loss/"
"""The prefixes of the names of a curve's validation metrics."""
CURVE_POINTS = 96
"""The approximate number of points on a run's training curve."""
MIN_LOG_INTERVAL = 10
CHECKPOINT_SECONDS = 120
CLOCK_STEPS = 10
"""The steps between checks of the checkpoint timer, each of which synchronises the ranks."""
MAX_INTERIM_CHECKPOINTS = 2
PROGRESS_SECONDS = 1
PREFETCH_STEPS = 4


@dataclass(frozen=True)
class Validation:
    """How, and how often, a model is validated during training."""

    evaluate: Callable[[Transformer, int], CurvePoint]
    """A function from the model and the step to the validation metrics."""
    fingerprint: str
    """A hash of everything besides the weights that the metrics depend on."""
    count: int
    """The number of validations in a whole run."""


def load_curve(folder: Path, validation: Validation | None) -> list[CurvePoint]:
    """Return a checkpoint's training curve, less any metrics from a different validation setup."""
    state = read_json(folder / STATE_FILE)
    if validation and state["validation"] == validation.fingerprint:
        return list(state["curve"])
    return [
        {name: value for name, value in point.items() if not name.startswith(VALIDATION_METRICS)}
        for point in state["curve"]
    ]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory, with its weights and optimiser state as safetensors bytes."""

    weights: bytes
    optimiser: bytes
    curve: list[CurvePoint]


def prefetch(
    loader: StepLoader, steps: Iterable[int], device: torch.device
) -> Iterator[list[Batch]]:
    """Yield each step's batches. For a GPU, a thread builds them while earlier steps run."""
    if device.type == "cpu":  # a loader thread would only compete with the step for cores
        yield from map(loader.for_step, steps)
        return
    pending: deque[Future[list[Batch]]] = deque()
    with ThreadPoolExecutor(max_workers=1) as executor:
        for step in steps:
            pending.append(executor.submit(loader.for_step, step))
            if len(pending) > PREFETCH_STEPS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@dataclass
class ProgressReporter:
    """Sends a callback the steps and the curve points that are new since its last report."""

    on_progress: ProgressCallback
    label: str
    total_steps: int
    last_step: int
    num_points_sent: int = 0
    last_time: float = 0

    def is_due(self) -> bool:
        return time.monotonic() - self.last_time > PROGRESS_SECONDS

    def report(self, step: int, curve: list[CurvePoint]) -> None:
        new_points = curve[self.num_points_sent :]
        self.on_progress(
            Progress(self.label, step, self.total_steps, new_points, step - self.last_step)
        )
        self.last_step = step
        self.num_points_sent = len(curve)
        self.last_time = time.monotonic()


class Trainer:
    """Trains one model, and keeps its checkpoints in a store that other runs share.

    A `Stepper` takes each optimiser step. Checkpoints at requested steps are permanent; interim
    ones are saved on a timer, only for crash recovery. A claim on a checkpoint keeps the `clean`
    command from deleting it. Every rank calls each method, and only rank 0 touches the store.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        loader: StepLoader,
        stepper: Stepper,
        store: Store,
        validation: Validation | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.model = stepper.model
        self.step = 0
        self.curve: list[CurvePoint] = []
        self._spec = checkpoints.spec
        self._checkpoints = checkpoints
        self._loader = loader
        self._stepper = stepper
        self._store = store
        self._validation = validation
        self._group = group
        self._claims = Claims(store, checkpoints)
        self._log_interval = max(self._spec.steps // CURVE_POINTS, MIN_LOG_INTERVAL)
        self._validation_interval = math.ceil(
            self._spec.steps / (validation.count if validation else 1)
        )
        self._interim_steps: list[int] = []
        self._permanent_steps: set[int] = set()
        self._unlogged_steps = 0
        self._unlogged_unfit_pairs = 0
        """The pairs since the last curve point that were too long for the objective to learn."""

    def train(
        self, until: int, save_steps: Collection[int], label: str, on_progress: ProgressCallback
    ) -> None:
        """Train up to step `until`, saving a permanent checkpoint at each of `save_steps`."""
        self._permanent_steps.update(save_steps)
        self._resume(until)
        release_free_memory()
        reporter = ProgressReporter(on_progress, label, self._spec.steps, self.step)
        reporter.report(self.step, self.curve)
        last_save_time = time.monotonic()

        for batches in prefetch(self._loader, range(self.step, until), self.model.device):
            self._train_step(batches)

            is_last = self.step == until
            save_permanent = self.step in save_steps
            save_interim = not (is_last or save_permanent) and self._is_save_overdue(last_save_time)
            if is_last or save_permanent or save_interim or self._is_log_step():
                self._log_curve_point()
            if save_permanent or save_interim:
                release_free_memory()
                self._save_checkpoint(interim=save_interim)
                last_save_time = time.monotonic()
            if is_last or reporter.is_due():
                reporter.report(self.step, self.curve)

    def publish_model(self) -> None:
        """Store the finished model without optimiser state, and delete its interim checkpoints."""
        if self._group.is_main:
            self._claims.add_for_average(self._permanent_steps)
        self._publish(self._checkpoints.model_key, with_optimiser=False)
        self.remove_interim_checkpoints()

    def remove_interim_checkpoints(self, keep_last: int = 0) -> None:
        """Delete all but the latest interim checkpoints. A finished run releases all its claims."""
        if not self._group.is_main:
            return
        while len(self._interim_steps) > keep_last:
            step = self._interim_steps.pop(0)
            self._store.remove(self._checkpoints.key(step))
            self._claims.release(step)
        if keep_last == 0 and self.step == self._spec.steps:
            self._claims.release_all()

    def _train_step(self, batches: list[Batch]) -> None:
        self._stepper(batches, self._spec.learning_rate(self.step))
        self.step += 1
        self._unlogged_steps += 1
        self._unlogged_unfit_pairs += sum(batch.num_unfit for batch in batches)

    def _is_validation_step(self) -> bool:
        return self.step % self._validation_interval == 0 or self.step == self._spec.steps

    def _is_log_step(self) -> bool:
        return self.step % self._log_interval == 0 or self._is_validation_step()

    def _is_save_overdue(self, last_save_time: float) -> bool:
        """Return whether an interim checkpoint is due. All ranks go by rank 0's clock."""
        if self.step % CLOCK_STEPS != 0:
            return False
        return self._group.broadcast(time.monotonic() - last_save_time > CHECKPOINT_SECONDS)

    def _log_curve_point(self) -> None:
        """Append the mean loss since the last point to the curve, and validate if that is due."""
        loss = self._stepper.pop_loss_sum() / self._unlogged_steps
        if not math.isfinite(loss):
            settings = self._learning_rate_settings()
            raise TrainingError(f"The loss became {loss} by step {self.step}. Lower {settings}.")
        learning_rate = self._spec.learning_rate(self.step - 1)
        point = {"step": self.step, "loss": round(loss, 4), "learning_rate": learning_rate}
        if self._unlogged_unfit_pairs:
            point["unfit_pairs"] = self._unlogged_unfit_pairs
        if self._validation and self._group.is_main and self._is_validation_step():
            release_free_memory()
            point |= self._validation.evaluate(self.model, self.step)
            release_free_memory()
        self.curve.append(point)
        self._unlogged_steps = 0
        self._unlogged_unfit_pairs = 0

    def _learning_rate_settings(self) -> str:
        """Return the names of the recipe's settings to lower if this run diverges."""
        pretraining = self._spec.pretraining
        if pretraining:
            return "pretrain.learning_rate" + (" or inner_rate" if pretraining.inner_steps else "")
        uses_muon = self._spec.training.optimiser == "muon"
        return "training.learning_rate" + (" or muon_rate" if uses_muon else "")

    def _save_checkpoint(self, interim: bool) -> None:
        """Claim and store this step's checkpoint. If another run stored it first, load that one."""
        if self._group.is_main:
            self._claims.add(self.step)
        is_first_writer = self._publish(self._checkpoints.key(self.step), with_optimiser=True)
        if not is_first_writer:
            self._load_checkpoint(self.step)
        elif interim:
            self._interim_steps.append(self.step)
            self.remove_interim_checkpoints(keep_last=MAX_INTERIM_CHECKPOINTS)

    def _publish(self, key: str, with_optimiser: bool) -> bool:
        """Store the weights and the curve under `key`. Return False if the key already exists."""

        def write(folder: Path) -> None:
            # Not `save_file`, which hides a full disk in an error of its own.
            (folder / WEIGHTS_FILE).write_bytes(save(self.model.state_dict()))
            if with_optimiser:
                (folder / OPTIMISER_FILE).write_bytes(save(self._stepper.state_dict()))

        state = {
            "step": self.step,
            "runtime": self._stepper.runtime.describe() | {"processes": self._group.world_size},
            "validation": self._validation.fingerprint if self._validation else None,
            "curve": self.curve,
        }
        is_first_writer = self._group.is_main and publish_weights(self._store, key, write, state)
        return self._group.broadcast(is_first_writer)

    def _resume(self, until: int) -> None:
        """Load and claim the latest intact checkpoint after the current step and up to `until`."""
        stored_steps = []
        if self._group.is_main:
            self._claims.track_prefix()
            stored_steps = self._checkpoints.stored_steps(self._store.names)
        for step in self._group.broadcast(stored_steps):
            checkpoint = self._load_checkpoint(step) if self.step < step <= until else None
            if checkpoint:
                self.step = step
                self.curve = checkpoint.curve
                if self._group.is_main:
                    self._claims.add(step)
                return

    def _load_checkpoint(self, step: int) -> Checkpoint | None:
        """Restore the model and the optimiser from a checkpoint, if it exists, and return it.

        Rank 0 reads for all ranks, since each could find the store in a different state.
        """
        checkpoint = self._group.broadcast(
            self._read_checkpoint(step) if self._group.is_main else None
        )
        if checkpoint:
            self.model.load_state_dict(load(checkpoint.weights))
            self._stepper.load_state_dict(load(checkpoint.optimiser))
        return checkpoint

    def _read_checkpoint(self, step: int) -> Checkpoint | None:
        """Return the checkpoint of `step`, or None if it is missing or damaged."""
        key = self._checkpoints.key(step)
        try:
            if not self._store.has_intact(key):
                return None
            folder = self._store.get(key)
            return Checkpoint(
                weights=(folder / WEIGHTS_FILE).read_bytes(),
                optimiser=(folder / OPTIMISER_FILE).read_bytes(),
                curve=load_curve(folder, self._validation),
            )
        except FileNotFoundError:  # a concurrent `clean` has just deleted it
            return None
