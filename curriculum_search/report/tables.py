"""The report's tables as plain text, for the terminal, HTML and LaTeX to lay out, and CSV.

Contenders are the trials that the study reran on several seeds. A lead is the difference between
two contenders' mean scores, on the seeds that both have.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from curriculum_search.report.findings import Findings
from curriculum_search.study.display import join_names, model_name, short_name
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import (
    PairedLead,
    RunsByContender,
    format_difference,
    have_same_seeds,
    valid_score,
)
from curriculum_search.verdict.test_sets import SplitResult

SHARED_TEACHER_NOTE = (
    "All the seeds of a trial share one teacher, so the intervals leave out its noise."
)

UNEQUAL_SEEDS_NOTE = (
    "The models' seeds differ, so each lead and its two means are on the seeds that both have."
)


@dataclass(frozen=True)
class TextTable:
    """A table whose first column names its rows."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str
    best_row: int | None = None
    """The index of the winner's row."""

    @classmethod
    def from_trial_rows(
        cls,
        findings: Findings,
        title: str,
        headings: list[str],
        rows: dict[Trial, list[str]],
        note: str,
    ) -> "TextTable":
        """Return a table with a row for each trial, in which the best trial's is marked."""
        best_row = next((index for index, trial in enumerate(rows) if trial is findings.best), None)
        return cls(title, headings, [*rows.values()], note, best_row)


def score_columns(findings: Findings) -> dict[str, dict[Trial, str]]:
    """Return the leaderboard's formatted scores by heading and trial, without empty columns."""
    getters: dict[str, Callable[[Trial], float | None]] = {
        # If the metric is BLEU, these two headings are one. So are the two for the test set.
        f"valid {findings.metric}": lambda trial: trial.valid_score,
        "valid BLEU": lambda trial: trial.valid_bleu,
        "one-pass BLEU": lambda trial: trial.one_pass_bleu,
    }
    # Means over different seeds are not comparable, so then only the table of leads gives means.
    if findings.verdict and have_same_seeds(findings.contenders):
        getters[mean_heading(findings)] = findings.confirmed_score
    if findings.teachers_differ:
        getters["teacher BLEU"] = findings.study.teacher_bleu
    # The test tables give means over seeds, and a report shows one test score for each system.
    if not findings.test_results:
        getters[f"test {findings.metric}"] = findings.test_score
        getters["test BLEU"] = findings.test_bleu
    columns = {}
    for heading, get_score in getters.items():
        scores = {trial: get_score(trial) for trial in findings.leaderboard}
        columns[heading] = {
            trial: f"{score:.2f}" for trial, score in scores.items() if score is not None
        }
    if columns["one-pass BLEU"] == columns["valid BLEU"]:
        del columns["one-pass BLEU"]
    decoding_stats = {
        trial: findings.decoding_stats(trial) for trial in findings.full_length_trials
    }
    columns["repeated tokens"] = {
        trial: f"{stats['repeated']:.1%}" for trial, stats in decoding_stats.items() if stats
    }
    for trial in findings.leaderboard:
        for heading, cell in _speed_cells(trial).items():
            columns.setdefault(heading, {})[trial] = cell
    return {heading: cells for heading, cells in columns.items() if cells}


def _speed_cells(trial: Trial, with_errors: bool = False) -> dict[str, str]:
    """Return a trial's measured speeds as text, by heading, with 95% intervals if asked."""
    cells = {}
    for heading, value, error, spec in (
        ("ms a sentence", trial.latency_ms, trial.latency_error, ".2f"),
        ("95th percentile", trial.latency_p95_ms, None, ".2f"),
        ("sentences a second", trial.sentences_per_second, trial.throughput_error, ",.0f"),
    ):
        if value:
            interval = f" ± {error * value:{spec}}" if error and with_errors else ""
            cells[heading] = f"{value:{spec}}{interval}"
    return cells


