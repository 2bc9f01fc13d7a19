"""What the best searched trial is measured against."""

from collections.abc import Iterator

from pydantic import ValidationError

from curriculum_search.space.definition import flattened
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from trainers.objectives import DEFAULT_OBJECTIVE

PAPER, DIRECT_TRANSFER, FROM_SCRATCH = "the paper's schedule", "Direct Transfer", "NAT from scratch"
PAPER_METHOD = "the paper's method"
PAPER_NPD = 9
PAPER_SETTINGS: dict[str, dict[str, object]] = {
    "pretrain": {"method": "none"},
    "model": {"rotary": False, "qk_norm": False, "zero_start": False},
    "training": {"optimiser": "adam", "flat_rate": False},
    "decoding": {"npd": PAPER_NPD},
}
# `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
SCHEDULES: dict[str, dict[str, int]] = {
    PAPER: {},
    DIRECT_TRANSFER: {"sat_steps": 0},
    FROM_SCRATCH: {"sat_steps": 0, "at_steps": 0},
}


def baselines(sample: Sample, space: Space | None = None) -> dict[str, Sample]:
    """The usual schedules, or a space's baselines, each with all of the sample's other settings.

    Equal ones count once.
    """
    usual = SCHEDULES if not space or space.search.built_in_baselines else {}
    named = {name: sample.rescheduled(schedule) for name, schedule in usual.items()}
    named |= dict(_own(sample, space)) if space else {}
    distinct: dict[str, str] = {}
    for name, baseline in named.items():
        distinct.setdefault(baseline.identity, name)
    return {name: named[name] for name in distinct.values()}


def _own(sample: Sample, space: Space) -> Iterator[tuple[str, Sample]]:
    for name, settings in space.search.own_baselines.items():
        values = dict(flattened(settings))
        try:
            baseline = sample.overridden(values, space.registry)
            baseline.at_scale(space.search.scales[0])
        except ValidationError:  # such as phases that do not fit in this sample's steps
            baseline = space.typical.overridden(values)
        yield name, baseline


def paper_method(typical: Sample, steps: int) -> Sample:
    """The paper's schedule, objective, layers, optimiser, random start and NPD, with nothing tuned
    by the search. The teacher stays the study's."""
    recipe = typical.recipe
    curriculum = recipe.curriculum.rescheduled(
        total_steps=steps, objective=DEFAULT_OBJECTIVE.name, start_from_teacher=False
    )
    sections = {
        name: section.model_copy(update=values)
        for name, values in PAPER_SETTINGS.items()
        if (section := getattr(recipe, name))
    }
    sample, replaced = typical.changed(curriculum, **sections), dict(flattened(PAPER_SETTINGS))
    params = {key: replaced.get(key, value) for key, value in sample.params.items()}
    return Sample(params, sample.recipe)
