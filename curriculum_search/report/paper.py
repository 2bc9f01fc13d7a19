"""A study's results for a paper: tables in LaTeX, figures as PDF, and translations."""

import re

from curriculum_search.output.files import as_lines
from curriculum_search.report import ablation, tables
from curriculum_search.report.figures import pictures
from curriculum_search.report.findings import Findings
from curriculum_search.report.latex_text import PRELUDE, escaped
from curriculum_search.study.words import trial_name

# After \begin{document}, LaTeX has put an error in the place of \documentclass.
OPENING = r"""% Written by curriculum-search.
% It compiles alone, or by \input in a document that uses booktabs.
\makeatletter
\ifx\documentclass\@twoclasseserror\def\endoftables{}\else
  \documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs}
  \usepackage[margin=2cm]{geometry}\def\endoftables{\end{document}}\begin{document}
\fi
\makeatother
"""
MOST_TRIALS = 20


def latex(findings: Findings) -> str:
    tests = [tables.test_table(findings, result) for result in findings.tests]
    grids = [tables.validation_table(findings), *tests, tables.race_table(findings)]
    grids += [*ablation.grids(findings), tables.length_table(findings)]
    parts = [_table(own, f"l{'r' * (len(own.headings) - 1)}") for own in filter(None, grids)]
    columns = tables.score_columns(findings)
    rows = {
        trial: [trial_name(trial), *(scores.get(trial, "") for scores in columns.values())]
        for trial in findings.complete[:MOST_TRIALS]
    }
    note = f"BLEU signature: {findings.best_scores.get('signature')}"
    if verdict := findings.verdict:
        scope = "These scores are"
        if verdict.seeds_name in columns:
            scope = f"The column {verdict.seeds_name} has the means to report, and the others are"
        note = f"{scope} of each trial's first run alone. {note}"
    leaderboard = tables.Grid.of_trials(
        findings, "The best trials at full length", ["", *columns], rows, note
    )
    parts.append(_table(leaderboard, r"p{0.45\linewidth}" + "r" * len(columns)))
    return "\n".join([OPENING + PRELUDE, *parts, "\\endoftables\n"])


def figures(findings: Findings) -> dict[str, bytes]:
    return {f"{name}.pdf": picture for name, picture in pictures(findings, "pdf").items()}


def translations(findings: Findings) -> dict[str, bytes]:
    """Of each contender on each seed: the validation set, and any test set that was scored."""
    study, contenders = findings.study, findings.contenders
    records = {"valid": {trial: [*map(study.scores, own)] for trial, own in contenders.items()}}
    records |= {result.split: result.records for result in findings.tests}
    files = {}
    for split, by_trial in records.items():
        for trial, runs in contenders.items():
            label = re.sub(r"\W+", "-", f"{trial.number} {trial.baseline or 'searched'}")[:60]
            for run, record in zip(runs, by_trial[trial], strict=True):
                name = f"{split}.{label}.seed{run.recipe.training.seed}.txt"
                files[name] = as_lines(record["translations"])
    return files


def _table(table: tables.Grid, layout: str) -> str:
    def row(cells: list[str], style: str = "{}") -> str:
        return " & ".join(style.format(escaped(cell)) for cell in cells) + r" \\"

    rows = (
        row(cells, r"\textbf{{{}}}" if place == table.best else "{}")
        for place, cells in enumerate(table.rows)
    )
    lines = [
        r"\begin{table}[htbp]\centering\small",
        rf"\begin{{tabular}}{{{layout}}}",
        *(r"\toprule", row(table.headings), r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        rf"\caption{{{escaped(f'{table.title}. {table.note}')}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
