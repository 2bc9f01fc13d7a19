"""Was a study of Multi30k worth running? Its winner against `ctc_glancing` with no tuning.

    python -m benchmarks.untuned --study studies/multi30k-wide

The rival is the reference recipe with that objective and Direct Transfer, at the winner's steps
and in one pass. Both have the study's teacher, and seeds that the search did not choose on.
`--seeds 2` trains just that one, so that several processes can fill the study's store.
"""

from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from curriculum_search.report.verdict import best_trial, verdict
from curriculum_search.study.study import Study
from trainers.pipeline.pipeline import Pipeline


def main() -> None:
    bench = Bench(
        __doc__,
        study={"type": Path, "required": True},
        seeds={"type": int, "nargs": "+", "default": [2, 3, 4]},
    )
    study, seeds = Study.open(bench.options.study), bench.options.seeds
    winner = best_trial(study, verdict(study))
    assert winner
    untuned = bench.reference(
        teacher=winner.recipe.teacher,
        curriculum={"objective": "ctc_glancing", "sat_steps": 0, "total_steps": winner.steps},
        decoding={"npd": 1},
    )
    runs = [
        [Pipeline(recipe.reseeded(seed), study.dataset, study.store).score() for seed in seeds]
        for recipe in (winner.recipe, untuned)
    ]
    if len(seeds) > 1:
        comparison = Comparison(runs, study.dataset)
        print(f"The winner {comparison.mean(0)}; untuned {comparison.mean(1)}")
        print(f"The winner's lead: {comparison.lead(0, 1)}")


if __name__ == "__main__":
    main()
