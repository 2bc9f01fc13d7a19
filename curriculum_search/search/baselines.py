"""What a searched schedule has to beat, at the same budget."""

from curriculum_search.search.space import Sample, Space
from trainers.curriculum.objective import OBJECTIVE_KEYS
from trainers.curriculum.settings import Curriculum

PAPER, DIRECT_TRANSFER, FROM_SCRATCH = "the paper's schedule", "Direct Transfer", "NAT from scratch"


def baselines(space: Space) -> dict[str, Sample]:
    """Each with the typical sample's steps and objective, and its values outside `curriculum`."""
    typical = space.typical
    total = typical.path.steps
    # `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
    common = typical.recipe.curriculum.model_dump(include={"objective", *OBJECTIVE_KEYS})
    curricula = {
        PAPER: Curriculum(total_steps=total, **common),
        DIRECT_TRANSFER: Curriculum(total_steps=total, sat_steps=0, **common),
        FROM_SCRATCH: Curriculum(total_steps=total, sat_steps=0, at_steps=0, **common),
    }
    others = {k: v for k, v in typical.params.items() if not k.startswith("curriculum.")}
    samples: dict[str, Sample] = {}
    for name, curriculum in curricula.items():
        params = {f"curriculum.{key}": value for key, value in curriculum.effective().items()}
        sample = Sample(
            params | others, typical.recipe.model_copy(update={"curriculum": curriculum})
        )
        if all(sample.identity != other.identity for other in samples.values()):
            samples[name] = sample
    return samples
