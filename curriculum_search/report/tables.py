"""The report's tables as plain text, for the terminal, the page and LaTeX to lay out, and CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from curriculum_search.report.findings import Findings
from curriculum_search.study.display import join_names, short_name
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import (
    PairedLead,
    RunsByContender,
    have_same_seeds,
    valid_score,
)
from curriculum_search.verdict.statistics import Lead
from curriculum_search.verdict.test_sets import SplitResult

ONE_TEACHER = "All the seeds of a trial share one teacher, so the intervals leave out its noise."

UNEQUAL_SEEDS = (
    "Their seeds differ, so each lead and its two means are on the seeds that both have."
)


@dataclass(frozen=True)
class TextTable:
    """A table whose first column names its rows."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str
    best: int | None = None
    """The place of the winner's row."""

    @classmethod
    def of_trials(
        cls,
        findings: Findings,
        title: str,
        headings: list[str],
        rows: dict[Trial, list[str]],
        note: str,
    ) -> "TextTable":
        best = next((place for place, trial in enumerate(rows) if trial is findings.best), None)
        return cls(title, headings, [*rows.values()], note, best)


def score_columns(findings: Findings) -> dict[str, dict[Trial, str]]:
    """The leaderboard's scores, leaving out the kinds that no trial has.

    Means over different seeds do not compare, so then only the table of leads gives means.
    """
    seeds = findings.verdict.seeds_name if findings.verdict else ""
    kinds: dict[str, Callable[[Trial], float | None]] = {
        # Under BLEU, these two headings are one. So are the two for the test set.
        f"valid {findings.metric}": lambda trial: trial.valid_score,
        "valid BLEU": lambda trial: trial.valid_bleu,
        "one pass": lambda trial: trial.one_pass_bleu,
        seeds: findings.confirmed_score if have_same_seeds(findings.contenders) else lambda _: None,
        "teacher": lambda t: findings.study.teacher_bleu(t) if findings.teachers_differ else None,
    }
    if (
        not findings.test_results
    ):  # whose tables have the mean over seeds, and a system has one test score
        kinds |= {f"test {findings.metric}": findings.test_score, "test BLEU": findings.test_bleu}
    columns = {
        heading: {t: f"{score:.2f}" for t in findings.leaderboard if (score := kind(t)) is not None}
        for heading, kind in kinds.items()
    }
    measured = {trial: findings.decoding(trial) for trial in findings.complete}
    columns["repeats"] = {trial: f"{own['repeated']:.1%}" for trial, own in measured.items() if own}
    return {heading: scores for heading, scores in columns.items() if scores}


def validation_table(findings: Findings) -> TextTable | None:
    if not (verdict := findings.verdict):
        return None
    headings, rows = _leads_table(findings, verdict.paired_leads, valid_score, {})
    headings.append("finding")
    gaps = _by_row(findings, verdict.paired_leads)
    for trial, cells in rows.items():
        cells.append(_finding(gaps[trial].lead) if trial in gaps else "")
    note = (
        f"{_over_seeds(verdict.runs, verdict.seeds_name)} The intervals cover {verdict.noise_description}."
    ) + (f" {ONE_TEACHER}" if findings.teacher_scores else "")
    return TextTable.of_trials(findings, "On the validation set", headings, rows, note)


def test_table(findings: Findings, result: SplitResult) -> TextTable:
    other_scores: dict[str, Callable[[Trial], float]] = {
        "BLEU": lambda run: result.record(run)["bleu"],
        "chrF": lambda run: result.record(run)["chrf"],
    }
    other_scores.pop(findings.metric, None)
    headings, rows = _leads_table(findings, result.paired_leads, result.score, other_scores)
    headings.append("p")
    p_values = dict(zip(_by_row(findings, result.paired_leads), result.p_values, strict=True))
    for trial, cells in rows.items():
        p = p_values.get(trial)
        cells.append("" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}")
    if result.seeds > 1:
        notes = [
            _over_seeds(result.runs, "seeds"),
            "The intervals and p are of one two-sided test, which covers seed noise and the choice "
            "of sentences.",
        ]
    else:
        notes = ["One seed each, so the intervals and p cover only the choice of sentences."]
    if len(result.paired_leads) > 1:
        notes.append(f"They are corrected for {len(result.paired_leads)} leads (Bonferroni).")
    requirements = dict.fromkeys(
        g.lead.requirement for g in result.paired_leads if not g.lead.is_tested
    )
    notes += [f"Where a lead is untested, {requirement}." for requirement in requirements]
    notes.append(f"BLEU signature: {result.signature}")
    title = "On the test set" + (f" {result.name}" if result.name != "test" else "")
    return TextTable.of_trials(findings, title, headings, rows, " ".join(notes))


