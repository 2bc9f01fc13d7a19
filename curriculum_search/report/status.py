"""How far a study that has not ended has come."""

from curriculum_search.formatting import counted
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import listed


def status(study: Study) -> str | None:
    is_running = study.is_running()
    if all(trial.finished for trial in study.trials) and (study.trials or not is_running):
        return None
    ended = f"{counted(sum(trial.finished for trial in study.trials), 'run')} ended so far."
    if not is_running:
        return f"The study is stopped, and the command that began it resumes it. {ended}"
    doing = [f"{name} ({done:.0%})" for name, done in study.under_way.items()]
    doing += [_progress(trial) for trial in study.trials if trial.state == "running"]
    now = f": {listed(doing, 'and')}" if doing else ""
    return f"The study is running{now}. {ended} {_still_to_come(study)}"


def _progress(trial: Trial) -> str:
    what = f"trial {trial.number}"
    if trial.confirms is not None:
        what = f"trial {trial.confirms} on seed {trial.recipe.training.seed}"
    return f"{what} ({trial.step / trial.steps:.0%})"


def _still_to_come(study: Study) -> str:
    if study.description.compared:
        return f"It has {len(study.description.compared) * study.search.first_seeds} in all."
    if repeats := study.with_role("confirmation"):
        return f"The final has {sum(not trial.finished for trial in repeats)} more at this look."
    sampled = sum(trial.is_sampled and not trial.inherited for trial in study.trials)
    then = ", and the final comes after them" if study.search.confirm_seeds else ""
    return f"It has begun {sampled} of {max(study.search.trials, sampled)} samples{then}."
