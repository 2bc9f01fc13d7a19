"""What the host pays to keep a GPU busy, counted on CPU at the paper's IWSLT size.

    python -m benchmarks.launch_costs --corpora CORPORA

One worker is given a job for each schedule in turn. Each shape of batch needs a CUDA graph.
"""

import time

from benchmarks.harness import Bench
from trainers.training.batches import Batches
from trainers.training.graphs import shapes_of
from trainers.training.trajectory import Trajectory

STEPS = 2400
SCHEDULES = [
    {},
    {"sat_steps": 0},
    {"window": 1},
    {"pacing": "exponential"},
    {"pacing": "logarithmic", "ks": [2, 4, 8]},
    {"ks": [4, 16]},
]


def main() -> None:
    bench = Bench(__doc__)
    corpus = bench.dataset(recipe := bench.iwslt()).corpus
    for objective in ("cross_entropy", "ctc"):
        jobs, start = [], time.process_time()
        for changes in SCHEDULES:
            values = {"total_steps": STEPS, "objective": objective, **changes}
            curriculum = type(recipe.curriculum).model_validate(values)
            trajectory = Trajectory.of_student(recipe.model_copy(update={"curriculum": curriculum}))
            batches, ks_at = Batches(corpus, trajectory), trajectory.schedule.ks_at
            jobs.append({shapes_of(batches.at(step, ks_at(step))) for step in range(STEPS)})
        milliseconds = 1000 * (time.process_time() - start) / STEPS / len(SCHEDULES)
        print(
            f"{objective}: a batch takes {milliseconds:.1f} ms to build. The first job meets "
            f"{len(jobs[0])} shapes. The {len(jobs)} need {len(set().union(*jobs))} graphs if "
            f"they are kept, and {sum(map(len, jobs))} if not."
        )


if __name__ == "__main__":
    main()
