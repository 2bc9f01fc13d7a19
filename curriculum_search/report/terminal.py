"""The terminal report: the leaderboard and its legend, the verdict, and any test results."""

from rich import box
from rich.console import Console
from rich.table import Table

from curriculum_search.report import ablation, tables
from curriculum_search.report.findings import Findings
from curriculum_search.study.display import (
    failure_message,
    name_legend,
    short_name,
    state_label,
    trial_name,
)
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import FinalResult, valid_score

MAX_ROWS = 30
MAX_FAILURES = 5
BEST_MARKER = "*"


def print_findings(findings: Findings, console: Console) -> None:
    """Print a study's results. The verdict follows the long leaderboard, so it stays on screen."""
    if findings.leaderboard:
        _print_leaderboard(findings, console)
    _print_paragraph(_study_notes(findings), console)
    front_table = tables.front_table(findings)
    if findings.front and front_table:
        _print_table(front_table, console)
        _print_paragraph(findings.front.sentences, console)
    console.print("\nVerdict" if findings.verdict else "\nResult", style="bold")
    for sentence in findings.answer:
        console.print(sentence, soft_wrap=True)
    if findings.verdict and findings.verdict.paired_leads:
        console.print("", _leads_table(findings.verdict), sep="\n")
    _print_paragraph([f"Note: {caveat}" for caveat in findings.caveats], console)
    for result in findings.test_results:
        _print_table(tables.test_table(findings, result), console)
        console.print(result.sentence, soft_wrap=True)
    for paper_table in ablation.paper_tables(findings):
        _print_table(paper_table, console)


def _print_leaderboard(findings: Findings, console: Console) -> None:
    """Print the top trials and all baselines, and a legend of the terms that occur in them."""
    columns = tables.score_columns(findings)
    table = _empty_table(["trial", *columns])
    table.add_column("schedule and settings")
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
    console.print(table)
    num_hidden = len(findings.leaderboard) - len(visible_trials)
    if num_hidden:
        console.print(f"The full report, --json and --csv have {num_hidden} more.")
    legend = _legend(findings, visible_trials, list(columns))
    width = max(map(len, legend))
    _print_paragraph([f"{term:{width}}  {meaning}" for term, meaning in legend.items()], console)


def _legend(findings: Findings, trials: list[Trial], headings: list[str]) -> dict[str, str]:
    """Return the definitions of the leaderboard's marker, headings and other terms."""
    legend = {}
    if findings.best:
        basis = ", by its mean over several seeds" if findings.verdict else ""
        legend[BEST_MARKER] = f"the best model{basis}"
    columns = {
        f"valid {findings.metric}": "the score of one run on the validation set",
        f"mean {findings.metric}": "the mean score over several seeds, which the verdict rests on",
        "one-pass BLEU": "with a single decoder pass: no rescoring, refinement or merged repeats",
        "teacher BLEU": "that of the trial's teacher, an autoregressive model",
        "95th percentile": "of the time for one sentence, in ms",
        "sentences a second": "in full batches",
        "repeated tokens": "the share of output tokens that equal the one before",
    }
    legend |= {heading: columns[heading] for heading in headings if heading in columns}
    return legend | name_legend(trials)


def _print_paragraph(lines: list[str], console: Console) -> None:
    if lines:
        console.print("", *lines, sep="\n", soft_wrap=True)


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


def _leads_table(verdict: FinalResult) -> Table:
    """Return each difference of mean scores, on the seeds that both sides have."""
    table = _empty_table(["", "seeds", f"mean {verdict.metric}", "difference", "95% interval"])
    for paired in verdict.paired_leads:
        mean, other_mean = paired.means(valid_score)
        table.add_row(
            f"{short_name(paired.trial)} vs {short_name(paired.other)}",
            str(paired.seeds),
            f"{mean:.2f} vs {other_mean:.2f}",
            f"{paired.lead.score:+.2f}",
            paired.lead.interval if paired.lead.is_tested else "untested",
        )
    return table


def _study_notes(findings: Findings) -> list[str]:
    """Return lines on the study's failures, status, teacher, BLEU signature and steps."""
    failed = [trial for trial in findings.study.trials if trial.state == "failed"]
    lines = [failure_message(trial) for trial in failed[:MAX_FAILURES]]
    if findings.status:
        lines.append(findings.status)
    if findings.teacher_scores and not findings.teachers_differ:
        bleu = findings.teacher_scores["bleu"]
        lines.append(f"The teacher, an autoregressive model, scores {bleu:.2f} BLEU.")
    if findings.best_scores:
        lines.append(f"sacreBLEU signature: {findings.best_scores['signature']}")
    return [*lines, findings.steps_sentence]