def front_table(findings: Findings) -> TextTable | None:
    """Return the front's models, fastest first, if the study searched one."""
    front = findings.front
    if not front:
        return None
    rows = {
        trial: [
            f"{short_name(trial)}: {model_name(trial.recipe)}",
            f"{score:.2f}",
            *_speed_cells(trial, with_errors=True).values(),
        ]
        for trial, score in front.scores.items()
    }
    basis = f"means of {front.num_seeds} fresh seeds" if front.num_seeds else "of one seed each"
    precision = "int8" if findings.study.search.int8 else "fp32"
    note = (
        f"Scores are {basis}, on the validation set and before any quantisation. Times are from "
        f"text to text on one CPU thread, in {precision}: with CTranslate2 at k = 1, and otherwise "
        "with ONNX Runtime. ± gives a 95% interval."
    )
    headings = ["", findings.metric, *_speed_cells(next(iter(front.scores)))]
    return TextTable.from_trial_rows(findings, "The front, fastest first", headings, rows, note)


def mean_heading(findings: Findings) -> str:
    """Return the heading of the leaderboard's column of mean scores over seeds."""
    return f"mean {findings.metric}"


def validation_table(findings: Findings) -> TextTable | None:
    """Return the contenders' scores and leads on the validation set, if there is a verdict."""
    verdict = findings.verdict
    if not verdict:
        return None
    headings, rows = _leads_table(findings, verdict.paired_leads, valid_score, {})
    headings.append("finding")
    leads = _leads_by_row(findings, verdict.paired_leads)
    for trial, cells in rows.items():
        cells.append(_describe_standing(findings, leads[trial]) if trial in leads else "")
    note = (
        f"{_seeds_note(verdict.runs, verdict.seeds_name)} "
        f"The intervals allow for {verdict.noise_description}."
    )
    if findings.teacher_scores:
        note += f" {SHARED_TEACHER_NOTE}"
    return TextTable.from_trial_rows(findings, "On the validation set", headings, rows, note)


def test_table(findings: Findings, result: SplitResult) -> TextTable:
    """Return the contenders' scores, leads and p-values on one test set."""
    other_scores: dict[str, Callable[[Trial], float]] = {
        "BLEU": lambda run: result.record(run)["bleu"],
        "chrF": lambda run: result.record(run)["chrf"],
    }
    other_scores.pop(findings.metric, None)
    headings, rows = _leads_table(findings, result.paired_leads, result.score, other_scores)
    headings.append("p")
    p_values = dict(zip(_leads_by_row(findings, result.paired_leads), result.p_values, strict=True))
    for trial, cells in rows.items():
        cells.append(_format_p_value(p_values.get(trial)))
    if result.seeds > 1:
        notes = [
            _seeds_note(result.runs, "seeds"),
            "The intervals and p are of one two-sided test, which covers seed noise and the choice "
            "of sentences.",
        ]
    else:
        notes = ["One seed each, so the intervals and p cover only the choice of sentences."]
    if len(result.paired_leads) > 1:
        notes.append(f"They are corrected for {len(result.paired_leads)} leads (Bonferroni).")
    requirements = dict.fromkeys(
        paired.lead.requirement for paired in result.paired_leads if not paired.lead.is_tested
    )
    notes += [f"Where a lead is untested, {requirement}." for requirement in requirements]
    notes.append(f"BLEU signature: {result.signature}")
    title = "On the test set" + (f" {result.name}" if result.name != "test" else "")
    return TextTable.from_trial_rows(findings, title, headings, rows, " ".join(notes))


def speed_table(findings: Findings) -> TextTable | None:
    """Return the paper's Table 4, quality against decoding speed, if that has been measured."""
    results = findings.speed_results
    if not results:
        return None
    rows = [
        [
            row.name,
            *(f"{score:.2f}" for score in (row.bleu, row.chrf, row.latency_ms)),
            f"{results.speed_up(row):.1f}×",
            f"{row.sentences_per_second:,.0f}",
            f"{results.batch_speed_up(row):.1f}×",
        ]
        for row in results.rows
    ]
    headings = ["", "BLEU", "chrF", "ms a sentence", "speed-up", "sentences a second", "speed-up"]
    note = (
        f"On {results.split}. A model's scores are means over its seeds. Single sentences and "
        f"full batches were timed in turns, in torch, on {results.device}. Speed-ups are over the "
        "first row."
    )
    if not have_same_seeds(findings.contenders):
        note += " The models' seeds differ, so compare them by the table of leads."
    title = "Quality against speed, as in the paper's Table 4"
    return TextTable(title, headings, rows, note, results.winner)


