"""A study's results for a paper: tables in LaTeX, figures as PDF, and translations."""

import re
import unicodedata
from itertools import groupby

from curriculum_search.output import as_lines
from curriculum_search.report import ablation, tables
from curriculum_search.report.figures import pictures
from curriculum_search.report.findings import Findings
from curriculum_search.study.words import code_points, trial_name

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


PRELUDE = r"""% A document that has fonts for other scripts can define this as #1 first.
\providecommand{\otherscript}[2]{#2}
"""
GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρςστυφχψωϵϑϕΓΔΘΛΞΠΣΥΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "  # noqa: SIM905
        "varsigma sigma tau upsilon varphi chi psi omega epsilon vartheta phi "
        "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split(),
        strict=True,
    )
)
MATHS = GREEK | {
    **{"±": "pm", "·": "cdot", "×": "times", "÷": "div", "≈": "approx", "≠": "neq", "∞": "infty"},
    **{"≤": "leq", "≥": "geq", "→": "rightarrow", "←": "leftarrow", "↔": "leftrightarrow"},
}
# Only T1 has these, and the document may be in another encoding.
IN_T1 = dict(zip("ðÐþÞđĐŋŊ", ["dh", "DH", "th", "TH", "dj", "DJ", "ng", "NG"], strict=True))
IN_T1 |= {'"': "textquotedbl", "«": "guillemotleft", "»": "guillemotright", "„": "quotedblbase"}
SIGNS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$\\allowbreak{}", "−": "$-$"}
    | {"[": "{[}", "*": "{*}"}  # after a row's end, these would be its options
    | {sign: f"$\\{name}$" for sign, name in MATHS.items()}
    | {sign: rf"{{\fontencoding{{T1}}\selectfont\{name}}}" for sign, name in IN_T1.items()}
    | {sign: sign for sign in "ßæÆœŒøØłŁı¡¿–—‘’“”€£°§"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
)
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0326",
        "`'^~=u.\"rHvdckc",
        strict=True,
    )
)
CYRILLIC = dict(
    zip(
        "абвгдеёжзийклмнопрстуфхцчшщъыьэюяєіїґ",
        "a b v g d e e zh z i y k l m n o p r s t u f kh ts ch sh shch '' y ' e yu ya "  # noqa: SIM905
        "ye i yi g".split(),
        strict=True,
    )
)


def escaped(text: str) -> str:
    text = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    parts = []
    for can_be_set, group in groupby(text, key=lambda sign: _set(sign) is not None):
        run = "".join(group)
        parts.append("".join(_set(sign) or "" for sign in run) if can_be_set else _stand_in(run))
    return re.sub(r"(?<![^ ])-(?=\d)", "$-$", "".join(parts))


def _set(sign: str) -> str | None:
    """The LaTeX for one character, or None if the standard fonts have nothing like it."""
    if sign in SIGNS:
        return SIGNS[sign]
    if sign.isascii():
        return sign if sign.isprintable() else None
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if marks and letter.isascii() and all(mark in ACCENTS for mark in marks):
        return _accented(letter, marks)
    # Such as a full-width digit, or a letter without the marks that the fonts lack.
    plain = [c for c in unicodedata.normalize("NFKD", sign) if not unicodedata.combining(c)]
    if plain and all(c in SIGNS or c.isascii() for c in plain):
        return "".join(SIGNS.get(c, c) for c in plain)
    return None


def _accented(letter: str, marks: list[str]) -> str:
    for mark in marks:
        letter = f"\\{ACCENTS[mark]}{{{letter}}}"
    return rf"{{\fontencoding{{T1}}\selectfont{letter}}}" if r"\k{" in letter else letter


def _stand_in(run: str) -> str:
    """Cyrillic is transliterated, and any other script is given by code point."""
    if all(sign in CYRILLIC for sign in run.lower()):
        latin = ((CYRILLIC[sign.lower()], sign.isupper()) for sign in run)
        shown = "".join(own.capitalize() if is_upper else own for own, is_upper in latin)
    else:
        shown = code_points(run)
    original = "".join(filter(str.isprintable, run))
    return rf"\otherscript{{{original}}}{{{shown}}}"
