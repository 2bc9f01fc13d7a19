"""Start-up time, and how `prepare` and training's memory grow from Tatoeba to ten times Tatoeba."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Bench, spread, take_turns

COMMAND = [sys.executable, "-m", "curriculum_search"]
# Mapped pages of the corpus are the kernel's to drop, so only anonymous memory counts.
TRAINING_MEMORY = """
import sys, torch
from pathlib import Path
from trainers.data.dataset import Dataset
from trainers.config.recipe import Recipe
from trainers.store import Store, open_store
from trainers.training.measure import TimedSteps
from trainers.training.trajectory import Trajectory
torch.set_num_threads(1)
store = open_store(Path(sys.argv[1]))
recipe = Recipe(data="demo", model={"d_model": 32, "layers": 1})
dataset = Dataset(store, "datasets/" + store.names("datasets")[0])
TimedSteps(Trajectory.of_teacher(recipe), dataset, 200)
print(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_mb: float


def run(*arguments: str | Path) -> Cost:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen([*COMMAND, *arguments], stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            raise SystemExit(said.read())
    return Cost(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
    )


def main() -> None:
    bench = Bench(__doc__)
    commands = ["--help", "plan multi30k-reference", "plan multi30k", "plan wmt14-en-de"]
    sides = {line: partial(lambda line: run(*line.split()).seconds, line) for line in commands}
    for line, seconds in take_turns(sides, bench.options.rounds).items():
        print(f"{line}: {spread(seconds, '.2f')} s")

    pairs = gzip.decompress((bench.options.corpora / "tatoeba/eng-deu.tsv.gz").read_bytes())
    times = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            with (folder / "train.tsv").open("wb") as file:
                file.writelines([pairs] * copies)
            (folder / "valid.tsv").write_text("Hello.\tHallo.\n")
            (folder / "space.yaml").write_text(
                "data: {source: en, target: de, train: train.tsv, valid: valid.tsv}"
            )
            elapsed, _, peak = run("prepare", folder / "space.yaml", "--store", folder / "store")
            training = subprocess.check_output(
                [sys.executable, "-c", TRAINING_MEMORY, folder / "store"]
            )
        times.append(elapsed)
        print(
            f"{copies} × Tatoeba: prepare {elapsed:.1f} s and {peak:.0f} MB; "
            f"training {int(training) / 1000:.0f} MB"
        )
    print(f"Ten times the pairs take {times[1] / times[0]:.1f} times as long")


if __name__ == "__main__":
    main()
