"""The cost model of a study: predicted from a few timed steps, then updated by finished runs.

`Timing` holds the speeds of this machine and predicts a whole study, for `plan --measure` and for
sizing a study to `--hours`. Its `CostModel` of one run is then passed to the study's `Budget`.

A space is a recipe with ranges, and a sample is one recipe of it. The set-up is what students need
first: teachers, pre-training and distillation. The final retrains the best on fresh seeds. A
starter is the space that is generated for a user's corpus.
"""

import logging
import os
import pickle
import subprocess
import sys
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from math import ceil
from pathlib import Path
from statistics import median_high, median_low
from typing import Any, Self

from curriculum_search.cluster.capacity import requested_workers, slots_on_node
from curriculum_search.plan import max_teacher_steps, run_scales, setup_cost
from curriculum_search.policy.baselines import PAPER_NPD
from curriculum_search.policy.final import reserved_seeds
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.space.starter import Starter
from trainers.config.file import RecipeFile
from trainers.data.dataset import Dataset
from trainers.environment import usable_cores
from trainers.errors import InputError, TrainingError, is_out_of_memory, user_message
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.models import BYTES_PER_PART, PAIRS_PER_PART
from trainers.pipeline.scores import validation_count
from trainers.plugins import plugin_errors
from trainers.store import open_store

TIMED_STEPS = 16
RECENT_RUNS = 5
"""How many of the latest measured runs the cost model takes its medians over."""

# A model must be trained before its decoding can be timed, so these ratios stand in for it.
BEAM_COST = 0.8
"""The cost of beam search for each token and hypothesis, relative to training on a token."""
PARALLEL_PASS_COST = 0.5
"""The cost of a parallel pass for each token and candidate, relative to training on a token."""
RUN_STARTUP_SECONDS = 1
SCORING_SECONDS_PER_TOKEN = 5e-5
STUDY_OVERHEAD_SECONDS = 30
"""The time to start Ray and its workers, and to write the report."""

STEP_MULTIPLE = 40
"""A starter space's runs have a multiple of this many steps."""
MAX_STEPS_FACTOR = 10
"""A starter space's runs have at most this many times their default steps."""
MIN_TRIALS = 4
MAX_TRIALS = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunCost:
    """The time that one worker spends on a student's run."""

    step_seconds: float
    """The time of a step, with its share of the validations."""
    overhead_seconds: float
    """The time that does not grow with the steps: loading, compiling and the final scoring."""


@dataclass(eq=False)
class CostModel:
    """Estimates a run's time from the latest measured runs, or until then from a prediction."""

    prediction: RunCost | None = None
    setup_seconds: float = 0
    """The predicted wall-clock time before the first student can start."""
    measurements: deque[RunCost] = field(default_factory=lambda: deque(maxlen=RECENT_RUNS))

    def run_seconds(self, steps: float) -> float:
        """Return one worker's time for a run. It needs a prediction or a measurement."""
        costs = self.measurements or ([self.prediction] if self.prediction else [])
        step_seconds = median_high(cost.step_seconds for cost in costs)
        # A worker's first run also compiles, which the later ones do not repeat.
        overhead_seconds = median_low(cost.overhead_seconds for cost in costs)
        return steps * step_seconds + overhead_seconds


