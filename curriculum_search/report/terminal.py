"""The terminal report: the leaderboard, the study's conclusion and its tables."""

from rich import box
from rich.console import Console
from rich.table import Table

from curriculum_search.formatting import format_count
from curriculum_search.report import ablation, tables
from curriculum_search.report.findings import Findings
from curriculum_search.study.display import failure_message, short_name, state_label, trial_name
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import PairedLead, have_same_seeds, valid_score

MAX_ROWS = 30
MAX_FAILURES = 5
BEST_MARKER = "*"


def print_findings(findings: Findings, console: Console) -> None:
    """Print the top trials and all baselines, then the summary, test results and paper tables."""
    columns = tables.score_columns(findings)
    table = _empty_table(["trial", *columns])
    table.add_column("schedule")
    visible_trials = [
        trial
        for rank, trial in enumerate(findings.leaderboard)
        if rank < MAX_ROWS or trial.baseline or trial is findings.best
    ]
    for trial in visible_trials:
        state_note = "" if trial.state == "complete" else f" [{state_label(trial)}]"
        cells = [scores.get(trial, "") for scores in columns.values()]
        style = "dim" if state_note else None
        number = str(trial.number)
        if trial is findings.best:
            style = "bold"
            number = f"{BEST_MARKER} {number}"
        table.add_row(number, *cells, trial_name(trial) + state_note, style=style)
    console.print(table, end="\n")
    console.print()
    for line in _summary_lines(
        findings, num_hidden=len(findings.leaderboard) - len(visible_trials)
    ):
        console.print(line, soft_wrap=True)
    for result in findings.test_results:
        _print_table(tables.test_table(findings, result), console)
        console.print(result.sentence, soft_wrap=True)
    for paper_table in ablation.paper_tables(findings):
        _print_table(paper_table, console)


def _empty_table(headings: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading else "left")
    return table


def _print_table(content: tables.TextTable, console: Console) -> None:
    table = _empty_table(content.headings)
    for cells in content.rows:
        table.add_row(*cells)
    console.print(f"\n{content.title}:", table, sep="\n")
    console.print(f"\n{content.note}", soft_wrap=True)


def _lead_line(paired: PairedLead, rival: Trial) -> str:
    """Describe one trial's lead (difference in mean score) over another, with its interval.

    `rival` is whichever of the two is not the reference trial. It is named if the lead is its own.
    """
    owner = f"{short_name(paired.trial)}'s " if paired.trial is rival else ""
    mean, other_mean = paired.means(valid_score)
    lead = paired.lead
    uncertainty = f"95% interval {lead.interval}" if lead.is_tested else lead.requirement
    return (
        f"  {owner}lead over {short_name(paired.other)}: {lead.score:+.2f} ({uncertainty}), "
        f"from {mean:.2f} against {other_mean:.2f} on {format_count(paired.seeds, 'seed')}"
    )


def _summary_lines(findings: Findings, num_hidden: int) -> list[str]:
    """Return the lines below the leaderboard, which left out `num_hidden` trials."""
    lines = (
        [f"{num_hidden} more trials are in the page, and in --json and --csv."]
        if num_hidden
        else []
    )
    if findings.best:
        lines.append(f"{BEST_MARKER} marks the best, {short_name(findings.best)}.")
    failed = [trial for trial in findings.study.trials if trial.state == "failed"]
    lines += map(failure_message, failed[:MAX_FAILURES])
    if findings.status:
        lines.append(findings.status)
    lines.append(findings.conclusion)
    if findings.verdict:
        lines += (
            _lead_line(lead, findings.verdict.rival_in(lead))
            for lead in findings.verdict.paired_leads
        )
        if not have_same_seeds(findings.verdict.runs):
            lines.append(tables.UNEQUAL_SEEDS_NOTE)
    if findings.verdict and findings.teacher_scores:
        lines.append(tables.SHARED_TEACHER_NOTE)
    lines += [agreement.sentence for agreement in findings.rank_agreements]
    if findings.varying_costs:
        costs = ", ".join(findings.varying_costs)
        lines.append(f"These trials differ in cost ({costs}). The page draws the Pareto front.")
    if findings.teacher_scores and not findings.teachers_differ:
        lines.append(f"The teacher scores {findings.teacher_scores['bleu']:.2f} BLEU.")
    if findings.best_scores:
        lines.append(f"BLEU signature: {findings.best_scores['signature']}")
    lines.append(findings.steps_sentence)
    return lines
