"""Display names and messages for trials, shared by the terminal, the report and MLflow."""

from curriculum_search.space.sample import expanded
from curriculum_search.study.trial import Role, Trial
from trainers.config.curriculum import Curriculum
from trainers.config.recipe import Recipe
from trainers.config.registry import CURRICULUM_KEYS
from trainers.curriculum.schedule import K, N, Stage, TaskMix, group_size
from trainers.metrics import Metric
from trainers.model.config import ModelConfig
from trainers.objectives import DEFAULT_OBJECTIVE

K_DEFINITION = "k is the number of tokens decoded at once, and N is the whole sentence"
MAX_LISTED_STAGES = 2
TARGETS_IN_WORDS = {"original": "the corpus's own targets", "distilled": "distilled targets"}


def metric_name(metric: type[Metric]) -> str:
    return metric.label or metric.name


def schedule_in_words(curriculum: Curriculum) -> str:
    """Describe a curriculum's steps at each k, as in `30 steps at k = 1, then 90 steps ...`."""
    if curriculum.stages is not None or curriculum.final_k == 1:
        return ", then ".join(map(_stage_in_words, curriculum.schedule().stages))
    at_steps, sat_steps, nat_steps = curriculum.phases()
    sat_stages = [stage for stage in curriculum.sat_stages() if stage[0]] if sat_steps else []
    if len(sat_stages) > MAX_LISTED_STAGES:
        sat_phases = [(sat_steps, _sat_stages_in_words(sat_stages))]
    else:
        sat_phases = [(stage[0], _sat_stages_in_words([stage])) for stage in sat_stages]
    phases = [(at_steps, "at k = 1"), *sat_phases, (nat_steps, f"at k = {curriculum.final_k}")]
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


def _sat_stages_in_words(stages: list[tuple[int, tuple[K, ...]]]) -> str:
    """Describe consecutive stages of the SAT phase, each given as (steps, ks)."""
    lengths, windows = zip(*stages, strict=True)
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


def schedule_name(curriculum: Curriculum, is_brief: bool = False, with_pacing: bool = True) -> str:
    """Return a label such as `k=1 for 300 steps → k=2,4 for 900 (window 2, linear pacing) → ...`.

    The brief form, for narrow lists, gives only the steps of the autoregressive,
    semi-autoregressive and non-autoregressive phases: `AT 300 · SAT 900 · NAT 1200`.
    """
    if curriculum.stages is not None:
        stages = curriculum.schedule().stages
        return _join_phases([(_tasks_label(stage.task_mix), stage.steps, "") for stage in stages])
    final_k = curriculum.final_k
    steps = (curriculum.schedule().steps, 0, 0) if final_k == 1 else curriculum.phases()
    if is_brief:
        names = ("AT", "SAT", "NAT" if final_k == N else f"k={final_k}")
        return " · ".join(
            f"{name} {count}" for name, count in zip(names, steps, strict=True) if count
        )
    ks = ",".join(str(k) for k in curriculum.ks if k <= group_size(final_k))
    sat_details = f" (window {curriculum.window}, {_pacing_label(curriculum)})"
    return _join_phases(
        [
            ("k=1", steps[0], ""),
            (f"k={ks or final_k}", steps[1], sat_details if with_pacing else ""),
            (f"k={final_k}", steps[2], ""),
        ]
    )


def _join_phases(phases: list[tuple[str, int, str]]) -> str:
    """Join the (tasks, steps, details) of each phase that has steps. The first names the unit."""
    labels: list[str] = []
    for tasks, steps, details in phases:
        if steps:
            length = f"{steps:,}" if labels else _count_steps(steps)
            labels.append(f"{tasks} for {length}{details}")
    return " → ".join(labels)


def _tasks_label(task_mix: TaskMix) -> str:
    """Return a label such as `k=4`, or for a mixture `10% k=1 + 90% k=N`."""
    label = f"k={task_mix.ks[0]}"
    if len(task_mix.ks) > 1:
        label = " + ".join(f"{100 * share:.3g}% k={k}" for k, share in task_mix.shares.items())
    return f"{label} on {task_mix.targets} targets" if task_mix.targets else label


