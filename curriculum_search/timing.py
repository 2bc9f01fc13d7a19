"""How long a study takes on this machine, from a few real steps, and what fits in a given time."""

import tempfile
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from curriculum_search.plan import longest_teacher, setup_cost, vocab_size
from curriculum_search.policy.baselines import PAPER_NPD
from curriculum_search.policy.cost import run_scales
from curriculum_search.policy.final import reserved_seeds
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.space.starter import Starter
from trainers.data.dataset import Dataset, prepare_for_timing
from trainers.data.text import Text
from trainers.environment import usable_cores
from trainers.pipeline.models import BYTES_PER_PART, PAIRS_PER_PART
from trainers.pipeline.scores import validation_count
from trainers.store import open_store

TIMED_STEPS = 16
# A model must be trained before its decoding can be timed, so these ratios stand in for it.
BEAM_COST = 0.8
"""Beam search, for each token and hypothesis, in trained tokens."""
PASS_COST = 0.5
"""A parallel pass, for each token and candidate, in trained tokens."""
RUN_SECONDS, SCORING_SECONDS = 1, 5e-5
"""What a run costs besides its model's work: once, and for each token that is scored."""
START_SECONDS = 30
"""To start Ray and its workers, and to write the report."""
STEP_UNIT, LONGEST = 40, 10
"""A starter gets a multiple of the first, and at most the second times its usual steps."""
FEWEST_TRIALS, MOST_TRIALS = 4, 1000


