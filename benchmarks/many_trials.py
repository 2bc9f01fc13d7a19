"""What the search adds to each of 1,000 trials of a trivial model, and the driver's memory.

The study is the real command, with Ray, TPE and MLflow, on one worker. Before and after it, the
same kind of recipe is trained and scored in this process, for the cost of the training itself.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.harness import Bench
from curriculum_search.space.space import Space
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store

SPACE = """
data: {source: xx, target: yy, train: train.tsv, valid: valid.tsv, vocab_size: 400}
model: {d_model: 8, d_hidden: 8, layers: 1, heads: 1, dropout: 0.0}
training: {batch_tokens: 32, distillation: false, learning_rate: {min: 1e-4, max: 1e-1, log: true}}
curriculum: {stages: [{steps: 2, ks: [N]}]}
decoding: {npd: 1}
search: {workers: 1, early_stopping: false, baselines: false, confirm_seeds: 0}
"""


def alone(space: Space, store: Path) -> float:
    """The seconds that one recipe takes with no search around it."""
    kept, seconds = open_store(store), []
    dataset = prepare(space.check_text(), kept)
    for sample in space.survey[:50]:
        start = time.perf_counter()
        Pipeline(sample.recipe, dataset, kept).score()
        seconds.append(time.perf_counter() - start)
    return statistics.fmean(seconds[1:])


def search(space: Path, trials: int) -> tuple[list[float], list[float], float]:
    """When each trial ended and the driver's megabytes then, and the command's seconds."""
    command = [sys.executable, "-m", "curriculum_search", "run", space, f"--trials={trials}"]
    start, ends, memory = time.perf_counter(), [], []
    with psutil.Popen(
        command, cwd=space.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as driver:
        for line in driver.stderr:
            if re.match(r"Trial \d+, .* BLEU", line):
                ends.append(time.perf_counter())
                memory.append(driver.memory_info().rss / 1e6)
    if driver.returncode or len(ends) != trials:
        raise SystemExit(f"The study failed, after {len(ends)} trials")
    return ends, memory, time.perf_counter() - start


def main() -> None:
    trials = Bench(__doc__, trials={"type": int, "default": 1000}).options.trials
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "space.yaml")
        path.write_text(SPACE)
        for split, count in (("train", 200), ("valid", 4)):
            rows = ("\t".join(pair) + "\n" for pair in islice(demo_pairs(split), count))
            path.with_name(f"{split}.tsv").write_text("".join(rows))
        space = Space.load(str(path))
        before = alone(space, Path(scratch, "before"))
        ends, memory, seconds = search(path, trials)
        after = alone(space, Path(scratch, "after"))
    training = (before + after) / 2
    print(f"Training alone: {before:.3f} s before the study, and {after:.3f} s after")
    for first in range(0, trials, 100):
        last = min(first + 100, trials - 1)
        added = (ends[last] - ends[first]) / (last - first) - training
        print(f"Trials {first} to {last}: {added:.3f} s more each; driver {memory[last]:.0f} MB")
    print(f"From start-up to the report: {seconds / trials - training:.3f} s more each")


if __name__ == "__main__":
    main()
