"""Train 24 schedules to the end on Multi30k, with the probes that a stopping rule could ask for.

    python -m benchmarks.record_grid --corpora CORPORA --pair de-en

The curves go to benchmarks/grids/, where replay_stopping.py reads them. Several processes may
share a grid with --share 0/2 and --share 1/2; a last run without --share writes the file.
"""

import itertools
import json
from pathlib import Path

from benchmarks.harness import Bench
from trainers.files import read_json
from trainers.pipeline.pipeline import Pipeline
from trainers.training.checkpoints import STATE_FILE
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
    bench = Bench(__doc__, pair={"default": "de-en"}, share={"default": "0/1"})
    source, target = bench.options.pair.split("-")
    curricula = [
        dict(zip(GRID, values, strict=True), total_steps=TOTAL_STEPS)
        for values in itertools.product(*GRID.values())
    ]
    recipes = [bench.reference(source, target, curriculum=values) for values in curricula]
    dataset = bench.dataset(recipes[0])
    trajectories = [Trajectory.of_student(recipe) for recipe in recipes]

    share, shares = map(int, bench.options.share.split("/"))
    trials = []
    for index in range(share * len(recipes) // shares, (share + 1) * len(recipes) // shares):
        shared = {trajectories[index].shared_steps(other) for other in trajectories} - {TOTAL_STEPS}
        pipeline = Pipeline(recipes[index], dataset, bench.store, keep={*shared, *PROBES_AT})
        curve = read_json(pipeline.folder(pipeline.graph.student) / STATE_FILE)["curve"]
        probes = {step: pipeline.graph.probe(step, PROBE_STEPS) for step in PROBES_AT}
        trials.append(
            {
                "curriculum": curricula[index],
                "valid_bleu": pipeline.score()["bleu"],
                "probes": {step: pipeline.record(probe)["bleu"] for step, probe in probes.items()},
                "one_pass_bleu": {
                    p["step"]: p["one_pass_bleu"] for p in curve if "one_pass_bleu" in p
                },
            }
        )
        print(json.dumps(trials[-1]), flush=True)
    if shares == 1:
        path = Path(__file__).parent / "grids" / f"{bench.options.pair}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(trial) + "\n" for trial in trials))


if __name__ == "__main__":
    main()