@dataclass(frozen=True)
class Timing:
    device: str
    workers: int
    student_step: float
    """The seconds of a step of the costliest sample."""
    teacher_step: float
    pairs: int
    train_tokens: int
    valid_tokens: int
    corpus_bytes: int

    @classmethod
    def measure(cls, space: Space, text: Text) -> Self:
        import torch

        from trainers.training.throughput import TimedSteps

        search = space.search
        torch.set_num_threads(search.cpus_per_trial)
        with tempfile.TemporaryDirectory() as scratch:
            dataset = prepare_for_timing(text, store := open_store(Path(scratch)))
            sample = max(space.sized([dataset]).distinct_samples, key=_step_cost)
            student = TimedSteps(sample.trajectory, dataset, TIMED_STEPS)
            teacher = TimedSteps(sample.graph.teacher.trajectory, dataset, TIMED_STEPS)
            growth = _distilled_share(space, dataset)
            slots = usable_cores() // search.cpus_per_trial
            if student.runtime.device.type == "cuda" and search.gpus_per_trial != 0:
                sharing = max(int(1 / (search.gpus_per_trial or 1)), 1)
                slots = min(slots, torch.cuda.device_count() * sharing)
            return cls(
                device=str(student.runtime.describe()["device"]),
                workers=search.workers or max(slots // search.processes, 1),
                student_step=student.run().seconds_per_step,
                teacher_step=teacher.run().seconds_per_step,
                pairs=round(len(dataset.corpus) * growth),
                train_tokens=round(dataset.corpus.target_tokens * growth),
                valid_tokens=dataset.valid_tokens,
                # The corpus, and the distilled one in parts and whole.
                corpus_bytes=store.size(dataset.key) * (3 if sample.recipe.distils else 1),
            )

    def training_seconds(self, space: Space, steps: int) -> float:
        """Of one worker, for the teachers, any pre-training, and `steps` of students."""
        setup = setup_cost(space)
        at_steps = setup["teachers"] * longest_teacher(space)
        return (
            at_steps + setup["pretrain_batches"]
        ) * self.teacher_step + steps * self.student_step

    def setup_seconds(self, space: Space) -> float:
        """The time before the first student can start."""
        recipe = space.typical.recipe
        token = self.teacher_step / recipe.teacher.training.batch_tokens
        sharing = min(self.workers, -(-self.pairs // PAIRS_PER_PART))
        distilled = self.train_tokens * recipe.distils * max(setup_cost(space)["teachers"], 1)
        beam_search = (distilled / sharing + self.valid_tokens) * recipe.teacher.beam * BEAM_COST
        return self.training_seconds(space, 0) + beam_search * token

    def wall_seconds(self, space: Space, seeds: int | None = None) -> float:
        """The whole study, if every run were the longest and costliest and none shared a step.

        The final goes on to so many fresh seeds, or else to the most that it may.
        """
        search, samples = space.search, space.distinct_samples
        steps, seeds = max(s.trajectory.steps for s in samples), seeds or search.looks[-1]
        batch, npd = (
            space.typical.recipe.training.batch_tokens,
            max(s.recipe.candidates for s in samples),
        )
        one_pass = self.valid_tokens * PASS_COST * self.student_step / batch

        def run(scale: float) -> float:
            validations = validation_count(scale * steps * batch, self.valid_tokens)
            scoring = (validations + 1) * self.valid_tokens * SCORING_SECONDS
            return (
                scale * steps * self.student_step
                + (validations + npd) * one_pass
                + scoring
                + RUN_SECONDS
            )

        paper = search.built_in_baselines * (seeds + 1) * PAPER_NPD * one_pass
        work = sum(map(run, run_scales(space, seeds))) + paper
        # However many workers there are, the scales, the baselines and the looks take turns.
        turns = [
            *search.scales,
            *[1] * (search.has_baselines + sum(0 < n <= seeds for n in search.looks)),
        ]
        in_turn = sum(map(run, turns))
        return START_SECONDS + self.setup_seconds(space) + max(work / self.workers, in_turn)

    def planned_seconds(self, space: Space) -> float:
        """What `--hours` allows for. Past that, the final goes on only while there is time."""
        return self.wall_seconds(space, reserved_seeds(space.search))


def most_trials(space: Space, timing: Timing, seconds: float) -> int:
    """The most that fit, or else the fewest."""
    counts = range(1, min(space.size or MOST_TRIALS, MOST_TRIALS) + 1)
    return _largest(
        counts, lambda trials: timing.planned_seconds(space.with_trials(trials)), seconds
    )


def most_steps(starter: Starter, timing: Timing, seconds: float) -> int:
    """The most that fit, or else the fewest. Trials are given up before runs get very short."""

    def longest(trials: int, limit: int) -> int:
        def wall_seconds(steps: int) -> float:
            return timing.planned_seconds(starter.resized(steps, trials).space())

        return _largest(range(STEP_UNIT, limit + 1, STEP_UNIT), wall_seconds, seconds)

    steps, least = longest(starter.trials, LONGEST * starter.steps), starter.size.least_steps
    return steps if steps >= least else longest(FEWEST_TRIALS, least)


def _distilled_share(space: Space, dataset: Dataset) -> float:
    """How much the teacher translates, as a multiple of the training corpus."""
    language = next(filter(None, (recipe.monolingual_source for recipe in space.recipes)), None)
    if not language:
        return len(dataset.to_distil) / len(dataset.corpus)
    size = dataset.monolingual_file(language).stat().st_size
    first = sum(map(len, dataset.monolingual(language, 0, BYTES_PER_PART)))
    return 1 + first * max(size / BYTES_PER_PART, 1) / dataset.corpus.target_tokens


def _largest(sizes: Sequence[int], cost: Callable[[int], float], limit: float) -> int:
    return sizes[max(bisect_right(sizes, limit, key=cost) - 1, 0)]


def _step_cost(sample: Sample) -> tuple[float, ...]:
    """Among equals, the one with dropout and the longest NAT phase, where the objective applies."""
    recipe, trajectory = sample.recipe, sample.trajectory
    size = recipe.model.parameters(vocab_size(sample)) * recipe.training.batch_tokens
    last = trajectory.schedule.stages[-1]
    return size * trajectory.objective.cost, last.end - last.start, recipe.model.dropout
