"""What MLflow is told of a trial, besides its settings and its curve."""

from collections import defaultdict
from statistics import fmean

from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.curriculum.schedule import N, Schedule
from trainers.pipeline.scores import searched_score


def k_at(schedule: Schedule, step: int) -> float:
    """The largest k trained just before `step`."""
    k = schedule.ks_at(step - 1)[-1]
    return _drawn_n(schedule) if k == N else k


def note(schedule: Schedule) -> str:
    return (
        "The metric `k` is the most tokens that the model was being trained to write at once. "
        f"**k = {_drawn_n(schedule)} stands for N**, the whole sentence."
    )


def own_seconds(study: Study, trial: Trial) -> float:
    """Its time on a worker, less that of a teacher for all to share."""
    return (trial.seconds - trial.setup_seconds) / (study.search.gpus_per_trial or 1)


def final_metrics(study: Study, trial: Trial) -> dict[str, float]:
    metrics = trial.values("valid_score", "valid_bleu")
    metrics["valid_chrf"] = study.scores(trial)["chrf"] if trial.scores else None
    metrics["teacher_bleu"] = study.teacher_bleu(trial)
    return {key: value for key, value in metrics.items() if value is not None}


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


def _drawn_n(schedule: Schedule) -> int:
    """N has no number, so it is drawn above the rest."""
    return 2 * max([16, *(k for stage in schedule.stages for k in stage.ks if k != N)])
