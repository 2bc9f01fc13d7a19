"""What MLflow is told of a trial, besides its settings and its curve."""

from collections import defaultdict
from statistics import fmean

from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.pipeline.scores import searched_score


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
