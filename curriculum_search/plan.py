"""What a space would train, in runs, steps and bytes, worked out without training or data."""

from dataclasses import dataclass
from typing import Any

from curriculum_search.formatting import format_count
from curriculum_search.policy.baselines import BASELINE_SCHEDULES, baselines, paper_method
from curriculum_search.policy.final import confirmation_count, reference_count
from curriculum_search.policy.search import sample_count
from curriculum_search.policy.settings import settings_count, settings_run_scales
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.display import schedule_name
from trainers.config.file import value_at
from trainers.config.registry import SCHEDULE_KEYS
from trainers.data.demo import VOCAB_SIZE as DEMO_VOCAB_SIZE
from trainers.pipeline.models import Pretrained, TrainedModel

BYTES_PER_WEIGHT = 4
CHECKPOINT_TENSORS = 3  # the weights, and Adam's two moments


@dataclass(frozen=True)
class TrialCounts:
    search: int
    promotions: int
    baselines: int
    confirmations: int

    @property
    def total(self) -> int:
        return self.search + self.promotions + self.baselines + self.confirmations


def trial_counts(space: Space, seeds: int | None = None) -> TrialCounts:
    """With a final that goes on to so many fresh seeds, or else to the most that it may."""
    search, samples, short = space.search, sample_count(space), settings_count(space)
    most = len(BASELINE_SCHEDULES) * search.built_in_baselines + len(search.custom_baselines)
    rivals = len(baselines(space.typical, space)) if space.searches_schedule_alone else most
    return TrialCounts(
        samples,
        len(settings_run_scales(short, search)) - short,
        reference_count(search, rivals),
        confirmation_count(search, samples, rivals, seeds or search.analysis_seed_counts[-1]),
    )


def run_scales(space: Space, seeds: int | None = None) -> list[float]:
    """The scale of each of those runs."""
    first = settings_run_scales(settings_count(space), space.search)
    return first + [1] * (trial_counts(space, seeds).total - len(first))


def vocab_size(sample: Sample) -> int:
    data = sample.recipe.data
    return DEMO_VOCAB_SIZE if data == "demo" else data.vocab_size


def setup_cost(space: Space) -> dict[str, int]:
    """The most teachers, and batches of pre-training, that the study's trials could need."""
    counts = trial_counts(space)
    most = counts.search + bool(counts.baselines)
    samples = list(space.distinct_samples)
    if space.ranges and space.search.built_in_baselines and space.search.confirm_seeds:
        samples.append(paper_method(space.typical, space.typical.training_spec.steps))
    trained = [_trained_in_setup(sample) for sample in samples]
    models = {model.fingerprint: model for own in trained for model in own}.values()
    batches = sorted(m.resources.batches for m in models if isinstance(m, Pretrained))
    each = max(sum(isinstance(model, Pretrained) for model in own) for own in trained)
    return {
        "teachers": min(len(models) - len(batches), most),
        "pretrain_batches": sum(batches[::-1][: most * each]),
    }


def max_teacher_steps(space: Space) -> int:
    return max(sample.recipe.teacher.steps for sample in space.distinct_samples)


def _trained_in_setup(sample: Sample) -> list[TrainedModel]:
    return [
        a for a in sample.graph.prerequisites if isinstance(a, TrainedModel) and a.resources.batches
    ]


def plan(space: Space) -> dict[str, Any]:
    """For a recipe, its stages. For a space, upper bounds: shared steps only lower them."""
    sample = space.typical
    recipe = sample.recipe
    setup = setup_cost(space)
    teacher_steps = max_teacher_steps(space) if setup["teachers"] else 0
    common = {"teacher_steps": teacher_steps, **setup, "warnings": plan_warnings(space)}
    if not space.ranges:
        space.fixed_recipe()  # which refuses a pacing function that fails
        stages = [
            {"start": s.start, "end": s.end, "ks": s.ks}
            for s in sample.training_spec.schedule.stages
        ]
        parameters = recipe.student_model.num_parameters(vocab_size(sample))
        return {
            "stages": stages,
            "steps": sample.training_spec.steps,
            "parameters": parameters,
            **common,
        }
    counts, samples, full_runs = trial_counts(space), space.distinct_samples, sum(run_scales(space))
    return {
        "size": space.size,
        "searched": list(space.ranges),
        "trials": vars(counts),
        "steps": round(full_runs * sum(s.training_spec.steps for s in samples) / len(samples)),
        "disk_bytes": round(counts.total * sum(map(_disk_bytes, samples)) / len(samples)),
        **common,
    }


def plan_warnings(space: Space) -> list[str]:
    found = [_unreached(space), _never_reached(space), _nothing_to_tune(space), _unused(space)]
    found += [_uneven_stages(space), _repeated_baselines(space), _no_lexicon(space)]
    found += [_unused_scales(space)]
    found += [
        f"{choice} is never sampled: {why}." for choice, why in space.invalid_choices().items()
    ]
    found += dict.fromkeys(
        sample.recipe.curriculum.pacing_error for sample in space.distinct_samples
    )
    written = space.file.values.get("curriculum") or {}
    ignored = [
        key
        for key in written
        if key in SCHEDULE_KEYS and key != "stages" and written[key] is not None
    ]
    if ignored and all(sample.recipe.curriculum.stages for sample in space.distinct_samples):
        found.append(f"curriculum.stages replaces {', '.join(ignored)}, which have no effect.")
    return [warning for warning in found if warning]


