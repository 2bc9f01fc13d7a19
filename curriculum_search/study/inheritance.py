"""`run --from`: a new study takes over the trials of an old one that its space could have had."""

from dataclasses import replace

from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.values import as_written, settings


def inherit(study: Study, space: Space, old: Study) -> None:
    """Baselines and fresh seeds are not taken: the new study finds in the store those it needs."""
    has_begun = any(not trial.inherited for trial in study.trials)
    if has_begun or old.dataset.training_identity != study.dataset.training_identity:
        return
    heirs = {(trial.sample.identity, trial.scale): trial for trial in study.trials}
    numbers: dict[int | None, int] = {}
    for trial in old.with_role("search"):
        counts = trial.state == "complete" and trial.scale in study.search.scales
        if not (counts and (sample := _sample_of(space, old, trial))):
            continue
        if not (heir := heirs.get((trial.sample.identity, trial.scale))):
            recipe, first = sample.at_scale(trial.scale).recipe, numbers.get(trial.promotes)
            heir = Trial(len(study.trials), "search", sample.params, recipe, scale=trial.scale)
            study.add(heir := replace(heir, promotes=first, inherited=True))
        numbers[trial.number] = heir.number
        if not heir.finished and _has_same_scores(heir, trial, study):
            vars(heir).update(
                trial.values("valid_score", "valid_bleu", "one_pass_bleu", "scores"),
                step=trial.step,
                curve=old.curve(trial),
            )
            study.conclude(heir, trial.state)


def _sample_of(space: Space, old: Study, trial: Trial) -> Sample | None:
    """The sample that trains and decodes as the trial did, however the two spaces spell it."""
    likeliest = space.sample_like(as_written(old, trial), settings(old, trial))
    samples = filter(None, [likeliest, *(space.distinct_samples if space.size else ())])
    same = (s for s in samples if s.at_scale(trial.scale).identity == trial.sample.identity)
    return next(same, None)


def _has_same_scores(heir: Trial, trial: Trial, study: Study) -> bool:
    """Under another metric or a newer decoder, its stored model is scored again."""
    if study.search.max_latency_ms:
        return False  # it has yet to be timed
    try:
        key = study.workspace(heir).key(study.graph(heir).scores)
    except FileNotFoundError:  # its teacher is gone
        return False
    return key == trial.scores and study.store.has_intact(key)
