"""Display names and messages for trials, shared by the terminal, the report and MLflow."""

from curriculum_search.study.trial import Trial
from trainers.config.curriculum import Curriculum
from trainers.config.registry import CURRICULUM_KEYS
from trainers.curriculum.schedule import K, N, Stage, group_size
from trainers.metrics import Metric
from trainers.objectives import DEFAULT_OBJECTIVE

PACING_ABBREVIATIONS = {"logarithmic": "log", "exponential": "exp"}
K_DEFINITION = "k is the number of tokens decoded at once, and N is the whole sentence"
TARGETS_IN_WORDS = {"original": "the corpus's own targets", "distilled": "distilled targets"}


def metric_name(metric: type[Metric]) -> str:
    return metric.label or metric.name


def schedule_in_words(curriculum: Curriculum) -> str:
    """Describe the steps that a curriculum trains at each k, as in `30 steps at k = 1, then ...`."""
    if curriculum.stages is not None or curriculum.final_k == 1:
        return ", then ".join(map(_stage_in_words, curriculum.schedule().stages))
    at_steps, sat_steps, nat_steps = curriculum.phases()
    phases = [
        (at_steps, "at k = 1"),
        (sat_steps, _sat_phase_in_words(curriculum.sat_stages()) if sat_steps else ""),
        (nat_steps, f"at k = {curriculum.final_k}"),
    ]
    return ", then ".join(f"{_count_steps(steps)} {tasks}" for steps, tasks in phases if steps)


def _count_steps(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps:,} steps"


def _stage_in_words(stage: Stage) -> str:
    task_mix = stage.task_mix
    tasks = f"k = {stage.ks[0]}"
    if len(stage.ks) > 1:
        shares = [f"k = {k} ({100 * share:.3g}%)" for k, share in task_mix.shares.items()]
        tasks = f"a mix of {join_names(shares, 'and')}"
    targets = f" on {TARGETS_IN_WORDS[task_mix.targets]}" if task_mix.targets else ""
    return f"{_count_steps(stage.steps)} at {tasks}{targets}"


def _sat_phase_in_words(stages: list[tuple[int, tuple[K, ...]]]) -> str:
    """Describe the SAT phase's stages, each given as (steps, ks), less those with no steps."""
    lengths, windows = zip(*(stage for stage in stages if stage[0]), strict=True)
    ks = join_names([*dict.fromkeys(str(k) for window in windows for k in window)], "and")
    window_size = len(windows[0])
    if len(windows) == 1:
        return f"at k = {ks}" if window_size == 1 else f"at an equal mix of k = {ks}"
    details = [f"{window_size} values of k in each batch"] if window_size > 1 else []
    if max(lengths) - min(lengths) > 1:  # more than rounding
        details.append(f"in stages of {join_names([*map(str, lengths)], 'and')} steps")
    return f"rising through k = {ks}" + (f" ({', '.join(details)})" if details else "")


def settings_in_words(trial: Trial) -> list[str]:
    """Return a phrase for each sampled value outside the schedule, and for a non-default start."""
    curriculum = trial.recipe.curriculum
    phrases = _param_labels(trial)
    objective = curriculum.chosen_objective().name
    if objective != DEFAULT_OBJECTIVE.name or "curriculum.objective" in trial.params:
        phrases.insert(0, f"the {objective} objective")
    if curriculum.start_from_teacher:
        phrases.insert(0, "initial weights from the autoregressive teacher")
    elif "curriculum.start_from_teacher" in trial.params:
        phrases.insert(0, "random initial weights")
    return phrases