@dataclass(frozen=True)
class Timing:
    """The measured training speed of this machine on a space, and the size of its corpus."""

    device: str
    workers: int
    student_step_seconds: float
    """The seconds of a step of the costliest sample."""
    teacher_step_seconds: float
    distilled_sentences: int
    """The number of sentences that the teacher translates."""
    distilled_tokens: int
    """The number of target tokens in those translations."""
    valid_tokens: int
    corpus_bytes: int

    @classmethod
    def measure(cls, space: Space, store_address: str, dataset_key: str) -> Self:
        """Time a few steps of the teacher and of the costliest student on a stored dataset.

        The steps run in a child process, so the caller loads no torch and holds no GPU memory.
        Pictures are timed on zeros, so the store need not have their features yet.
        """
        search = space.search
        store = open_store(store_address)
        dataset = Dataset(store, dataset_key)
        samples = space.with_corpus_defaults(dataset.length_ratio_p99).distinct_samples
        costliest = max(samples, key=lambda sample: _step_cost(sample, len(dataset.vocabulary)))
        speeds = _run_in_child(
            allow_gpu=search.gpus_per_trial != 0,
            recipe=costliest.recipe.resolved(),
            store_address=store_address,
            dataset_key=dataset_key,
            threads=search.cpus_per_trial,
        )
        num_gpus = speeds.pop("gpus")
        slots = slots_on_node(
            {"CPU": usable_cores(), "GPU": num_gpus},
            requested_workers(search, has_gpus=num_gpus > 0),
        )
        distilled_ratio = _distilled_ratio(space, dataset)
        # Distillation stores the corpus twice more: in parts, and whole.
        corpus_copies = 3 if costliest.recipe.distils else 1
        return cls(
            workers=search.workers or max(slots, 1),
            distilled_sentences=round(len(dataset.corpus) * distilled_ratio),
            distilled_tokens=round(dataset.corpus.target_tokens * distilled_ratio),
            valid_tokens=dataset.valid_tokens,
            corpus_bytes=store.size(dataset_key) * corpus_copies,
            **speeds,
        )

    def cost_model(self, space: Space) -> CostModel:
        """Return a model that predicts the space's costliest run, and has no measurements yet."""
        steps = _max_run_steps(space)
        pass_seconds = self._pass_seconds(space)
        validation_seconds = pass_seconds + self.valid_tokens * SCORING_SECONDS_PER_TOKEN
        trained_tokens = steps * space.typical.recipe.training.batch_tokens
        min_validations = validation_count(0, self.valid_tokens)
        extra_validations = validation_count(trained_tokens, self.valid_tokens) - min_validations
        # The final scoring is one more validation, plus a pass per extra length candidate.
        max_candidates = max(sample.recipe.candidates for sample in space.distinct_samples)
        scoring_seconds = validation_seconds + (max_candidates - 1) * pass_seconds
        prediction = RunCost(
            self.student_step_seconds + extra_validations * validation_seconds / steps,
            RUN_STARTUP_SECONDS + min_validations * validation_seconds + scoring_seconds,
        )
        return CostModel(prediction, self.setup_seconds(space))

    def training_seconds(self, space: Space, steps: int) -> float:
        """Return one worker's time for the teachers, any pre-training, and `steps` of students."""
        setup = setup_cost(space)
        setup_steps = setup["teachers"] * max_teacher_steps(space) + setup["pretrain_batches"]
        return setup_steps * self.teacher_step_seconds + steps * self.student_step_seconds

    def setup_seconds(self, space: Space) -> float:
        """Return the wall-clock time before the first student can start."""
        recipe = space.typical.recipe
        decoded_tokens: float = self.valid_tokens
        if recipe.distils:
            num_teachers = max(setup_cost(space)["teachers"], 1)
            parallel_parts = min(self.workers, ceil(self.distilled_sentences / PAIRS_PER_PART))
            decoded_tokens += num_teachers * self.distilled_tokens / parallel_parts
        token_seconds = self.teacher_step_seconds / recipe.teacher.training.batch_tokens
        decoding_seconds = decoded_tokens * recipe.teacher.beam * BEAM_COST * token_seconds
        return self.training_seconds(space, 0) + decoding_seconds

    def wall_seconds(self, space: Space, num_seeds: int | None = None) -> float:
        """Return an upper estimate of the study's wall-clock time.

        It takes every run to be the longest and costliest, and to share no steps. The final goes on
        to `num_seeds` fresh seeds, by default the maximum.
        """
        search = space.search
        num_seeds = num_seeds or search.analysis_seed_counts[-1]
        model = self.cost_model(space)
        steps = _max_run_steps(space)
        worker_seconds = sum(
            model.run_seconds(scale * steps) for scale in run_scales(space, num_seeds)
        )
        if search.built_in_baselines:
            worker_seconds += (num_seeds + 1) * PAPER_NPD * self._pass_seconds(space)
        # However many workers there are, the rungs, baselines and final rounds run in sequence.
        sequential_scales = [
            *search.scales,
            *(1 for seed_count in search.analysis_seed_counts if 0 < seed_count <= num_seeds),
        ]
        if search.has_baselines:
            sequential_scales.append(1)
        critical_path_seconds = sum(model.run_seconds(scale * steps) for scale in sequential_scales)
        return (
            STUDY_OVERHEAD_SECONDS
            + model.setup_seconds
            + max(worker_seconds / self.workers, critical_path_seconds)
        )

    def planned_seconds(self, space: Space) -> float:
        """Return the time that `--hours` reserves. The final's later rounds get what is left."""
        return self.wall_seconds(space, reserved_seeds(space.search))

    def _pass_seconds(self, space: Space) -> float:
        """Return the time of one parallel decoding pass over the validation set."""
        token_seconds = self.student_step_seconds / space.typical.recipe.training.batch_tokens
        return self.valid_tokens * PARALLEL_PASS_COST * token_seconds


def max_trials_within(space: Space, timing: Timing, seconds: float) -> int:
    """Return the most trials that fit in `seconds`, and at least one."""
    counts = range(1, min(space.size or MAX_TRIALS, MAX_TRIALS) + 1)
    return _largest_within(
        counts, lambda trials: timing.planned_seconds(space.with_search(trials=trials)), seconds
    )


