"""Train 24 schedules to the end on Multi30k, with the probes that a stopping rule could ask for.

    python benchmarks/record_grid.py CORPORA de en --store STORE

The curves go to benchmarks/grids/, where replay_stopping.py reads them. Several processes may
share a grid with --share 0/2 and --share 1/2; a last run without --share writes the file.
"""

import argparse
import itertools
import json
from pathlib import Path

import torch

from trainers.data.dataset import check_text, prepare
from trainers.recipe import Recipe
from trainers.store import Store, read_json
from trainers.training.checkpoints import STATE_FILE
from trainers.training.pipeline import Pipeline
from trainers.training.trajectory import Trajectory

TOTAL_STEPS = 1200
GRID = {
    "at_steps": [0, 150, 450],
    "sat_steps": [300, 600],
    "window": [1, 2],
    "pacing": ["logarithmic", "exponential"],
}
PROBES_AT, PROBE_STEPS = (300, 600), 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--share", default="0/1", help="this process's share of the grid")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    folder = arguments.corpora / "multi30k"
    data = {"source": arguments.source, "target": arguments.target}
    data |= {"train": folder / "train", "valid": folder / "val"}
    curricula = [
        dict(zip(GRID, values, strict=True), total_steps=TOTAL_STEPS)
        for values in itertools.product(*GRID.values())
    ]
    recipes = [
        Recipe.model_validate({"data": data, "model": {"dropout": 0.0}, "curriculum": curriculum})
        for curriculum in curricula
    ]
    store = Store(arguments.store)
    dataset = prepare(check_text(recipes[0].data), store)
    paths = [Trajectory.of_student(recipe) for recipe in recipes]

    share, shares = map(int, arguments.share.split("/"))
    trials = []
    for index in range(share * len(recipes) // shares, (share + 1) * len(recipes) // shares):
        pipeline = Pipeline(recipes[index], dataset, store)
        pipeline.train_teacher()
        pipeline.distil()
        partings = {paths[index].shared_steps(other) for other in paths} - {TOTAL_STEPS}
        model = pipeline.train_student(keep={*partings, *PROBES_AT})
        curve = read_json(model / STATE_FILE)["curve"]
        trials.append(
            {
                "curriculum": curricula[index],
                "valid_bleu": pipeline.score()["bleu"],
                "probes": {step: pipeline.probe(step, PROBE_STEPS) for step in PROBES_AT},
                "one_pass_bleu": {
                    p["step"]: p["one_pass_bleu"] for p in curve if "one_pass_bleu" in p
                },
            }
        )
        print(json.dumps(trials[-1]), flush=True)
    if shares == 1:
        path = Path(__file__).parent / "grids" / f"{arguments.source}-{arguments.target}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(trial) + "\n" for trial in trials))


if __name__ == "__main__":
    main()
