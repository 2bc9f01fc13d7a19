"""The `plan` command's estimates of runs, steps and bytes, and its warnings. No data is read.

A space is a recipe in which some values are ranges, and a sample is one recipe drawn from it.
`space.typical` is its default sample. k is the number of tokens decoded in parallel.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from curriculum_search.formatting import format_count
from curriculum_search.policy.baselines import BASELINE_SCHEDULES, baselines, paper_method
from curriculum_search.policy.final import confirmation_count, reference_count
from curriculum_search.policy.search import sample_count
from curriculum_search.policy.settings import settings_count, settings_run_scales
from curriculum_search.space.costs import COST_FUNCTIONS, costs_differ
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.display import join_names, schedule_name
from trainers.config.file import value_at
from trainers.config.registry import SCHEDULE_KEYS
from trainers.pipeline.models import Pretrained, TrainedModel

BYTES_PER_WEIGHT = 4
CHECKPOINT_TENSORS = 3  # the weights, and Adam's two moments


@dataclass(frozen=True)
class TrialCounts:
    """The number of trials of each kind that a study plans."""

    search: int
    promotions: int
    """Longer reruns of the best short runs, by successive halving."""
    baselines: int
    confirmations: int
    """Repeats on fresh seeds in the final round."""

    @property
    def total(self) -> int:
        return self.search + self.promotions + self.baselines + self.confirmations


def trial_counts(space: Space, num_seeds: int | None = None) -> TrialCounts:
    """Return a study's planned trials, with `num_seeds` fresh seeds or by default the maximum."""
    search = space.search
    num_samples = sample_count(space)
    num_settings = settings_count(space)
    if space.searches_schedule_alone:  # the baselines are known, so duplicates can be left out
        num_rivals = len(baselines(space.typical, space))
    else:
        num_built_in = len(BASELINE_SCHEDULES) if search.built_in_baselines else 0
        num_rivals = num_built_in + len(search.custom_baselines)
    return TrialCounts(
        search=num_samples,
        promotions=len(settings_run_scales(num_settings, search)) - num_settings,
        baselines=reference_count(search, num_rivals),
        confirmations=confirmation_count(
            search, num_samples, num_rivals, num_seeds or search.analysis_seed_counts[-1]
        ),
    )


def run_scales(space: Space, num_seeds: int | None = None) -> list[float]:
    """Return the length of each trial in `trial_counts`, as a fraction of a full run."""
    halving_scales = settings_run_scales(settings_count(space), space.search)
    return halving_scales + [1] * (trial_counts(space, num_seeds).total - len(halving_scales))


def setup_cost(space: Space) -> dict[str, int]:
    """Return upper bounds on the teachers and the pre-training batches that a study needs."""
    counts = trial_counts(space)
    # Each searched trial may need its own models, and the baselines one more set.
    max_setups = counts.search + 1 if counts.baselines else counts.search
    samples = list(space.distinct_samples)
    if space.ranges and space.search.built_in_baselines and space.search.confirm_seeds:
        samples.append(paper_method(space.typical, space.typical.training_spec.steps))
    models_by_sample = [_trained_prerequisites(sample) for sample in samples]
    distinct_models = {model.fingerprint: model for models in models_by_sample for model in models}
    pretrained = [model for model in distinct_models.values() if isinstance(model, Pretrained)]
    batch_counts = sorted((model.resources.batches for model in pretrained), reverse=True)
    max_pretrained_per_sample = max(
        sum(isinstance(model, Pretrained) for model in models) for models in models_by_sample
    )
    return {
        "teachers": min(len(distinct_models) - len(pretrained), max_setups),
        "pretrain_batches": sum(batch_counts[: max_setups * max_pretrained_per_sample]),
    }


def max_teacher_steps(space: Space) -> int:
    return max(sample.recipe.teacher.steps for sample in space.distinct_samples)


