"""How trials are put into words."""

from curriculum_search.study.trial import Trial
from trainers.config.curriculum import Curriculum
from trainers.config.registry import CURRICULUM_KEYS
from trainers.curriculum.schedule import N, group_size
from trainers.metrics import Metric
from trainers.objectives import DEFAULT_OBJECTIVE

SHORT_PACINGS = {"logarithmic": "log", "exponential": "exp"}


def metric_name(metric: type[Metric]) -> str:
    return metric.label or metric.name


def schedule_name(curriculum: Curriculum, is_brief: bool = False) -> str:
    """Such as `AT 300 · SAT 900 (k 2,4,8,16 w2 linear) · NAT 1200`."""
    if curriculum.stages is not None:
        return curriculum.schedule().label
    if (final := curriculum.final_k) == 1:
        return f"AT {curriculum.schedule().steps}"
    at, sat, nat = curriculum.phases()
    pacing = curriculum.pacing
    if isinstance(pacing, tuple):
        pace = ":".join(f"{share:g}" for share in pacing)
    else:
        used = curriculum.resolved()
        pace = SHORT_PACINGS.get(pacing, pacing) + (
            f" {curriculum.base:.3g}" if "base" in used else ""
        )
        if used.get("rate") not in (None, len(curriculum.sat_stages())):
            pace += f" rate {curriculum.rate:.3g}"
    ks = ",".join(str(k) for k in curriculum.ks if k <= group_size(final))
    ladder = "" if is_brief else f" (k {ks or final} w{curriculum.window} {pace})"
    last = "NAT" if final == N else f"k={final}"
    phases = [(at, f"AT {at}"), (sat, f"SAT {sat}{ladder}"), (nat, f"{last} {nat}")]
    return " · ".join(words for steps, words in phases if steps)


def trial_name(trial: Trial) -> str:
    """Its schedule, and whatever else was chosen for it."""
    others = [
        _chosen(key, value)
        for key, value in trial.params.items()
        if key.removeprefix("curriculum.").partition(".")[0] not in CURRICULUM_KEYS
    ]
    curriculum = trial.recipe.curriculum
    parts = [schedule_name(curriculum), *others]
    if (objective := curriculum.chosen_objective().name) != DEFAULT_OBJECTIVE.name:
        parts.insert(1, objective)
    if curriculum.start_from_teacher:
        parts.insert(0, "from the teacher")
    if trial.scale != 1:
        parts.append(f"scale {trial.scale:g}")
    name = " · ".join(parts)
    given = trial.baseline or trial.compared
    return f"{given}: {name}" if given else name


def _chosen(key: str, value: object) -> str:
    section, _, name = key.partition(".")
    if section in ("pretrain", "teacher"):  # whose steps and rates could be taken for the student's
        name = section if name == "method" else key
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"


def short_name(trial: Trial) -> str:
    return trial.baseline or f"trial {trial.number}"


def failure_message(trial: Trial) -> str:
    again = "" if trial.confirms is None else f", a repeat of trial {trial.confirms},"
    retry = " Running the study again retries it." if trial.lost else ""
    return f"Trial {trial.number}{again} failed: {trial.error}{retry}"


def trials_by_number(trials: list[Trial]) -> str:
    """Name trials by number, as in `trial 3` or `trials 3, 4 and 7`."""
    numbers = join_names([str(trial.number) for trial in trials], "and")
    return f"trial {numbers}" if len(trials) == 1 else f"trials {numbers}"


def join_names(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]


def code_points(text: str) -> str:
    """Such as `(U+57FA U+7EBF)`, for where there is no font to show the text."""
    return f"({' '.join(f'U+{ord(sign):04X}' for sign in text)})"


def state_label(trial: Trial) -> str:
    match trial.state:
        case "pruned" if trial.is_too_slow:
            return "too slow"
        case "pruned":
            return f"stopped at step {trial.step:,}"
        case "running" | "queued" if trial.step:
            return f"{trial.state}, step {trial.step:,}"
        case _:
            return trial.state
