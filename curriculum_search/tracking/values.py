"""What MLflow is told of a trial, besides its settings and its curve."""

from collections import defaultdict
from statistics import fmean

from curriculum_search.report.findings import Findings
from curriculum_search.space.sample import recipe_settings
from curriculum_search.study.study import Study, settings
from curriculum_search.study.trial import Trial
from trainers.pipeline.scores import searched_score

WITHOUT_SAT = {"ks": "none", "window": 0, "pacing": "none", "base": 0, "rate": 0}
"""MLflow leaves a run out of parallel coordinates if it lacks one of their parameters."""


def parameters(study: Study, trial: Trial) -> dict[str, object]:
    """Its steps are its own, also in a short run. A number has one spelling in all runs."""
    curriculum, values = trial.recipe.curriculum, settings(study, trial)
    values |= recipe_settings(trial.recipe)
    if curriculum.stages is None:
        at, sat, nat = curriculum.phases()
        shares = {"at_share": round(at / trial.steps, 3), "sat_share": round(sat / trial.steps, 3)}
        values |= {f"curriculum.{key}": v for key, v in (shares | {"nat_steps": nat}).items()}
        values = {f"curriculum.{key}": v for key, v in WITHOUT_SAT.items()} | values
    if len(study.search.scales) > 1:
        values["scale"] = trial.scale
    return {k: f"{v:.12g}" if isinstance(v, float) else v for k, v in values.items()}


def own_seconds(study: Study, trial: Trial) -> float:
    """Its time on a worker, less that of a teacher for all to share."""
    return (trial.seconds - trial.setup_seconds) / (study.search.gpus_per_trial or 1)


def final_metrics(study: Study, trial: Trial) -> dict[str, float | None]:
    metrics = trial.values("valid_score", "valid_bleu")
    metrics["valid_chrf"] = study.scores(trial)["chrf"] if trial.scores else None
    metrics["teacher_bleu"] = study.teacher_bleu(trial)
    return metrics


def verdict_metrics(findings: Findings) -> dict[Trial, dict[str, float]]:
    """A contender's means over its seeds, and each run's own test scores."""
    metrics: dict[Trial, dict[str, float]] = defaultdict(dict)
    for trial in findings.verdict.runs if findings.verdict else ():
        metrics[trial]["confirmed_score"] = findings.confirmed_score(trial) or 0
        metrics[trial]["confirmed_bleu"] = findings.confirmed_bleu(trial) or 0
    for split in findings.test_splits:
        for run in findings.testable:
            if record := findings.study.test_scores(run, split):
                own = {
                    "score": searched_score(record),
                    "bleu": record["bleu"],
                    "chrf": record["chrf"],
                }
                metrics[run] |= {f"{split}_{name}": value for name, value in own.items()}
    for result in findings.tests if findings.verdict else ():
        for trial in result.runs:
            metrics[trial][f"confirmed_{result.split}_score"] = fmean(result.scores(trial))
            metrics[trial][f"confirmed_{result.split}_bleu"] = result.mean(trial, "bleu")
    return metrics