def schedule_name(curriculum: Curriculum, is_brief: bool = False) -> str:
    """Return a label such as `AT 300 · SAT 900 (k 2,4,8,16 w2 linear) · NAT 1200`.

    It gives the steps of the autoregressive, semi-autoregressive and non-autoregressive phases
    and, unless `is_brief`, the SAT phase's group sizes k, task window and pacing function.
    """
    if curriculum.stages is not None:
        return curriculum.schedule().label
    final_k = curriculum.final_k
    if final_k == 1:
        return f"AT {curriculum.schedule().steps}"
    at_steps, sat_steps, nat_steps = curriculum.phases()
    pacing = _pacing_label(curriculum)
    ks = ",".join(str(k) for k in curriculum.ks if k <= group_size(final_k))
    sat_details = "" if is_brief else f" (k {ks or final_k} w{curriculum.window} {pacing})"
    last_phase = "NAT" if final_k == N else f"k={final_k}"
    phases = [
        (at_steps, f"AT {at_steps}"),
        (sat_steps, f"SAT {sat_steps}{sat_details}"),
        (nat_steps, f"{last_phase} {nat_steps}"),
    ]
    return " · ".join(label for steps, label in phases if steps)


def _pacing_label(curriculum: Curriculum) -> str:
    """Return the pacing function with its constants, such as `log 1.5`, or the stages' shares."""
    pacing = curriculum.pacing
    if isinstance(pacing, tuple):
        return ":".join(f"{share:g}" for share in pacing)
    label = PACING_ABBREVIATIONS.get(pacing, pacing)
    effective_values = curriculum.resolved()
    if "base" in effective_values:
        label += f" {curriculum.base:.3g}"
    if effective_values.get("rate") not in (None, len(curriculum.sat_stages())):
        label += f" rate {curriculum.rate:.3g}"
    return label


def trial_name(trial: Trial) -> str:
    """Return a trial's long name: its schedule, its objective and its other sampled values."""
    curriculum = trial.recipe.curriculum
    parts = [schedule_name(curriculum), *_param_labels(trial)]
    objective = curriculum.chosen_objective().name
    if objective != DEFAULT_OBJECTIVE.name:
        parts.insert(1, objective)
    if curriculum.start_from_teacher:
        parts.insert(0, "from the teacher")
    if trial.scale != 1:
        parts.append(f"scale {trial.scale:g}")
    name = " · ".join(parts)
    recipe_name = trial.baseline or trial.compared
    return f"{recipe_name}: {name}" if recipe_name else name


def _param_labels(trial: Trial) -> list[str]:
    """Return a label for each sampled value, but for the schedule, the objective and the start."""
    return [
        _param_label(key, value)
        for key, value in trial.params.items()
        if key.removeprefix("curriculum.").partition(".")[0] not in CURRICULUM_KEYS
    ]


def _param_label(key: str, value: object) -> str:
    """Return a label such as `dropout 0.1` for a dotted key and its value."""
    section, _, name = key.partition(".")
    if section in ("pretrain", "teacher"):  # their keys could be mistaken for the student's
        name = section if name == "method" else key
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"


def short_name(trial: Trial) -> str:
    """Return a baseline's name, or else a name such as `trial 3`."""
    return trial.baseline or f"trial {trial.number}"


def failure_message(trial: Trial) -> str:
    repeat_note = "" if trial.confirms is None else f", a repeat of trial {trial.confirms},"
    retry_hint = " Running the study again retries it." if trial.lost else ""
    return f"Trial {trial.number}{repeat_note} failed: {trial.error}{retry_hint}"


def trials_by_number(trials: list[Trial]) -> str:
    """Name trials by number, as in `trial 3` or `trials 3, 4 and 7`."""
    numbers = join_names([str(trial.number) for trial in trials], "and")
    return f"trial {numbers}" if len(trials) == 1 else f"trials {numbers}"


def join_names(names: list[str], conjunction: str) -> str:
    """Join names as in `a, b and c`."""
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]


def code_points(text: str) -> str:
    """Return the text as in `(U+57FA U+7EBF)`, for when no font can display it."""
    return f"({' '.join(f'U+{ord(character):04X}' for character in text)})"


def state_label(trial: Trial) -> str:
    """Return a trial's state for display, with the step that an incomplete trial has reached."""
    match trial.state:
        case "pruned" if trial.is_too_slow:
            return "too slow"
        case "pruned":
            return f"stopped at step {trial.step:,}"
        case "running" | "queued" if trial.step:
            return f"{trial.state}, step {trial.step:,}"
        case _:
            return trial.state