def length_table(findings: Findings) -> TextTable | None:
    """Return the validation scores of the best trial and of any teacher, by reference length."""
    analyses = findings.error_analyses
    if not analyses:
        return None
    headings = ["reference length", "sentences", "BLEU", "length ratio"]
    if len(analyses) > 1:
        headings += ["teacher's BLEU", "teacher's length ratio"]
    rows = [
        [f"{groups[0].shortest} to {groups[0].longest}", f"{groups[0].sentences:,}"]
        + [cell for group in groups for cell in (f"{group.bleu:.2f}", f"{group.length_ratio:.3f}")]
        for groups in zip(*(analysis.by_length() for analysis in analyses.values()), strict=True)
    ]
    ratios = join_names(
        [f"{analysis.length_ratio:.3f} for {name}" for name, analysis in analyses.items()], "and"
    )
    note = (
        "On the validation set, by the number of tokens in the reference. The length ratio is the "
        f"translations' length over the references'. For the whole set it is {ratios}."
    )
    return TextTable("The best model's quality by sentence length", headings, rows, note)


def _leads_table(
    findings: Findings,
    paired_leads: Sequence[PairedLead],
    score: Callable[[Trial], float],
    other_scores: dict[str, Callable[[Trial], float]],
) -> tuple[list[str], dict[Trial, list[str]]]:
    """Return headings and a row per contender: its mean scores and its lead, on shared seeds.

    Every lead involves one reference: a search's winner, or a comparison's first recipe.
    """
    runs = findings.contenders
    reference, reference_name = findings.result_type.reference(findings.study, findings.best)
    shows_reference = not have_same_seeds(runs)
    headings = ["", "seeds", findings.metric, *other_scores]
    if shows_reference:
        headings.append(f"{reference_name}'s {findings.metric}")
    headings += [findings.result_type.lead_heading.format(reference_name), "95% interval"]

    def score_cells(seed_runs: list[Trial]) -> list[str]:
        other_means = (
            f"{fmean(map(get_score, seed_runs)):.2f}" for get_score in other_scores.values()
        )
        return [str(len(seed_runs)), _mean_and_std([*map(score, seed_runs)]), *other_means]

    leads_by_row = _leads_by_row(findings, paired_leads)
    rows = {}
    for trial in sorted(runs, key=lambda trial: trial is not reference):
        paired_lead = leads_by_row.get(trial)
        if paired_lead is None:
            cells = [short_name(trial), *score_cells(runs[trial])]
            rows[trial] = cells + [""] * (len(headings) - len(cells))
            continue
        paired_runs = {
            paired_lead.trial: paired_lead.runs,
            paired_lead.other: paired_lead.other_runs,
        }
        rows[trial] = [short_name(trial), *score_cells(paired_runs.pop(trial))]
        (reference_runs,) = paired_runs.values()
        if shows_reference:
            rows[trial].append(f"{fmean(map(score, reference_runs)):.2f}")
        interval = paired_lead.lead.interval if paired_lead.lead.is_tested else "untested"
        rows[trial] += [f"{paired_lead.lead.score:+.2f}", interval]
    return headings, rows


def _leads_by_row(findings: Findings, leads: Sequence[PairedLead]) -> dict[Trial, PairedLead]:
    """Key each lead by the contender whose row shows it, which is never the reference trial."""
    return {findings.result_type.rival_in(lead): lead for lead in leads}


def _seeds_note(runs: RunsByContender, seeds_name: str) -> str:
    note = f"Scores are the mean ± standard deviation over each model's {seeds_name}."
    return note if have_same_seeds(runs) else f"{note} {UNEQUAL_SEEDS_NOTE}"


def _mean_and_std(scores: Sequence[float]) -> str:
    return f"{fmean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _describe_standing(findings: Findings, paired: PairedLead) -> str:
    """Say how the contender in a lead's row stands against the reference, or what a test needs."""
    lead = paired.lead
    if not lead.is_tested:
        return lead.requirement
    _, reference_name = findings.result_type.reference(findings.study, findings.best)
    if lead.excludes_zero:
        leader = paired.trial if lead.is_clear_gain else paired.other
        side = "ahead of" if leader is findings.result_type.rival_in(paired) else "behind"
        return f"clearly {side} {reference_name}"
    if not lead.detectable:
        return f"the same as {reference_name}"
    return f"could be noise (detectable: {format_difference(lead.detectable)})"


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
