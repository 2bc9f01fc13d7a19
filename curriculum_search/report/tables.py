"""The report's tables as plain text, for the terminal, the page and LaTeX to lay out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TypeVar

from curriculum_search.report.findings import Findings
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import called, listed
from curriculum_search.verdict.leads import Gap, Runs
from curriculum_search.verdict.statistics import Lead
from curriculum_search.verdict.test_sets import SetResult

ONE_TEACHER = "All the seeds of a trial share one teacher, so the intervals leave out its noise."

T = TypeVar("T")


@dataclass(frozen=True)
class Grid:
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
    ) -> "Grid":
        best = next((place for place, trial in enumerate(rows) if trial is findings.best), None)
        return cls(title, headings, [*rows.values()], note, best)


def score_columns(findings: Findings) -> dict[str, dict[Trial, str]]:
    """The leaderboard's scores, leaving out the kinds that no trial has."""
    seeds = findings.verdict.seeds_name if findings.verdict else ""
    kinds: dict[str, Callable[[Trial], float | None]] = {
        # Under BLEU, these two headings are one. So are the two for the test set.
        f"valid {findings.metric}": lambda trial: trial.valid_score,
        "valid BLEU": lambda trial: trial.valid_bleu,
        "one pass": lambda trial: trial.one_pass_bleu,
        seeds: findings.confirmed_score,
        "teacher": lambda t: findings.study.teacher_bleu(t) if findings.teachers_differ else None,
    }
    if not findings.tests:  # whose tables have the mean over seeds, and a system has one test score
        kinds |= {f"test {findings.metric}": findings.test_score, "test BLEU": findings.test_bleu}
    columns = {
        heading: {t: f"{score:.2f}" for t in findings.leaderboard if (score := kind(t)) is not None}
        for heading, kind in kinds.items()
    }
    measured = {trial: findings.decoding(trial) for trial in findings.complete}
    columns["repeats"] = {trial: f"{own['repeated']:.1%}" for trial, own in measured.items() if own}
    return {heading: scores for heading, scores in columns.items() if scores}


def validation_table(findings: Findings) -> Grid | None:
    if not (verdict := findings.verdict):
        return None
    heading, leads = _by_row(findings, verdict.gaps, verdict.gaps)
    rows = {trial: [called(trial), *[""] * 4] for trial in _in_order(findings, leads)}
    for trial, runs in verdict.runs.items():
        rows[trial][1] = _spread([run.valid_score or 0 for run in runs])
    for trial, (_, _, lead) in leads.items():
        rows[trial][2:] = f"{lead.score:+.2f}", lead.interval, _finding(lead)
    note = (
        f"{_over_seeds(verdict.runs, verdict.seeds_name)} The intervals cover {verdict.noise}."
    ) + (f" {ONE_TEACHER}" if findings.teacher_scores else "")
    headings = ["", findings.metric, heading, "95% interval", "finding"]
    return Grid.of_trials(findings, "On the validation set", headings, rows, note)


def test_table(findings: Findings, result: SetResult) -> Grid:
    heading, leads = _by_row(findings, result.gaps, zip(result.gaps, result.p_values, strict=True))
    others = {
        m: label for m, label in (("bleu", "BLEU"), ("chrf", "chrF")) if label != findings.metric
    }
    # With one seed, p is sacreBLEU's. That is another test, which can contradict the interval.
    of_lead = [heading, "95% interval", *(["p"] if result.seeds > 1 else [])]
    rows = {}
    for trial in _in_order(findings, leads):
        means = [f"{result.mean(trial, measure):.2f}" for measure in others]
        rows[trial] = [called(trial), _spread(result.scores(trial)), *means, *[""] * len(of_lead)]
    for trial, ((_, _, lead), p) in leads.items():
        cells = [f"{lead.score:+.2f}", lead.interval, "<0.001" if p < 0.001 else f"{p:.3f}"]
        rows[trial][-len(of_lead) :] = cells[: len(of_lead)]
    covered = (
        f"{_over_seeds(result.runs, 'seeds')} The intervals and p are of one "
        "two-sided test, which covers seed noise and the choice"
        if result.seeds > 1
        else "One seed each, so the intervals cover only the choice"
    )
    corrected = (
        f" They are corrected for {len(leads)} leads (Bonferroni)." if len(leads) > 1 else ""
    )
    note = f"{covered} of sentences.{corrected} BLEU signature: {result.signature}"
    title = "On the test set" + (f" {result.name}" if result.name != "test" else "")
    headings = ["", findings.metric, *others.values(), *of_lead]
    return Grid.of_trials(findings, title, headings, rows, note)


def race_table(findings: Findings) -> Grid | None:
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
    title = "Quality against speed, as in the paper's Table 4"
    return Grid(title, headings, rows, " ".join(filter(None, [note, race.sentence])), race.winner)


def length_table(findings: Findings) -> Grid | None:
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
    ratios = listed(
        [f"{own.length_ratio:.3f} for {n}" for n, own in findings.errors.items()], "and"
    )
    note = f"On the validation set. Over all of it, the length ratio to the references is {ratios}."
    return Grid("The best trial's quality by length", headings[: len(rows[0])], rows, note)


def _by_row(
    findings: Findings, gaps: Sequence[Gap], values: Iterable[T]
) -> tuple[str, dict[Trial, T]]:
    """The heading for these gaps, and each one's value by the contender whose row it is in."""
    if findings.study.description.compared:
        heading, rows = f"lead over {called(findings.study.trials[0])}", [g.trial for g in gaps]
    else:
        heading, rows = "the winner's lead", [gap.other for gap in gaps]
    return heading, dict(zip(rows, values, strict=True))


def _in_order(findings: Findings, with_leads: Iterable[Trial]) -> list[Trial]:
    """A search's winner comes first. Compared recipes stay as they were given."""
    first = [findings.best] if findings.best and not findings.study.description.compared else []
    return list(dict.fromkeys([*first, *findings.contenders, *with_leads]))


def _over_seeds(runs: Runs, seeds_name: str) -> str:
    most = max(map(len, runs.values()))
    fewer = [f"{called(trial)} has {len(own)}" for trial, own in runs.items() if len(own) < most]
    but = f", but {listed(fewer, 'and')}. A lead is on the seeds that both have" if fewer else ""
    return f"Mean ± standard deviation of {most} {seeds_name}{but}."


def _spread(scores: Sequence[float]) -> str:
    return f"{fmean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def _finding(lead: Lead) -> str:
    if lead.excludes_zero:
        return "clearly ahead" if lead.clear else "clearly behind"
    return (
        f"no clear difference; could have seen {lead.detectable:.1f}"
        if lead.detectable
        else "the same"
    )
