"""The leaderboard and the verdict, in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from curriculum_search.formatting import format_count
from curriculum_search.report import ablation, tables
from curriculum_search.report.findings import Findings
from curriculum_search.study.display import failure_message, short_name, state_label, trial_name
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import PairedLead, have_same_seeds, valid_score

MOST_ROWS = 30
BEST = "*"


def print_findings(findings: Findings, console: Console) -> None:
    columns = tables.score_columns(findings)
    table = _table(["trial", *columns])
    table.add_column("schedule")
    shown = [
        trial
        for place, trial in enumerate(findings.leaderboard)
        if place < MOST_ROWS or trial.baseline or trial is findings.best
    ]
    for trial in shown:
        note = "" if trial.state == "complete" else f" [{state_label(trial)}]"
        cells = [scores.get(trial, "") for scores in columns.values()]
        style = "bold" if trial is findings.best else "dim" if note else None
        number = (f"{BEST} " if trial is findings.best else "") + str(trial.number)
        table.add_row(number, *cells, trial_name(trial) + note, style=style)
    console.print(table, end="\n")
    console.print()
    for line in _notes(findings, hidden=len(findings.leaderboard) - len(shown)):
        console.print(line, soft_wrap=True)
    for result in findings.test_results:
        _print_table(tables.test_table(findings, result), console)
        console.print(result.sentence, soft_wrap=True)
    for grid in ablation.paper_tables(findings):
        _print_table(grid, console)


def _table(headings: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading else "left")
    return table


def _print_table(content: tables.TextTable, console: Console) -> None:
    table = _table(content.headings)
    for cells in content.rows:
        table.add_row(*cells)
    console.print(f"\n{content.title}:", table, sep="\n")
    console.print(f"\n{content.note}", soft_wrap=True)


def _lead_line(gap: PairedLead, rival: Trial) -> str:
    whose = f"{short_name(gap.trial)}'s " if gap.trial is rival else ""
    mean, other_mean = gap.means(valid_score)
    lead = gap.lead
    certainty = f"95% interval {lead.interval}" if lead.is_tested else lead.requirement
    return (
        f"  {whose}lead over {short_name(gap.other)}: {lead.score:+.2f} ({certainty}), "
        f"from {mean:.2f} against {other_mean:.2f} on {format_count(gap.seeds, 'seed')}"
    )


def _notes(findings: Findings, hidden: int) -> list[str]:
    lines = [f"{hidden} more trials are in the page, and in --json and --csv."] if hidden else []
    if findings.best:
        lines.append(f"{BEST} marks the best, {short_name(findings.best)}.")
    lines += [*map(failure_message, (t for t in findings.study.trials if t.state == "failed"))][:5]
    lines += filter(None, [findings.status, findings.conclusion])
    if findings.verdict:
        lines += (
            _lead_line(gap, findings.verdict.rival_in(gap)) for gap in findings.verdict.paired_leads
        )
        if not have_same_seeds(findings.verdict.runs):
            lines.append(tables.UNEQUAL_SEEDS)
    if findings.verdict and findings.teacher_scores:
        lines.append(tables.ONE_TEACHER)
    lines += [agreement.sentence for agreement in findings.agreements]
    if findings.varying_costs:
        costs = ", ".join(findings.varying_costs)
        lines.append(f"These trials differ in cost ({costs}). The page draws the Pareto front.")
    if findings.teacher_scores and not findings.teachers_differ:
        lines.append(f"The teacher scores {findings.teacher_scores['bleu']:.2f} BLEU.")
    if findings.best_scores:
        lines.append(f"BLEU signature: {findings.best_scores['signature']}")
    lines.append(findings.steps_sentence)
    return lines
