"""Train an autoregressive recipe on KFTT, and record its cost and its scores on `dev`.

    python -m benchmarks.kftt --corpora CORPORA --recipe kftt-hour --set model.encoder_layers=6

Each run adds a line to benchmarks/kftt_runs/dev.jsonl. Without --recipe, it only prints them all.
The time is the process's CPU time from the first step to the last, with the validations between.
"""

import json
import resource
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench
from curriculum_search.space.space import Space
from trainers.decoding.methods import Beam
from trainers.metrics.scoring import ErrorAnalysis, Scorer
from trainers.pipeline.evaluation import student_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.progress import Progress

RECORDS = Path(__file__).parent / "kftt_runs" / "dev.jsonl"
BEAM_SIZES = 1, 4
Record = dict[str, Any]


class CpuTimer:
    """A progress callback that adds up the CPU time of the steps that this process trains."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.steps = 0
        self._last_time = time.process_time()

    def __call__(self, progress: Progress) -> None:
        now = time.process_time()
        if progress.steps_trained:
            self.seconds += now - self._last_time
            self.steps += progress.steps_trained
        self._last_time = now


def measure(bench: Bench, name: str, overrides: list[str]) -> Record:
    """Train a recipe, or finish its training, and return its record."""
    recipe = Space.load(name, bench.options.corpora, overrides).typical.recipe
    dataset = bench.dataset(recipe)
    timer = CpuTimer()
    pipeline = Pipeline(recipe, dataset, bench.store, timer)
    scores = pipeline.graph.scores_on("valid")
    pipeline.make(*scores.inputs)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

    translator = student_translator(scores, pipeline.workspace)
    sources, references = dataset.held_out("valid")
    by_beam = {
        f"beam_{size}": score(translator.translate(sources, Beam(size)), references)
        for size in BEAM_SIZES
    }
    return {
        "recipe": Path(name).stem,
        "set": overrides,
        "parameters": recipe.model.num_parameters(len(dataset.vocabulary)),
        "steps": recipe.schedule.steps,
        "timed_steps": timer.steps,
        "cpu_seconds": round(timer.seconds),
        "peak_megabytes": peak_megabytes,
        "valid_loss": pipeline.curve()[-1]["valid_loss"],
    } | by_beam


def score(hypotheses: list[str], references: list[list[str]]) -> dict[str, float]:
    """Return BLEU and chrF, and the lower-cased BLEU in which KFTT's results are published."""
    cased = Scorer(references, "13a").scores(hypotheses)
    lowercased_bleu = Scorer(references, "13a", lowercase=True).bleu(hypotheses)
    length_ratio = ErrorAnalysis(hypotheses, references, "13a").length_ratio
    return {
        "bleu": round(cased["bleu"], 2),
        "chrf": round(cased["chrf"], 2),
        "lowercased_bleu": round(lowercased_bleu, 2),
        "length_ratio": round(length_ratio, 3),
    }


def format_row(record: Record) -> str:
    """Return a Markdown row: the run, its minutes, and its greedy and beam-search BLEU."""
    run = " ".join([record["recipe"], *record["set"]])
    minutes = f"{record['cpu_seconds'] / 60:.1f}"
    if record["timed_steps"] < record["steps"]:
        minutes += f" for the last {record['timed_steps']:,} steps"
    scores = " | ".join(f"{record[f'beam_{size}']['bleu']:.2f}" for size in BEAM_SIZES)
    return f"| {run} | {minutes} | {scores} |"


def main() -> None:
    bench = Bench(
        __doc__,
        recipe={"help": "a file, or a ready-made recipe's name"},
        set={"nargs": "*", "default": [], "metavar": "KEY=VALUE"},
        records={"type": Path, "default": RECORDS},
    )
    options = bench.options
    if options.recipe:
        record = measure(bench, options.recipe, options.set)
        with options.records.open("a") as file:
            print(json.dumps(record), file=file)
    for line in options.records.read_text().splitlines():
        print(format_row(json.loads(line)))


if __name__ == "__main__":
    main()
