"""The share of a trial's time that is not training, for the reference recipe.

It runs one real trial with the driver and MLflow in this process. The store must not have the
student yet; it may have the teacher.
"""

import tempfile
import time
from collections import Counter
from functools import wraps
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import WorkerEvent, Workers
from curriculum_search.execution.work import work
from curriculum_search.isolation import keep_to_this_machine
from curriculum_search.report.tracking import Tracker
from curriculum_search.space.space import Space
from curriculum_search.study.description import describe
from curriculum_search.study.study import Study
from trainers.pipeline import evaluation
from trainers.pipeline.pipeline import Pipeline
from trainers.training.loop import Trainer
from trainers.training.step import Stepper

ONE_TRIAL = "search={trials: 1, baselines: false, confirm_seeds: 0}"
seconds = Counter[str]()


def clock(owner: object, method: str, name: str) -> None:
    """Add the method's time to `name`. By its thread's own clock, since MLflow runs beside."""
    original = getattr(owner, method)

    @wraps(original)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.thread_time()
        try:
            return original(*arguments, **keywords)
        finally:
            seconds[name] += time.thread_time() - start

    setattr(owner, method, timed)


def main() -> None:
    bench = Bench(__doc__)
    space = Space.load("multi30k-reference", bench.options.corpora, [ONE_TRIAL])
    dataset = bench.dataset(space.typical.recipe)
    inputs = Pipeline(space.typical.recipe, dataset, bench.store)
    inputs.make(*inputs.graph.setup)

    clock(Stepper, "__call__", "training steps")
    clock(evaluation, "_quickly_translated", "one-pass validation and probes' scores")
    clock(evaluation, "of_student", "the final score, with NPD")
    clock(Trainer, "_publish", "writing checkpoints")
    clock(Trainer, "_load", "reading checkpoints")
    clock(Driver, "on_result", "the driver's records")
    keep_to_this_machine()
    from curriculum_search.report.mlflow_runs import Runs

    clock(Runs, "update", "MLflow")
    clock(Runs, "log_artefacts", "MLflow")
    with tempfile.TemporaryDirectory() as out, bench.store.lease() as held:
        study = Study.create(
            Path(out), describe(space, [space.check_text().key], Path(out), bench.store.address)
        )
        with Tracker(study) as tracker:
            driver = Driver(space, study, held, Workers(1, 1, 0), lambda t, _: tracker.observe(t))
            while job := driver.next_job():
                work(
                    job,
                    lambda progress, job=job: driver.on_result(job, WorkerEvent(progress=progress)),
                )
                driver.on_job_end(job, WorkerEvent())
    (trial,), total = study.trials, seconds.total()
    print(
        f"Trained {trial.steps_trained:,} steps: {trial.valid_bleu:.2f} BLEU, "
        f"{trial.one_pass_bleu:.2f} in one pass"
    )
    for name, spent in seconds.most_common():
        print(f"{spent / total:6.1%} {spent:6.1f} s  {name}")


if __name__ == "__main__":
    main()
