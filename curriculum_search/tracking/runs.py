"""The desired contents of the MLflow run of a trial, a teacher or a `train` command."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from curriculum_search.report.figures import schedule_diagram_svg
from curriculum_search.report.findings import Findings
from curriculum_search.space.sample import flattened, recipe_settings
from curriculum_search.study.display import schedule_name
from curriculum_search.study.study import Study, effective_settings
from curriculum_search.study.trial import Trial
from trainers.config.file import pinned_values
from trainers.config.recipe import Recipe
from trainers.config.yaml import dump_yaml
from trainers.curriculum.schedule import N, Schedule
from trainers.files import read_json
from trainers.pipeline.scores import SPEED_FIELDS, search_metric_score
from trainers.progress import CurvePoint
from trainers.training.checkpoints import STATE_FILE

AWAITS_ARTEFACTS = "awaits_artefacts"
"""The tag of a run whose artefacts have not been uploaded yet."""
PARAMS_WITHOUT_SAT = {"ks": "none", "window": 0, "pacing": "none", "base": 0, "rate": 0}
"""Placeholders, since MLflow leaves a run out of parallel coordinates if it lacks a parameter."""
MAX_NAME_LENGTH = 250

RunKey = tuple[str, str]
"""The name and value of the tag that identifies a run, such as `("trial", "3")`."""


@dataclass
class RunSpec:
    """The desired contents of one MLflow run."""

    key: RunKey
    name: str
    initial_tags: dict[str, str]
    """These are set only on creation, so that a user's edits are kept."""
    state: str
    """A finished trial's state, or `running` or `stopped`."""
    recipe: Recipe
    dataset_key: str
    schedule: Schedule
    params: Mapping[str, object]
    curve: Sequence[CurvePoint]
    scores: dict[str, float | None]
    """Metrics with one value, which are logged at the schedule's last step."""
    seconds: float | None = None
    """The duration to show. By default it is the wall-clock time since the run was created."""
    parent: RunKey | None = None
    managed_tags: dict[str, str | None] = field(default_factory=dict)
    """Tags that are kept up to date. None removes a tag."""
    outdated_name: str | None = None
    """A name that `name` replaces. Any other may be the user's, and is kept."""

    @property
    def description(self) -> str:
        return (
            "The metric `k` is the most tokens that the model was being trained to write at once. "
            f"**k = {self._plotted_n} stands for N**, the whole sentence. "
            "The metrics under `k_share` give each k's share of a batch, and those under "
            "`k_valid_loss` its validation loss while it was being trained."
        )

    def schedule_metrics(self, step: int) -> dict[str, float]:
        """Return the metrics that describe the tasks trained just before `step`."""
        tasks = self.schedule.at(step - 1)
        # Every k of the schedule is logged at every step, so that its line falls to 0.
        shares = {k: 0.0 for stage in self.schedule.stages for k in stage.ks} | tasks.shares
        metrics = {f"k_share/{k}": share for k, share in shares.items()}
        largest_k = tasks.ks[-1]
        return metrics | {"k": self._plotted_n if largest_k == N else largest_k}

    @property
    def _plotted_n(self) -> int:
        """The number that stands for k = N in a chart: one doubling above every finite k."""
        finite_ks = [k for stage in self.schedule.stages for k in stage.ks if k != N]
        return 2 * max([16, *finite_ks])


def trial_key(number: int) -> RunKey:
    return "trial", str(number)


def trial_run(study: Study, trial: Trial, unfinished_state: str, is_best: bool = False) -> RunSpec:
    """Return the spec of a trial's run, in `unfinished_state` if the trial has not finished."""
    scores: dict[str, float | None] = {}
    if trial.finished:
        scores = trial.values("valid_score", "valid_bleu", *SPEED_FIELDS)
        scores["valid_chrf"] = study.scores(trial)["chrf"] if trial.scores else None
        scores["teacher_bleu"] = study.teacher_bleu(trial)
    return RunSpec(
        key=trial_key(trial.number),
        name=_run_name(trial, is_best),
        outdated_name=_run_name(trial, not is_best),
        initial_tags={
            "study": study.description.id,
            "role": str(trial.role),
            "metric": study.search.metric,
            AWAITS_ARTEFACTS: "true",
        },
        state=trial.state if trial.finished else unfinished_state,
        recipe=trial.recipe,
        dataset_key=study.dataset_of(trial).key,
        schedule=trial.sample.training_spec.schedule,
        params=_trial_params(study, trial),
        curve=study.curve(trial),
        scores=scores,
        seconds=trial_seconds(study, trial),
        parent=None if trial.confirms is None else trial_key(trial.confirms),
        managed_tags={"error": trial.error},
    )


def trial_seconds(study: Study, trial: Trial) -> float:
    """Return a trial's time on a worker, without the time spent on a shared teacher."""
    return (trial.seconds - trial.setup_seconds) / (study.search.gpus_per_trial or 1)


def trial_artefacts(study: Study, trial: Trial) -> dict[str, str]:
    """Return the text of each file in a trial's run, by file name."""
    return {
        "recipe.yaml": dump_yaml(pinned_values(trial.recipe, study.dataset_of(trial).digests)),
        "schedule.svg": schedule_diagram_svg(trial.sample.training_spec.schedule),
    }