def _trained_prerequisites(sample: Sample) -> list[TrainedModel]:
    """Return the teachers and pre-trained models that are trained before a sample's student."""
    return [
        artefact
        for artefact in sample.graph.prerequisites
        if isinstance(artefact, TrainedModel) and artefact.resources.batches
    ]


def plan(space: Space) -> dict[str, Any]:
    """Return the JSON summary that `plan` prints, for a search space or a single recipe."""
    setup = setup_cost(space)
    teacher_steps = max_teacher_steps(space) if setup["teachers"] else 0
    warnings = plan_warnings(space)
    summary = _search_summary(space) if space.ranges else _recipe_summary(space)
    return {**summary, "teacher_steps": teacher_steps, **setup, "warnings": warnings}


def _recipe_summary(space: Space) -> dict[str, Any]:
    """Return the stages, steps and parameter count of a space that is a single recipe."""
    recipe = space.fixed_recipe()  # raises if the pacing function fails
    training_spec = space.typical.training_spec
    return {
        "stages": [
            {"start": stage.start, "end": stage.end, "ks": stage.ks}
            for stage in training_spec.schedule.stages
        ],
        "steps": training_spec.steps,
        "parameters": recipe.student_model.num_parameters(space.vocab_size),
    }


def _search_summary(space: Space) -> dict[str, Any]:
    """Return a search's trials, steps and disk space, before any saving from shared steps."""
    counts = trial_counts(space)
    samples = space.distinct_samples
    full_run_equivalents = sum(run_scales(space))
    total_sample_steps = sum(sample.training_spec.steps for sample in samples)
    total_sample_bytes = sum(_disk_bytes(sample, space.vocab_size) for sample in samples)
    return {
        "size": space.size,
        "searched": list(space.ranges),
        "trials": vars(counts),
        "steps": round(full_run_equivalents * total_sample_steps / len(samples)),
        "disk_bytes": round(counts.total * total_sample_bytes / len(samples)),
    }


def plan_warnings(space: Space) -> list[str]:
    """Return a warning for each setting of a space that is valid but probably not intended."""
    invalid_choices = space.invalid_choices().items()
    warnings = [
        _skipped_stage_warning(space),
        _empty_custom_stage_warning(space),
        _varying_total_warning(space),
        _untrained_k_warning(space),
        _unused_tune_warning(space),
        _unused_pretraining_warning(space),
        _uneven_stages_warning(space),
        _duplicate_baseline_warning(space),
        _unused_data_warning(space),
        _unused_scales_warning(space),
        *(f"{choice} is never sampled: {reason}." for choice, reason in invalid_choices),
        *dict.fromkeys(sample.recipe.curriculum.pacing_error for sample in space.distinct_samples),
        _replaced_keys_warning(space),
    ]
    return [warning for warning in warnings if warning]


def unequal_cost_warning(spec: StudySpec, vocab_sizes: Sequence[int]) -> str | None:
    """Return a warning that lists each measure of cost in which a comparison's recipes differ.

    `vocab_sizes` has the size of the vocabulary of each of `spec.spaces`.
    """
    lines = []
    for measure, cost_of in COST_FUNCTIONS.items():
        names_by_cost = defaultdict(list)
        for (name, space), size in zip(spec.compared.items(), vocab_sizes, strict=False):
            names_by_cost[cost_of(space.typical.recipe, size)].append(name)
        if costs_differ(names_by_cost):
            costs = (
                f"{cost:,} for {join_names(names, 'and')}" for cost, names in names_by_cost.items()
            )
            lines.append(f"  {measure}: {'; '.join(costs)}")
    if not lines:
        return None
    return "\n".join(["The recipes differ in cost, which alone may explain a lead:", *lines])


def _replaced_keys_warning(space: Space) -> str | None:
    """Return a warning if the file sets schedule keys that `curriculum.stages` replaces."""
    section = space.file.values.get("curriculum") or {}
    recipes = [sample.recipe for sample in space.distinct_samples]
    ignored_keys = [
        key
        for key, value in section.items()
        if key in SCHEDULE_KEYS
        and value is not None
        and not any(recipe.has_effect(f"curriculum.{key}") for recipe in recipes)
    ]
    if ignored_keys and all(recipe.curriculum.stages for recipe in recipes):
        return f"curriculum.stages replaces {', '.join(ignored_keys)}, which have no effect."
    return None