def max_steps_within(starter: Starter, timing: Timing, seconds: float) -> int:
    """Return the most steps per run with which a starter's study fits in `seconds`.

    If they are below its model size's minimum, it retries with `MIN_TRIALS` trials, up to that
    minimum.
    """

    def is_long_enough(steps: int) -> bool:
        """Return whether the phases or stages that the user gave in steps fit in such a run."""
        try:
            starter.resized(steps, starter.trials).space()
        except InputError:
            return False
        return True

    shorter = range(STEP_MULTIPLE, starter.steps, STEP_MULTIPLE)
    fewest_steps = STEP_MULTIPLE * (1 + bisect_left(shorter, True, key=is_long_enough))

    def max_steps_for(trials: int, max_steps: int) -> int:
        def planned_seconds(steps: int) -> float:
            return timing.planned_seconds(starter.resized(steps, trials).space())

        return _largest_within(
            range(fewest_steps, max_steps + 1, STEP_MULTIPLE), planned_seconds, seconds
        )

    steps = max_steps_for(starter.trials, MAX_STEPS_FACTOR * starter.steps)
    min_steps = starter.size.min_steps
    return steps if steps >= min_steps else max_steps_for(MIN_TRIALS, min_steps)


def _largest_within(sizes: Sequence[int], cost: Callable[[int], float], limit: float) -> int:
    """Return the largest of the ascending `sizes` whose cost is within `limit`, or the smallest."""
    return sizes[max(bisect_right(sizes, limit, key=cost) - 1, 0)]


def _max_run_steps(space: Space) -> int:
    return max(sample.training_spec.steps for sample in space.distinct_samples)


def _step_cost(sample: Sample, vocab_size: int) -> tuple[float, ...]:
    """Return a sort key for a step's cost: its FLOPs, then the NAT phase's length, then dropout."""
    recipe = sample.recipe
    relative_flops = recipe.model.num_parameters(vocab_size) * recipe.training.batch_tokens
    last_stage = sample.training_spec.schedule.stages[-1]
    nat_steps = last_stage.end - last_stage.start
    return relative_flops * sample.training_spec.objective.cost, nat_steps, recipe.model.dropout


def _distilled_ratio(space: Space, dataset: Dataset) -> float:
    """Return how much the teacher translates, as a multiple of the training corpus."""
    languages = [recipe.monolingual_source for recipe in space.recipes if recipe.monolingual_source]
    if not languages:
        return len(dataset.distillation_indices) / len(dataset.corpus)
    # The monolingual text is distilled too. Its tokens are extrapolated from its first part.
    language = languages[0]
    num_parts = max(dataset.monolingual_file(language).stat().st_size / BYTES_PER_PART, 1)
    tokens_per_part = sum(map(len, dataset.monolingual(language, 0, BYTES_PER_PART)))
    return 1 + num_parts * tokens_per_part / dataset.corpus.target_tokens


def _time_steps(
    recipe: dict[str, Any], store_address: str, dataset_key: str, threads: int
) -> dict[str, Any]:
    """Train a few steps of the recipe's student and teacher, and return their speeds."""
    import torch

    from trainers.training.throughput import StepTimer

    torch.set_num_threads(threads)
    graph = ArtefactGraph(RecipeFile(Path("The timed recipe"), recipe).recipe())
    dataset = Dataset(open_store(store_address), dataset_key)
    dataset.source = dataset.source.blank()
    student = StepTimer(graph.student.training_spec, dataset, TIMED_STEPS)
    teacher = StepTimer(graph.teacher.training_spec, dataset, TIMED_STEPS)
    return {
        "device": str(student.runtime.describe()["device"]),
        "gpus": torch.cuda.device_count() if student.runtime.device.type == "cuda" else 0,
        "student_step_seconds": student.run().seconds_per_step,
        "teacher_step_seconds": teacher.run().seconds_per_step,
    }


def _run_in_child(allow_gpu: bool, **arguments: Any) -> dict[str, Any]:
    """Call `_time_steps` in a new process, and repeat its log and any error in this one.

    `multiprocessing` is not used, because it would run a user's script again in the child.
    """
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps(arguments),
        stdout=subprocess.PIPE,
        env=None if allow_gpu else os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        process_group=0,  # Ctrl-C reaches this process alone, which then kills the child
    )
    if child.returncode:
        raise TrainingError(f"The process that times a few steps ended with {child.returncode}.")
    result, messages = pickle.loads(child.stdout)
    for level, message in messages:
        log.log(level, message)
    if isinstance(result, Exception):
        raise result
    return dict(result)


def _child_main() -> None:
    """Read `_time_steps`'s arguments from stdin, and write its result and its log to stdout."""
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a plugin may print
    handler = BufferingHandler(capacity=sys.maxsize)
    logging.getLogger("trainers").addHandler(handler)
    result: dict[str, Any] | Exception
    try:
        with plugin_errors():
            result = _time_steps(**pickle.load(sys.stdin.buffer))
    except InputError as error:
        result = InputError(str(error))
    except Exception as error:
        if not (isinstance(error, TrainingError | OSError) or is_out_of_memory(error)):
            raise
        result = TrainingError(user_message(error))
    with pipe:
        messages = [(record.levelno, record.getMessage()) for record in handler.buffer]
        pickle.dump((result, messages), pipe)


if __name__ == "__main__":
    _child_main()