def recipe_params(recipe: Recipe) -> dict[str, Any]:
    """Return a recipe's settings, with each value of a custom schedule also as a parameter.

    Every stage has its actual steps, however the recipe gives its length.
    """
    params = recipe_settings(recipe)
    for index, (steps, stage) in enumerate(recipe.curriculum.custom_stages()):
        values = stage.model_dump(mode="json") | {"steps": steps}
        params.update(flattened(values, f"curriculum.stages.{index}."))
    return params


def _run_name(trial: Trial, is_best: bool) -> str:
    """Return a run's name. Its marks come first, since MLflow's list cuts long names short."""
    if trial.confirms is not None:
        return f"#{trial.number} repeats #{trial.confirms}"
    curriculum = trial.recipe.curriculum
    name = trial.baseline or schedule_name(curriculum, is_brief=True).replace(" · ", " ")
    marks = {
        "best": is_best,
        "short": trial.scale < 1,
        "from teacher": curriculum.start_from_teacher,
    }
    prefix = ", ".join(mark for mark, applies in marks.items() if applies)
    if prefix:
        name = f"{prefix}: {name}"
    return f"#{trial.number} {name}"[:MAX_NAME_LENGTH]


def _trial_params(study: Study, trial: Trial) -> dict[str, object]:
    """Return a trial's settings, with the steps that it really trains, even in a short run."""
    params = effective_settings(study, trial) | recipe_params(trial.recipe)
    curriculum = trial.recipe.curriculum
    if curriculum.stages is None:
        at_steps, sat_steps, nat_steps = curriculum.phases()
        params["curriculum.at_share"] = round(at_steps / trial.steps, 3)
        params["curriculum.sat_share"] = round(sat_steps / trial.steps, 3)
        params["curriculum.nat_steps"] = nat_steps
        params = {f"curriculum.{key}": value for key, value in PARAMS_WITHOUT_SAT.items()} | params
    if len(study.search.scales) > 1:
        params["scale"] = trial.scale
    # MLflow compares parameters as strings, so 0 and 0.0 must have one spelling.
    return {
        key: f"{value:.12g}" if isinstance(value, float) else value for key, value in params.items()
    }


def verdict_scores(findings: Findings) -> dict[Trial, dict[str, float]]:
    """Return the metrics from the final round, in which the best trials repeat on fresh seeds.

    Each repeated trial gets its means over those seeds, and each tested run gets its test scores.
    """
    scores: dict[Trial, dict[str, float]] = defaultdict(dict)
    for split in findings.test_splits:
        for trial in findings.testable_runs:
            record = findings.study.test_scores(trial, split)
            if record:
                scores[trial][f"{split}_score"] = search_metric_score(record)
                scores[trial] |= {f"{split}_{name}": record[name] for name in ("bleu", "chrf")}
    if findings.verdict:
        for trial in findings.verdict.runs:
            scores[trial]["confirmed_score"] = findings.confirmed_score(trial) or 0
            scores[trial]["confirmed_bleu"] = findings.confirmed_bleu(trial) or 0
        for result in findings.test_results:
            for trial in result.runs:
                scores[trial][f"confirmed_{result.split}_score"] = fmean(result.scores(trial))
                scores[trial][f"confirmed_{result.split}_bleu"] = result.mean(trial, "bleu")
    return scores


def trained_teachers(study: Study) -> dict[RunKey, list[Trial]]:
    """Return the run key of each teacher that the study trains, with the trials that share it."""
    keys: dict[tuple[str, str], RunKey] = {}
    trials_by_key = defaultdict(list)
    for trial in study.trials:
        if trial.recipe.needs_teacher and not trial.recipe.teacher.path:
            fingerprint = trial.sample.graph.teacher.fingerprint
            # In a comparison, the first recipe that uses a teacher gives it its key.
            new_key = ("teacher", f"{trial.compared or ''} {fingerprint}")
            key = keys.setdefault((study.dataset_of(trial).key, fingerprint), new_key)
            trials_by_key[key].append(trial)
    return trials_by_key


def teacher_seconds(study: Study, trials: Sequence[Trial]) -> float:
    """Return the time that it took to train the teacher that these trials share.

    If the study has no record of that, it is the time that they spent on set-up.
    """
    training_seconds = sum(trial.teacher_seconds for trial in trials)
    setup_seconds = sum(trial.setup_seconds for trial in trials)
    return training_seconds or setup_seconds / (study.search.gpus_per_trial or 1)


def teacher_run(study: Study, key: RunKey, trial: Trial, seconds: float) -> RunSpec | None:
    """Return the spec of the run of a trial's teacher, or None if it has not been scored yet."""
    graph = trial.sample.graph
    workspace = study.workspace(trial)
    try:
        scores = study.store.read_record(workspace.key(graph.teacher_scores))
        if not scores:
            return None
        checkpoint = read_json(study.store.get(workspace.key(graph.teacher)) / STATE_FILE)
    except FileNotFoundError:
        return None
    return RunSpec(
        key=key,
        name="the teacher",
        initial_tags={"study": study.description.id, "role": "teacher"},
        state="complete",
        recipe=trial.recipe,
        dataset_key=workspace.dataset.key,
        schedule=graph.teacher.training_spec.schedule,
        params=dict(flattened({"teacher": trial.recipe.resolved()["teacher"]})),
        curve=checkpoint["curve"],
        scores={"teacher_bleu": scores["bleu"]},
        seconds=seconds,
    )
