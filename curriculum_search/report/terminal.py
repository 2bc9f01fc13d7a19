"""The leaderboard and the verdict, in the terminal."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.table import Table

from curriculum_search.report.findings import Findings
from curriculum_search.report.words import called, outcome, trial_name
from curriculum_search.study.trial import Trial

MOST_ROWS = 30
ONE_TEACHER = "All the seeds of a trial share one teacher, so the intervals leave out its noise."


def score_columns(findings: Findings) -> dict[str, dict[Trial, str]]:
    """The leaderboard's scores, leaving out the kinds that no trial has."""
    kinds: dict[str, Callable[[Trial], float | None]] = {
        # Under BLEU, these two headings are one. So are the two for the test set.
        f"valid {findings.metric}": lambda trial: trial.valid_score,
        "valid BLEU": lambda trial: trial.valid_bleu,
        "one pass": lambda trial: trial.one_pass_bleu,
        "fresh seeds": findings.confirmed_score,
        "teacher": lambda t: findings.study.teacher_bleu(t) if findings.teachers_differ else None,
        f"test {findings.metric}": findings.test_score,
        "test BLEU": findings.test_bleu,
    }
    columns = {
        heading: {t: f"{score:.2f}" for t in findings.leaderboard if (score := kind(t)) is not None}
        for heading, kind in kinds.items()
    }
    measured = {trial: findings.decoding(trial) for trial in findings.complete}
    columns["repeats"] = {trial: f"{own['repeated']:.1%}" for trial, own in measured.items() if own}
    return {heading: scores for heading, scores in columns.items() if scores}


def print_findings(findings: Findings, console: Console) -> None:
    columns = score_columns(findings)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("trial", *columns):
        table.add_column(heading, justify="right")
    table.add_column("schedule")
    shown = [
        trial
        for place, trial in enumerate(findings.leaderboard)
        if place < MOST_ROWS or trial.baseline
    ]
    for trial in shown:
        note = "" if trial.state == "complete" else f" [{outcome(trial)}]"
        cells = [scores.get(trial, "") for scores in columns.values()]
        style = "bold" if trial is findings.best else "dim" if note else None
        table.add_row(str(trial.number), *cells, trial_name(trial) + note, style=style)
    console.print(table, end="\n")
    console.print()
    for line in _notes(findings, hidden=len(findings.leaderboard) - len(shown)):
        console.print(line, soft_wrap=True)


def _notes(findings: Findings, hidden: int) -> list[str]:
    lines = [f"{hidden} more trials are in the page, and in --json and --csv."] if hidden else []
    lines += [f"Trial {t.number} failed: {t.error}" for t in findings.study.trials if t.error][:5]
    lines.append(findings.conclusion)
    for other, lead in findings.verdict.all_leads.items() if findings.verdict else ():
        interval = f"95% interval {lead.low:+.2f} to {lead.high:+.2f}"
        lines.append(f"  lead over {called(other)}: {lead.score:+.2f} ({interval})")
    if findings.verdict and findings.teacher_scores:
        lines.append(ONE_TEACHER)
    lines += [agreement.sentence for agreement in findings.agreements]
    if findings.varying_costs:
        costs = ", ".join(findings.varying_costs)
        lines.append(f"These trials differ in cost ({costs}). The page draws the Pareto front.")
    if findings.teacher_scores and not findings.teachers_differ:
        lines.append(f"The teacher scores {findings.teacher_scores['bleu']:.2f} BLEU.")
    if findings.best_scores:
        lines.append(f"BLEU signature: {findings.best_scores['signature']}")
    lines.append(
        f"Trained {findings.steps_trained:,} of the {findings.steps_requested:,} steps requested."
    )
    return lines