def _skipped_stage_warning(space: Space) -> str | None:
    """Return a warning if the pacing gives no steps to a stage of the SAT phase."""

    def skipped_ks(sample: Sample) -> list[str]:
        stages = sample.recipe.curriculum.sat_stages()
        return ["+".join(map(str, ks)) for steps, ks in stages if not steps]

    affected = [sample for sample in space.distinct_samples if skipped_ks(sample)]
    if not affected or "curriculum.rate" in space.ranges:  # a searched rate may skip stages
        return None
    example = affected[0]
    problem = f"the schedule never reaches k = {', '.join(skipped_ks(example))}"
    remedy = "Change curriculum.pacing, base or rate if it should."
    if not space.ranges:
        return f"{problem[0].upper()}{problem[1:]}. {remedy}"
    example_name = schedule_name(example.recipe.curriculum)
    share = f"{_describe_share(len(affected), space)} leave a stage out"
    return f"{share}. In {example_name}, {problem}. {remedy}"


def _empty_custom_stage_warning(space: Space) -> str | None:
    """Return a warning if a custom stage gets no steps, though its length is not given as 0."""

    def empty_indices(sample: Sample) -> list[int]:
        return [
            index
            for index, (steps, stage) in enumerate(sample.recipe.curriculum.custom_stages())
            if not steps and (stage.share or stage.takes_rest)
        ]

    affected = [sample for sample in space.distinct_samples if empty_indices(sample)]
    if not affected:
        return None
    index = empty_indices(affected[0])[0]
    _, stage = affected[0].recipe.curriculum.custom_stages()[index]
    reason = "the other stages leave none. Shorten one of them"
    if stage.share:
        total = affected[0].training_spec.steps
        reason = f"a share of {stage.share:g} is less than one of {total:,} steps. Raise it"
    problem = f"curriculum.stages.{index} gets no steps: {reason}."
    if space.ranges:
        return f"{_describe_share(len(affected), space)} leave a stage out. In one, {problem}"
    return problem


def _varying_total_warning(space: Space) -> str | None:
    """Return a warning if a range on a custom stage's steps changes the length of the run."""
    keys = [key for key in space.varying_keys if fnmatchcase(key, "curriculum.stages.*.steps")]
    if not keys or space.typical.recipe.has_effect("curriculum.total_steps"):
        return None
    return (
        f"{keys[0]} changes the total steps, which favours the longer runs. To keep the total, set "
        "curriculum.total_steps, and leave out one stage's steps so that it takes the rest."
    )


def _uneven_stages_warning(space: Space) -> str | None:
    """Return a warning if a recipe's `rate` makes linear pacing give stages of unequal length.

    Older exports have a `rate`, which stays behind when their `ks` or `window` is edited.
    """
    curriculum = space.typical.recipe.curriculum
    steps = [stage_steps for stage_steps, _ in curriculum.sat_stages()]
    if space.ranges or not steps or curriculum.pacing != "linear":
        return None
    if curriculum.rate in (None, len(steps)):
        return None
    return (
        f"curriculum.rate is {curriculum.rate:g} and there are {len(steps)} stages, so linear "
        f"pacing gives them {', '.join(map(str, steps))} steps. For equal ones, remove rate."
    )


def _duplicate_baseline_warning(space: Space) -> str | None:
    """Return a warning if one of the user's baselines equals an earlier baseline."""
    distinct = baselines(space.typical, space)
    repeated = [name for name in space.search.custom_baselines if name not in distinct]
    if repeated:
        return f"search.baselines: {', '.join(repeated)} may equal another, and then counts as it."
    return None


