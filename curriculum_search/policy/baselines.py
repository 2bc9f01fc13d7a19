"""What the best searched trial is measured against."""

from curriculum_search.space.sample import Sample
from trainers.objectives import DEFAULT_OBJECTIVE

PAPER, DIRECT_TRANSFER, FROM_SCRATCH = "the paper's schedule", "Direct Transfer", "NAT from scratch"
PAPER_METHOD = "the paper's method"
PAPER_NPD = 9
# `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
SCHEDULES: dict[str, dict[str, int]] = {
    PAPER: {},
    DIRECT_TRANSFER: {"sat_steps": 0},
    FROM_SCRATCH: {"sat_steps": 0, "at_steps": 0},
}


def baselines(sample: Sample) -> dict[str, Sample]:
    """The usual schedules, each with all of the sample's other settings. Equal ones count once."""
    samples: dict[str, Sample] = {}
    for name, schedule in SCHEDULES.items():
        baseline = sample.rescheduled(schedule)
        if all(baseline.identity != other.identity for other in samples.values()):
            samples[name] = baseline
    return samples


def paper_method(typical: Sample, steps: int) -> Sample:
    """The paper's schedule, objective, random start and NPD, with nothing tuned by the search."""
    recipe = typical.recipe
    curriculum = recipe.curriculum.rescheduled(
        total_steps=steps, objective=DEFAULT_OBJECTIVE.name, start_from_teacher=False
    )
    sample = typical.changed(
        curriculum,
        decoding=recipe.decoding.model_copy(update={"npd": PAPER_NPD}),
        pretrain=recipe.pretrain and recipe.pretrain.model_copy(update={"method": "none"}),
    )
    replaced = {"decoding.npd": PAPER_NPD, "pretrain.method": "none"}
    params = {key: replaced.get(key, value) for key, value in sample.params.items()}
    return Sample(params, sample.recipe)
