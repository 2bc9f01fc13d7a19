"""The baselines that the best searched trial is compared with.

A sample is one recipe of a search space. Its schedule says when each k (tokens decoded in parallel)
is trained, and its settings are all its other values. Most baselines keep a sample's settings and
replace its schedule. "The paper" is TCL-NAT (Liu et al., 2020).
"""

from typing import Any

from curriculum_search.policy.phase import Proposal, Trials
from curriculum_search.space.sample import Sample, flattened
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role
from trainers.config.recipe import Recipe
from trainers.config.upgrade import PLAIN_LAYERS
from trainers.model.config import LAYER_KINDS
from trainers.objectives import DEFAULT_OBJECTIVE

PAPER_SCHEDULE = "the paper's schedule"
DIRECT_TRANSFER = "Direct Transfer"
FROM_SCRATCH = "NAT from scratch"
PAPER_NPD = 9
"""The number of length candidates in the paper's noisy parallel decoding (NPD)."""
ADAM_LR_TIMES_WIDTH = 0.384
"""Adam's learning rate times `d_model`: the rate is 0.003 at width 128, and less if wider."""
MAX_WARMUP_STEPS = 4000
# `Curriculum`'s defaults are the paper's: 1 : 3 : 4, linear pacing, a window of 2.
BASELINE_SCHEDULES: dict[str, dict[str, int]] = {
    PAPER_SCHEDULE: {},
    DIRECT_TRANSFER: {"sat_steps": 0},
    FROM_SCRATCH: {"sat_steps": 0, "at_steps": 0},
}


def baselines(sample: Sample, space: Space | None = None) -> dict[str, Sample]:
    """Return the baselines that have a sample's settings, by name and without duplicates.

    They are those that `space` asks for, or without a space the built-in schedules.
    """
    built_in = BASELINE_SCHEDULES if not space or space.search.built_in_baselines else {}
    samples_by_name = {name: sample.rescheduled(schedule) for name, schedule in built_in.items()}
    if space:
        samples_by_name |= {
            name: space.custom_baseline(name, sample) for name in space.search.custom_baselines
        }
    names_by_fingerprint: dict[str, str] = {}
    for name, baseline in samples_by_name.items():
        names_by_fingerprint.setdefault(baseline.fingerprint, name)
    return {name: samples_by_name[name] for name in names_by_fingerprint.values()}


def missing_baselines(space: Space, trials: Trials, sample: Sample) -> list[Proposal]:
    """Return proposals for the baselines with the sample's settings that have no trial yet."""
    existing = {
        (trial.baseline, trial.sample.fingerprint, trial.derived_from)
        for trial in trials
        if trial.baseline
    }
    proposals = []
    for name, baseline in baselines(sample, space).items():
        derived_from = (
            sample.settings_and_steps_fingerprint if name in space.search.custom_baselines else None
        )
        if (name, baseline.fingerprint, derived_from) not in existing:
            proposals.append(
                Proposal(Role.BASELINE, baseline, baseline=name, derived_from=derived_from)
            )
    return proposals


def paper_method(typical: Sample, steps: int) -> Sample:
    """Return the paper's whole method as a sample of `steps` steps, with nothing tuned.

    It has the paper's schedule, objective, layers, optimiser, random initialisation and NPD. The
    rest comes from `typical`, the space's default sample, including the teacher and `start_from`.
    """
    recipe = typical.recipe
    curriculum = recipe.curriculum.with_schedule(
        total_steps=steps, objective=DEFAULT_OBJECTIVE.name, start_from_teacher=False
    )
    overrides = _paper_overrides(recipe, steps)
    sections = {
        name: getattr(recipe, name).model_copy(update=values)
        for name, values in overrides.items()
        if getattr(recipe, name)
    }
    sample = typical.with_curriculum(curriculum, **sections)
    flat_overrides = dict(flattened(overrides))
    params = {key: flat_overrides.get(key, value) for key, value in sample.params.items()}
    return Sample(params, sample.recipe)


def _paper_overrides(recipe: Recipe, steps: int) -> dict[str, dict[str, Any]]:
    """Return the values, by recipe section, that turn `recipe` into the paper's method.

    A learning rate or warm-up that was chosen for Muon or for a constant rate would handicap the
    paper's Adam, so those are replaced too.
    """
    training: dict[str, Any] = {
        "optimiser": "adam",
        "flat_rate": False,
        "distil_monolingual": False,
    }
    if recipe.training.optimiser == "muon":
        training["learning_rate"] = ADAM_LR_TIMES_WIDTH / recipe.model.d_model
    if recipe.training.flat_rate:
        training |= {"warmup_steps": min(max(steps // 8, 1), MAX_WARMUP_STEPS), "cooldown": 0.15}
    model = PLAIN_LAYERS
    npd = PAPER_NPD
    if recipe.start_from:
        # The folder's weights fit only its own layers, and its teacher is kept only if it is used.
        model = PLAIN_LAYERS | recipe.model.model_dump(include=set(LAYER_KINDS))
        if not (recipe.needs_teacher or recipe.teacher.path):
            npd = 1
    return {
        "pretrain": {"method": "none"},
        "model": model,
        "training": training,
        "decoding": {"npd": npd},
    }


def opens_with_baselines(space: Space) -> bool:
    """Return whether the baselines run before any searched trial.

    They need the best trial's settings, which are known from the start if only the schedule varies.
    """
    return space.search.has_baselines and space.searches_schedule_alone