def race_table(findings: Findings) -> TextTable | None:
    if not (race := findings.race):
        return None
    rows = [
        [
            row.name,
            *(f"{score:.2f}" for score in (row.bleu, row.chrf, row.latency_ms)),
            f"{race.speed_up(row):.1f}×",
            f"{row.sentences_per_second:,.0f}",
            f"{race.batch_speed_up(row):.1f}×",
        ]
        for row in race.rows
    ]
    headings = ["", "BLEU", "chrF", "ms a sentence", "speed-up", "sentences a second", "speed-up"]
    note = (
        f"On {race.split}. A contender's scores are means over its seeds. Single sentences and "
        f"full batches were timed in turns, in torch, on {race.device}. Speed-ups are over the "
        "first row."
    )
    if not have_same_seeds(findings.contenders):
        note += " The contenders' seeds differ, so compare them by the table of leads."
    title = "Quality against speed, as in the paper's Table 4"
    return TextTable(
        title, headings, rows, " ".join(filter(None, [note, race.sentence])), race.winner
    )


def length_table(findings: Findings) -> TextTable | None:
    if not (findings.errors and findings.best):
        return None
    headings = [
        "reference length",
        "sentences",
        "BLEU",
        "length ratio",
        "teacher's BLEU",
        "its ratio",
    ]
    rows = [
        [f"{groups[0].shortest} to {groups[0].longest}", f"{groups[0].sentences:,}"]
        + [cell for own in groups for cell in (f"{own.bleu:.2f}", f"{own.length_ratio:.3f}")]
        for groups in zip(*(own.by_length() for own in findings.errors.values()), strict=True)
    ]
    ratios = join_names(
        [f"{own.length_ratio:.3f} for {n}" for n, own in findings.errors.items()], "and"
    )
    note = f"On the validation set. Over all of it, the length ratio to the references is {ratios}."
    return TextTable("The best trial's quality by length", headings[: len(rows[0])], rows, note)


def _leads_table(
    findings: Findings,
    gaps: Sequence[PairedLead],
    score: Callable[[Trial], float],
    other_scores: dict[str, Callable[[Trial], float]],
) -> tuple[list[str], dict[Trial, list[str]]]:
    """Headings, and a row for each contender, on the seeds that its lead was taken on.

    Every lead involves one reference: a search's winner, or a comparison's first recipe.
    """
    runs = findings.contenders
    reference, name = findings.answer_type.reference(findings.study, findings.best)
    shows_reference = not have_same_seeds(runs)
    headings = ["", "seeds", findings.metric, *other_scores]
    if shows_reference:
        headings.append(f"{name}'s {findings.metric}")
    headings += [findings.answer_type.lead_heading.format(name), "95% interval"]

    def means(own: list[Trial]) -> list[str]:
        others = (f"{fmean(map(other, own)):.2f}" for other in other_scores.values())
        return [str(len(own)), _spread([*map(score, own)]), *others]

    gaps_by_row = _by_row(findings, gaps)
    rows = {}
    for trial in sorted(runs, key=lambda trial: trial is not reference):
        gap = gaps_by_row.get(trial)
        if gap is None:
            cells = [short_name(trial), *means(runs[trial])]
            rows[trial] = cells + [""] * (len(headings) - len(cells))
            continue
        paired = {gap.trial: gap.runs, gap.other: gap.other_runs}
        rows[trial] = [short_name(trial), *means(paired.pop(trial))]
        (reference_runs,) = paired.values()
        if shows_reference:
            rows[trial].append(f"{fmean(map(score, reference_runs)):.2f}")
        interval = gap.lead.interval if gap.lead.is_tested else "untested"
        rows[trial] += [f"{gap.lead.score:+.2f}", interval]
    return headings, rows


def _by_row(findings: Findings, gaps: Sequence[PairedLead]) -> dict[Trial, PairedLead]:
    """Each gap by the contender in whose row it stands."""
    return {findings.answer_type.rival_in(gap): gap for gap in gaps}


def _over_seeds(runs: RunsByContender, seeds_name: str) -> str:
    note = f"Mean ± standard deviation over the contenders' {seeds_name}."
    return note if have_same_seeds(runs) else f"{note} {UNEQUAL_SEEDS}"


def _spread(scores: Sequence[float]) -> str:
    return f"{fmean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def _finding(lead: Lead) -> str:
    if not lead.is_tested:
        return lead.requirement
    if lead.excludes_zero:
        return "clearly ahead" if lead.is_clear_gain else "clearly behind"
    return (
        f"no clear difference; could have seen {lead.detectable:.1f}"
        if lead.detectable
        else "the same"
    )


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """Return rows as CSV, with a byte order mark so that Excel reads it as UTF-8."""
    buffer = io.StringIO(newline="")
    writer = csv.DictWriter(buffer, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    return buffer.getvalue().encode("utf-8-sig")


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and re.match(r"[\t\r]|\s*[=+@-]", value)
    return f"'{value}" if is_formula else value
