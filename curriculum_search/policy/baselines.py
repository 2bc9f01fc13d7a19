"""What a searched schedule has to beat, at the same budget."""

from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space

PAPER, DIRECT_TRANSFER, FROM_SCRATCH = "the paper's schedule", "Direct Transfer", "NAT from scratch"
# `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
SCHEDULES: dict[str, dict[str, int]] = {
    PAPER: {},
    DIRECT_TRANSFER: {"sat_steps": 0},
    FROM_SCRATCH: {"sat_steps": 0, "at_steps": 0},
}


def baselines(space: Space) -> dict[str, Sample]:
    """Each with the typical sample's steps and objective, and its values outside `curriculum`."""
    typical = space.typical
    common = {"total_steps": typical.trajectory.steps, "start_from_teacher": False}
    others = {k: v for k, v in typical.params.items() if not k.startswith("curriculum.")}
    samples: dict[str, Sample] = {}
    for name, schedule in SCHEDULES.items():
        curriculum = typical.recipe.curriculum.rescheduled(**common, **schedule)
        params = {f"curriculum.{key}": value for key, value in curriculum.spelt_out().items()}
        recipe = typical.recipe.model_copy(update={"curriculum": curriculum})
        sample = Sample(params | others, recipe)
        if all(sample.identity != other.identity for other in samples.values()):
            samples[name] = sample
    return samples