def _pacing_label(curriculum: Curriculum) -> str:
    """Return the pacing function and its constants, such as `exponential pacing, base 2`."""
    pacing = curriculum.pacing
    if isinstance(pacing, tuple):
        return "pacing " + ":".join(f"{share:g}" for share in pacing)
    label = f"{pacing} pacing"
    effective_values = curriculum.resolved()
    if "base" in effective_values:
        label += f", base {curriculum.base:.3g}"
    if effective_values.get("rate") not in (None, len(curriculum.sat_stages())):
        label += f", rate {curriculum.rate:.3g}"
    return label


def trial_name(trial: Trial, with_pacing: bool = True) -> str:
    """Return a trial's long name: its schedule, its objective and its other sampled values."""
    curriculum = trial.recipe.curriculum
    parts = [schedule_name(curriculum, with_pacing=with_pacing)]
    objective = curriculum.chosen_objective().name
    if objective != DEFAULT_OBJECTIVE.name:
        parts.append(f"{objective} objective")
    if curriculum.start_from_teacher:
        parts.append("starts from the teacher")
    parts += _param_labels(trial)
    if trial.scale != 1:
        parts.append(f"short run ({100 * trial.scale:.3g}%)")
    name = " · ".join(parts)
    recipe_name = trial.baseline or trial.compared
    return f"{recipe_name}: {name}" if recipe_name else name


def name_legend(trials: list[Trial]) -> dict[str, str]:
    """Return the definition of each term that occurs in these trials' long names."""
    curricula = [trial.recipe.curriculum for trial in trials]
    with_sat_phase = [
        curriculum
        for curriculum in curricula
        if curriculum.final_k != 1 and curriculum.sat_stages()
    ]
    legend = {
        "k": "the number of tokens decoded at once: 1 is autoregressive, N the whole sentence"
    }
    if with_sat_phase:
        legend["window"] = "how many neighbouring values of k share each batch while k rises"
        legend["pacing"] = "how the steps are divided among those values of k"
    if any("," in _pacing_label(curriculum) for curriculum in with_sat_phase):
        legend["pacing"] += "; base and rate are its constants"
    if {curriculum.chosen_objective().name for curriculum in curricula} - {DEFAULT_OBJECTIVE.name}:
        legend["objective"] = "the training loss at k=N; cross-entropy where none is named"
    if any(curriculum.start_from_teacher for curriculum in curricula):
        legend["starts from"] = "the initial weights; random where none are named"
    if any(trial.scale != 1 for trial in trials):
        legend["short run"] = "trained for that share of the steps, to rule out poor settings early"
    if any("the paper" in short_name(trial) for trial in trials):
        legend["the paper"] = "TCL-NAT (Liu et al. 2020). Named rows are fixed baselines"
    return legend


def _param_labels(trial: Trial) -> list[str]:
    """Return a label for each sampled value, but for the schedule, the objective and the start."""
    return [
        _param_label(key, value)
        for key, value in expanded(trial.params).items()
        if key.removeprefix("curriculum.").partition(".")[0] not in CURRICULUM_KEYS
        and not (trial.compared and key == "training.seed")  # the comparison chose it
    ]


def _param_label(key: str, value: object) -> str:
    """Return a label such as `dropout 0.1` for a dotted key and its value."""
    section, _, name = key.partition(".")
    if section in ("pretrain", "teacher"):  # their keys could be mistaken for the student's
        name = section if name == "method" else key
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"


def model_name(recipe: Recipe) -> str:
    """Return a model's decoding and size, such as `k=1, beam 4, 2+1 layers of width 128`."""
    beam = f", beam {recipe.beam}" if recipe.beam > 1 else ""
    return f"k={recipe.decoding.k}{beam}, {model_size(recipe.model)}"


def model_size(model: ModelConfig) -> str:
    """Return a model's depths and width, such as `2+1 layers of width 128`."""
    encoder_layers, decoder_layers = model.depths
    return f"{encoder_layers}+{decoder_layers} layers of width {model.d_model}"


def short_name(trial: Trial) -> str:
    """Return a baseline's name, or else a name such as `trial 3`."""
    return trial.baseline or f"trial {trial.number}"


def failure_message(trial: Trial) -> str:
    repeat_note = "" if trial.confirms is None else f", a rerun of trial {trial.confirms},"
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
        case "pruned" if trial.role is Role.TIMING:
            return "timed"
        case "pruned":
            return f"stopped at step {trial.step:,}"
        case "running" | "queued" if trial.step:
            return f"{trial.state}, step {trial.step:,}"
        case _:
            return trial.state
