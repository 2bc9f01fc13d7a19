"""What the best searched trial is measured against."""

from typing import Any

from curriculum_search.policy.phase import Proposal, Trials
from curriculum_search.space.sample import Sample, flattened
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role
from trainers.config.recipe import Recipe
from trainers.config.upgrade import PLAIN_LAYERS
from trainers.objectives import DEFAULT_OBJECTIVE

PAPER_SCHEDULE, DIRECT_TRANSFER, FROM_SCRATCH = (
    "the paper's schedule",
    "Direct Transfer",
    "NAT from scratch",
)
PAPER_NPD = 9
RATE_TIMES_WIDTH, MOST_WARMUP = 0.384, 4000
"""Adam's rate for all the weights is 0.003 at width 128, and falls as they widen."""
# `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
BASELINE_SCHEDULES: dict[str, dict[str, int]] = {
    PAPER_SCHEDULE: {},
    DIRECT_TRANSFER: {"sat_steps": 0},
    FROM_SCRATCH: {"sat_steps": 0, "at_steps": 0},
}


def baselines(sample: Sample, space: Space | None = None) -> dict[str, Sample]:
    """The usual schedules, or a space's baselines, each with all of the sample's other settings.

    Equal ones count once.
    """
    built_in = BASELINE_SCHEDULES if not space or space.search.built_in_baselines else {}
    named = {name: sample.rescheduled(schedule) for name, schedule in built_in.items()}
    if space:
        named |= {
            name: space.custom_baseline(name, sample) for name in space.search.custom_baselines
        }
    distinct: dict[str, str] = {}
    for name, baseline in named.items():
        distinct.setdefault(baseline.fingerprint, name)
    return {name: named[name] for name in distinct.values()}


def missing_baselines(space: Space, trials: Trials, sample: Sample) -> list[Proposal]:
    """Return the baselines with the sample's settings that have no trial yet."""
    added = {(t.baseline, t.sample.fingerprint, t.derived_from) for t in trials if t.baseline}
    proposals = []
    for name, baseline in baselines(sample, space).items():
        origin = (
            sample.settings_and_steps_fingerprint if name in space.search.custom_baselines else None
        )
        if (name, baseline.fingerprint, origin) not in added:
            proposals.append(Proposal(Role.BASELINE, baseline, baseline=name, derived_from=origin))
    return proposals


def paper_method(typical: Sample, steps: int) -> Sample:
    """The paper's schedule, objective, layers, optimiser, random start and NPD, with nothing tuned
    by the search. The teacher stays the study's, and so do the weights of `start_from`."""
    recipe = typical.recipe
    curriculum = recipe.curriculum.with_schedule(
        total_steps=steps, objective=DEFAULT_OBJECTIVE.name, start_from_teacher=False
    )
    settings = _paper_settings(recipe, steps)
    sections = {
        name: section.model_copy(update=values)
        for name, values in settings.items()
        if (section := getattr(recipe, name))
    }
    sample, replaced = typical.with_curriculum(curriculum, **sections), dict(flattened(settings))
    params = {key: replaced.get(key, value) for key, value in sample.params.items()}
    return Sample(params, sample.recipe)


def _paper_settings(recipe: Recipe, steps: int) -> dict[str, dict[str, Any]]:
    """Values that were chosen for Muon or a flat rate would handicap it, so it has its own."""
    training: dict[str, Any] = {
        "optimiser": "adam",
        "flat_rate": False,
        "distil_monolingual": False,
    }
    if recipe.training.optimiser == "muon":
        training["learning_rate"] = RATE_TIMES_WIDTH / recipe.model.d_model
    if recipe.training.flat_rate:
        training |= {"warmup_steps": min(max(steps // 8, 1), MOST_WARMUP), "cooldown": 0.15}
    model, npd = PLAIN_LAYERS, PAPER_NPD
    if recipe.start_from:
        # The folder's weights fit only its own layers, and its teacher is kept only if it is used.
        model = PLAIN_LAYERS | recipe.model.model_dump(include={"rotary", "qk_norm"})
        if not (recipe.needs_teacher or recipe.teacher.path):
            npd = 1
    return {
        "pretrain": {"method": "none"},
        "model": model,
        "training": training,
        "decoding": {"npd": npd},
    }


def opens_with_baselines(space: Space) -> bool:
    """They take the best trial's settings, which are known at once if only the schedule varies."""
    return space.search.has_baselines and space.searches_schedule_alone