def _untrained_k_warning(space: Space) -> str | None:
    """Return a warning if a sample is decoded at a k that its schedule never trains."""
    if {"curriculum.stages.0.ks", "decoding.k"} <= space.ranges.keys():
        return None  # such a space studies that mismatch on purpose
    untrained_ks = [
        sample.recipe.decoding.k
        for sample in space.distinct_samples
        if not sample.training_spec.schedule.trains(sample.recipe.decoding.k)
    ]
    if not untrained_ks:
        return None
    subject = "It never trains"
    if space.ranges:
        subject = f"{_describe_share(len(untrained_ks), space)} never train"
    return f"{subject} k = {untrained_ks[0]}, at which the model is scored. See decoding.k."


def _unused_scales_warning(space: Space) -> str | None:
    """Return a warning if `search.scales` asks for short runs and only schedules are searched."""
    is_requested = value_at(space.file.values, "search.scales") and len(space.search.scales) > 1
    if not (is_requested and space.ranges) or space.settings_keys:
        return None
    return "search.scales has no effect: schedules are compared at full length alone."


def _unused_tune_warning(space: Space) -> str | None:
    """Return a warning if `training.tune` is set and no sample starts from trained weights."""
    is_requested = "training.tune" in space.ranges or space.typical.recipe.training.tune != "all"
    if not is_requested or any(
        sample.recipe.has_effect("training.tune") for sample in space.distinct_samples
    ):
        return None
    return "training.tune has no effect without pre-training or curriculum.start_from_teacher."


def _unused_pretraining_warning(space: Space) -> str | None:
    """Return a warning if pre-training is requested and no sample would use its result."""
    is_requested = "pretrain.method" in space.ranges or space.typical.recipe.pretraining_batches
    prerequisites = (
        artefact for sample in space.distinct_samples for artefact in sample.graph.prerequisites
    )
    if not is_requested or any(isinstance(artefact, Pretrained) for artefact in prerequisites):
        return None
    return "Nothing starts from pre-training: the student starts from the teacher in teacher.path."


def _unused_data_warning(space: Space) -> str | None:
    """Return a warning if no sample uses `data.vectors`, or a language in `data.monolingual`."""
    data = space.typical.recipe.data
    pretrain_sections = (sample.recipe.pretrain for sample in space.distinct_samples)
    if data == "demo" or any(
        section and section.lexicon == "universal" for section in pretrain_sections
    ):
        return None
    if data.vectors:
        return "data.vectors has no effect without pretrain.lexicon: universal."
    distilled_languages = {sample.recipe.monolingual_source for sample in space.distinct_samples}
    unused = sorted((data.monolingual or {}).keys() - distilled_languages)
    if unused:
        return (
            f"data.monolingual.{unused[0]} has no effect: it is for pretrain.lexicon: universal, "
            "or in the source language, for the teacher to distil."
        )
    return None


def _describe_share(count: int, space: Space) -> str:
    """Return `count` as a share of the space's samples, such as "3 of the 12 samples"."""
    if space.size:
        return f"{count} of the {space.size} samples"
    return f"About {count / len(space.distinct_samples):.0%} of the samples"


def _disk_bytes(sample: Sample, vocab_size: int) -> int:
    """Return the size of a sample's model, plus a checkpoint wherever a trial may branch off."""
    training_spec = sample.training_spec
    model_bytes = BYTES_PER_WEIGHT * training_spec.model.num_parameters(vocab_size)
    return model_bytes * (1 + CHECKPOINT_TENSORS * len(training_spec.branch_points))


def describe_counts(counts: TrialCounts) -> str:
    """Return a study's runs in words, such as "20 trials, 2 baselines"."""
    counts_by_noun = {
        "trial": counts.search,
        "longer rerun": counts.promotions,
        "baseline": counts.baselines,
    }
    parts = [format_count(count, noun) for noun, count in counts_by_noun.items() if count]
    if counts.confirmations:
        parts.append(f"up to {format_count(counts.confirmations, 'repeat')} on fresh seeds")
    return ", ".join(parts)
