"""What a space would train and what that would cost, worked out without training or data."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curriculum_search.report.words import schedule_name
from curriculum_search.search.baselines import baselines
from curriculum_search.search.settings import FINALISTS
from curriculum_search.search.space import Sample, Space
from trainers.curriculum.schedule import N
from trainers.curriculum.settings import BESIDE_SCHEDULE
from trainers.data.demo import VOCAB_SIZE as DEMO_VOCAB_SIZE
from trainers.store import open_store
from trainers.training.trajectory import Trajectory

TIMED_STEPS = 16
BYTES_PER_WEIGHT = 4
CHECKPOINT_TENSORS = 3  # the weights, and Adam's two moments


@dataclass(frozen=True)
class Counts:
    search: int
    baselines: int
    confirmations: int

    @property
    def total(self) -> int:
        return self.search + self.baselines + self.confirmations


def trial_counts(space: Space) -> Counts:
    search = space.search
    fixed = {sample.identity for sample in baselines(space).values()} if search.baselines else set()
    trials = search.trials
    if space.size:
        trials = min(trials, sum(sample.identity not in fixed for sample in space.survey))
    return Counts(trials, len(fixed), (min(trials, FINALISTS) + len(fixed)) * search.confirm_seeds)


def vocab_size(sample: Sample) -> int:
    data = sample.recipe.data
    return DEMO_VOCAB_SIZE if data == "demo" else data.vocab_size


def groundwork(space: Space) -> dict[str, int]:
    """The most teachers, and batches of pre-training, that the study's trials could need."""
    counts, recipes = trial_counts(space), [sample.recipe for sample in space.survey]
    most = counts.search + bool(counts.baselines)
    teachers = {Trajectory.of_teacher(recipe).name for recipe in recipes if recipe.trains_teacher}
    needs = [(recipe, Trajectory.pretrainings(recipe)) for recipe in recipes]
    batches = {path.name: recipe.pretraining_batches for recipe, paths in needs for path in paths}
    each = max(len(paths) for _, paths in needs)
    return {
        "teachers": min(len(teachers), most),
        "pretrain_batches": sum(sorted(batches.values(), reverse=True)[: most * each]),
    }


def plan(space: Space) -> dict[str, Any]:
    """For a recipe, its stages. For a space, upper bounds: sharing and stopping only lower them."""
    sample = space.typical
    recipe = sample.recipe
    teacher_steps = recipe.teacher.steps if recipe.trains_teacher else 0
    common = {"teacher_steps": teacher_steps, **groundwork(space), "warnings": warnings(space)}
    if not space.ranges:
        stages = [{"start": s.start, "end": s.end, "ks": s.ks} for s in sample.path.schedule.stages]
        parameters = recipe.model.parameters(vocab_size(sample))
        return {"stages": stages, "steps": sample.path.steps, "parameters": parameters, **common}
    counts, survey = trial_counts(space), space.survey
    return {
        "size": space.size,
        "searched": list(space.ranges),
        "trials": vars(counts),
        "steps": round(counts.total * sum(s.path.steps for s in survey) / len(survey)),
        "disk_bytes": round(counts.total * sum(map(_disk_bytes, survey)) / len(survey)),
        **common,
    }


def measured(space: Space, steps: int) -> dict[str, Any]:
    """The time for `steps` of the typical sample and for the groundwork, from a few real steps."""
    text, recipe = space.check_text(), space.typical.recipe

    import torch

    from trainers.data.dataset import prepare
    from trainers.training.measure import TimedSteps

    torch.set_num_threads(space.search.cpus_per_trial)
    with tempfile.TemporaryDirectory() as scratch:
        dataset = prepare(text, store := open_store(Path(scratch)))
        student = TimedSteps(space.typical.path, dataset, TIMED_STEPS)
        seconds_per_step = student.run().seconds_per_step
        seconds = steps * seconds_per_step
        before = groundwork(space)
        if at_steps := before["teachers"] * recipe.teacher.steps + before["pretrain_batches"]:
            teacher = TimedSteps(Trajectory.of_teacher(recipe), dataset, TIMED_STEPS)
            seconds += at_steps * teacher.run().seconds_per_step
        # The corpus, and the distilled one in parts and whole.
        corpus_bytes = store.size(dataset.key) * (3 if recipe.distils else 1)
    return {
        "device": student.runtime.describe()["device"],
        "seconds_per_step": seconds_per_step,
        "device_hours": seconds / 3600,
        "corpus_bytes": corpus_bytes,
    }


def warnings(space: Space) -> list[str]:
    found = [_unreached(space), _never_parallel(space), _nothing_to_tune(space), _unused(space)]
    written = space.file.values.get("curriculum") or {}
    ignored = [
        key
        for key in written
        if key not in {"stages", *BESIDE_SCHEDULE} and written[key] is not None
    ]
    if ignored and all(sample.recipe.curriculum.stages for sample in space.survey):
        found.append(f"curriculum.stages replaces {', '.join(ignored)}, which have no effect.")
    return [warning for warning in found if warning]


def _unreached(space: Space) -> str | None:
    def skipped(sample: Sample) -> list[str]:
        stages = sample.recipe.curriculum.sat_stages()
        return ["+".join(map(str, ks)) for steps, ks in stages if not steps]

    affected = [sample for sample in space.survey if skipped(sample)]
    if not affected:
        return None
    first = affected[0]
    problem = f"the SAT phase never reaches k = {', '.join(skipped(first))}"
    remedy = "Change curriculum.pacing, base or rate if it should."
    if not space.ranges:
        return f"{problem[0].upper()}{problem[1:]}. {remedy}"
    where = schedule_name(first.recipe.curriculum)
    share = f"{_share(len(affected), space)} leave a stage out"
    return f"{share}. In {where}, {problem}. {remedy}"


def _never_parallel(space: Space) -> str | None:
    count = sum(not sample.path.schedule.trains(N) for sample in space.survey)
    if not count:
        return None
    subject = f"{_share(count, space)} never train" if space.ranges else "It never trains"
    return f"{subject} k = N, which is how valid_bleu is decoded."


def _nothing_to_tune(space: Space) -> str | None:
    asked = "training.tune" in space.ranges or space.typical.recipe.training.tune != "all"
    if not asked or any(sample.path.start for sample in space.survey):
        return None
    return "training.tune has no effect without pre-training or curriculum.start_from_teacher."


def _unused(space: Space) -> str | None:
    asked = "pretrain.method" in space.ranges or space.typical.recipe.pretraining_batches
    if not asked or any(Trajectory.pretrainings(sample.recipe) for sample in space.survey):
        return None
    return "Nothing starts from pre-training: the student starts from the teacher in teacher.path."


def _share(count: int, space: Space) -> str:
    if space.size:
        return f"{count} of the {space.size} samples"
    return f"About {count / len(space.survey):.0%} of the samples"


def _disk_bytes(sample: Sample) -> int:
    path = sample.path
    weights = BYTES_PER_WEIGHT * path.model.parameters(vocab_size(sample))
    return weights * (1 + CHECKPOINT_TENSORS * len(path.turns))
