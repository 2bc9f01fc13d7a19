"""Four changes to the paper's curriculum that the trainer does not offer. Would any of them help?

    python -m benchmarks.curriculum_ideas --corpora CORPORA

Each is tried on the small model of the recorded tables, from a random start and on 3 seeds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from benchmarks.record_table import SEEDS, small_sample
from trainers.curriculum.schedule import K, N
from trainers.decoding.assessment import assess
from trainers.decoding.translator import Translator
from trainers.model.transformer import Transformer
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import nat_decoding
from trainers.training.batches import Batches
from trainers.training.runtime import Runtime
from trainers.training.step import Stepper
from trainers.training.trajectory import Trajectory

OBJECTIVES = ("cross_entropy", "ctc")


@dataclass(frozen=True)
class Step:
    number: int
    ks: tuple[K, ...]
    """A batch's pairs take these in turn, so a task that is named twice weighs twice."""
    rate: float
    distilled: bool = True


def favour_larger_k(step: Step, _: Trajectory) -> Step:
    return replace(step, ks=(*step.ks, step.ks[-1], step.ks[-1]))


def keep_k_1(step: Step, _: Trajectory) -> Step:
    return replace(step, ks=(1, N, N, N)) if step.ks == (N,) else step


def original_targets_first(step: Step, _: Trajectory) -> Step:
    return replace(step, distilled=N in step.ks)


def warm_up_again(step: Step, trajectory: Trajectory) -> Step:
    """The warm-up and the decay start again where N begins. The cool-down stays."""
    first = next(stage.start for stage in trajectory.schedule.stages if N in stage.ks)
    if step.number < first:
        return step
    uncooled = replace(trajectory, cooldown_start=trajectory.steps).learning_rate
    return replace(step, rate=step.rate * uncooled(step.number - first) / uncooled(step.number))


Idea = Callable[[Step, Trajectory], Step]
IDEAS: dict[str, Idea] = {
    "None": lambda step, _: step,
    "A window's tasks weigh 1 : 3, towards the larger k": favour_larger_k,
    "k = 1 keeps a quarter of each batch in the NAT phase": keep_k_1,
    "The original targets until N begins": original_targets_first,
    "A new warm-up when N begins": warm_up_again,
}


def score(pipeline: Pipeline, idea: Idea) -> dict[str, Any]:
    student, workspace = pipeline.graph.student, pipeline.workspace
    pipeline.make(*student.inputs)
    dataset, trajectory = workspace.dataset, student.trajectory
    config, training, vocab_size = trajectory.model, trajectory.training, len(dataset.vocabulary)
    model = Transformer(config, vocab_size, training.seed)
    runtime = Runtime.choose(config, training, vocab_size)
    stepper = Stepper(model, training, runtime, trajectory.objective)
    distilled = Batches(student.corpora(workspace)[0], trajectory)
    original = Batches(dataset.corpus, trajectory)
    for number in range(trajectory.steps):
        usual = Step(number, trajectory.schedule.ks_at(number), trajectory.learning_rate(number))
        step = idea(usual, trajectory)
        stepper((distilled if step.distilled else original).at(number, step.ks), step.rate)
    ratio, method = student.length_ratio(workspace), nat_decoding(student.recipe)
    translator = Translator(model, dataset.vocabulary, ratio, dataset.max_length)
    return assess(translator, method, *dataset.held_out("valid"), dataset.bleu_tokenizer)


def main() -> None:
    bench, columns = Bench(__doc__), []
    for objective in OBJECTIVES:
        recipe = small_sample(bench, f"curriculum.objective={objective}").recipe
        dataset = bench.dataset(recipe)
        pipelines = [Pipeline(recipe.reseeded(seed), dataset, bench.store) for seed in SEEDS]
        runs = [[score(pipeline, idea) for pipeline in pipelines] for idea in IDEAS.values()]
        comparison = Comparison(runs, dataset)
        columns.append([comparison.mean(0), *(comparison.lead(i, 0) for i in range(1, len(IDEAS)))])
    print(f"\n| Change | {' | '.join(OBJECTIVES)} |")
    for name, *cells in zip(IDEAS, *columns, strict=True):
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