def _unreached(space: Space) -> str | None:
    def skipped(sample: Sample) -> list[str]:
        stages = sample.recipe.curriculum.sat_stages()
        return ["+".join(map(str, ks)) for steps, ks in stages if not steps]

    affected = [sample for sample in space.distinct_samples if skipped(sample)]
    if not affected or "curriculum.rate" in space.ranges:  # which is searched to do just that
        return None
    first = affected[0]
    problem = f"the SAT phase never reaches k = {', '.join(skipped(first))}"
    remedy = "Change curriculum.pacing, base or rate if it should."
    if not space.ranges:
        return f"{problem[0].upper()}{problem[1:]}. {remedy}"
    where = schedule_name(first.recipe.curriculum)
    share = f"{_share(len(affected), space)} leave a stage out"
    return f"{share}. In {where}, {problem}. {remedy}"


def _uneven_stages(space: Space) -> str | None:
    """Older exports have a `rate`, which stays behind when their `ks` or `window` is edited."""
    curriculum = space.typical.recipe.curriculum
    steps = [steps for steps, _ in curriculum.sat_stages()]
    uneven = steps and curriculum.pacing == "linear" and curriculum.rate not in (None, len(steps))
    if space.ranges or not uneven:
        return None
    return (
        f"curriculum.rate is {curriculum.rate:g} and there are {len(steps)} stages, so linear "
        f"pacing gives them {', '.join(map(str, steps))} steps. For equal ones, remove rate."
    )


def _repeated_baselines(space: Space) -> str | None:
    distinct = baselines(space.typical, space)
    if repeated := [name for name in space.search.custom_baselines if name not in distinct]:
        return f"search.baselines: {', '.join(repeated)} may equal another, and then counts as it."
    return None


def _never_reached(space: Space) -> str | None:
    ks = [s.recipe.decoding.k for s in space.distinct_samples]
    pairs = zip(space.distinct_samples, ks, strict=True)
    if {"curriculum.stages.0.ks", "decoding.k"} <= space.ranges.keys():  # which asks just that
        return None
    if not (missed := [k for sample, k in pairs if not sample.training_spec.schedule.trains(k)]):
        return None
    subject = f"{_share(len(missed), space)} never train" if space.ranges else "It never trains"
    return f"{subject} k = {missed[0]}, which is how valid_bleu is decoded. See decoding.k."


def _unused_scales(space: Space) -> str | None:
    is_given = value_at(space.file.values, "search.scales") and len(space.search.scales) > 1
    if not (is_given and space.ranges) or space.settings_keys:
        return None
    return "search.scales has no effect: schedules are compared at full length alone."


def _nothing_to_tune(space: Space) -> str | None:
    asked = "training.tune" in space.ranges or space.typical.recipe.training.tune != "all"
    if not asked or any(
        sample.recipe.has_effect("training.tune") for sample in space.distinct_samples
    ):
        return None
    return "training.tune has no effect without pre-training or curriculum.start_from_teacher."


def _unused(space: Space) -> str | None:
    asked = "pretrain.method" in space.ranges or space.typical.recipe.pretraining_batches
    setup = (
        artefact for sample in space.distinct_samples for artefact in sample.graph.prerequisites
    )
    if not asked or any(isinstance(artefact, Pretrained) for artefact in setup):
        return None
    return "Nothing starts from pre-training: the student starts from the teacher in teacher.path."


def _no_lexicon(space: Space) -> str | None:
    data = space.typical.recipe.data
    sections = (sample.recipe.pretrain for sample in space.distinct_samples)
    if data == "demo" or any(own and own.lexicon == "universal" for own in sections):
        return None
    if data.vectors:
        return "data.vectors has no effect without pretrain.lexicon: universal."
    distilled = {sample.recipe.monolingual_source for sample in space.distinct_samples}
    if unused := sorted((data.monolingual or {}).keys() - distilled):
        return (
            f"data.monolingual.{unused[0]} has no effect: it is for pretrain.lexicon: universal, "
            "or in the source language, for the teacher to distil."
        )
    return None


def _share(count: int, space: Space) -> str:
    if space.size:
        return f"{count} of the {space.size} samples"
    return f"About {count / len(space.distinct_samples):.0%} of the samples"


def _disk_bytes(sample: Sample) -> int:
    training_spec = sample.training_spec
    weights = BYTES_PER_WEIGHT * training_spec.model.num_parameters(vocab_size(sample))
    return weights * (1 + CHECKPOINT_TENSORS * len(training_spec.branch_points))


def describe_counts(counts: TrialCounts) -> str:
    """Return a study's runs in words, such as "20 trials, 2 baselines"."""
    kinds = {"trial": counts.search, "promotion": counts.promotions, "baseline": counts.baselines}
    parts = [format_count(count, kind) for kind, count in kinds.items() if count]
    if counts.confirmations:
        parts.append(f"up to {format_count(counts.confirmations, 'confirmation run')}")
    return ", ".join(parts)
