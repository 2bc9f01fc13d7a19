"""Start-up time, and how `prepare` and training's memory grow from Tatoeba to ten times Tatoeba.

With --train, it instead compares the time that `run --train` takes to start Ray with `prepare`'s.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import Bench, ratios, spread, take_turns

COMMAND = [sys.executable, "-m", "curriculum_search"]
CORPUS = ("train", "valid", "source", "target")
# Mapped pages of the corpus are the kernel's to drop, so only anonymous memory counts.
TRAINING_MEMORY = """
import sys, torch
from pathlib import Path
from trainers.data.dataset import Dataset
from trainers.config.recipe import Recipe
from trainers.store import Store, open_store
from trainers.training.throughput import StepTimer
from trainers.training.spec import TrainingSpec
torch.set_num_threads(1)
store = open_store(Path(sys.argv[1]))
recipe = Recipe(data="demo", model={"d_model": 32, "layers": 1})
dataset = Dataset(store, "datasets/" + store.names("datasets")[0])
StepTimer(TrainingSpec.for_teacher(recipe), dataset, 200)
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


def seconds_to_ray(*arguments: str) -> float:
    """Time a new study until Ray's first process exists, less the process that times steps."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*COMMAND, "run", *arguments, "--out", out], stdout=log, stderr=log)
        seconds = 0.0
        children = ""
        while "gcs_server" not in children:
            start = time.perf_counter()
            if process.poll() is not None:
                log.seek(0)
                raise SystemExit(log.read())
            time.sleep(0.1)
            with suppress(psutil.Error):
                children = " ".join(" ".join(child.cmdline()) for child in process.children())
            if "curriculum_search.timing" not in children:
                seconds += time.perf_counter() - start
        process.terminate()
        process.wait()
    return seconds


def compare_start_with_prepare(bench: Bench) -> None:
    options = bench.options
    corpus = [f"--{name}={getattr(options, name)}" for name in CORPUS if getattr(options, name)]
    with tempfile.TemporaryDirectory() as scratch:
        space = Path(scratch, "space.yaml")
        run("init", *corpus, "-o", space)  # so that `prepare` learns the same vocabulary
        sides = {
            "prepare": lambda: run("prepare", space).seconds,
            "run --train": partial(seconds_to_ray, *corpus),
        }
        if options.hours:
            sides["run --train --hours"] = partial(
                seconds_to_ray, *corpus, "--hours", options.hours
            )
        seconds = take_turns(sides, options.rounds)
    for name, values in seconds.items():
        ratio = spread(ratios(values, seconds["prepare"]), ".2f")
        print(f"{name}: {spread(values, '.1f')} s, {ratio} times prepare's")


def main() -> None:
    bench = Bench(__doc__, **{name: {"help": "as for `run`"} for name in (*CORPUS, "hours")})
    if bench.options.train:
        compare_start_with_prepare(bench)
        return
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
