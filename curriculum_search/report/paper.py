"""A study's results for a paper: tables in LaTeX, figures as PDF, and translations."""

import re
import unicodedata
from itertools import filterfalse, groupby

from pylatexenc.latexencode import unicode_to_latex

from curriculum_search.output import encode_lines
from curriculum_search.report import ablation, tables
from curriculum_search.report.figures import render_figures
from curriculum_search.report.findings import Findings
from curriculum_search.study.display import code_points, trial_name

# After \begin{document}, LaTeX has put an error in the place of \documentclass.
STANDALONE_PREAMBLE = r"""% Written by curriculum-search.
% It compiles alone, or by \input in a document that uses booktabs.
\makeatletter
\ifx\documentclass\@twoclasseserror\def\endoftables{}\else
  \documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs}
  \usepackage[margin=2cm]{geometry}\def\endoftables{\end{document}}\begin{document}
\fi
\makeatother
"""
PRELUDE = r"""% A document that has fonts for other scripts can define this as #1 first.
\providecommand{\otherscript}[2]{#2}
"""
MAX_LEADERBOARD_ROWS = 20
MAX_UNWRAPPED_NAME_LENGTH = 32

STANDARD_CHARACTERS = re.compile("[ -~¡-·¹-ÿĐđıŁłŊŋŒœΑ-ΡΣ-Ωα-ωϑϕϵ–—‘’“”„€←→↔−∞≈≠≤≥]+")
"""The characters that pylatexenc encodes for us. Many of its other commands need a package."""
CHARACTER_OVERRIDES = {
    # After a row's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    # pylatexenc leaves `|` as it is, which is a dash in OT1. BLEU signatures break after it.
    "|": r"$|$\allowbreak{}",
    '"': r"{\textquotedbl}",
    # Its text symbols for these are bitmaps unless cm-super is installed.
    **{"·": r"$\cdot$", "×": r"$\times$", "→": r"$\rightarrow$", "←": r"$\leftarrow$"},
}
T1_COMMANDS = re.compile(r"\\(k|dh|th|dj|ng|guillemot\w+|quotedblbase|textquotedbl)\b", re.I)
"""Commands that only the T1 font encoding has, which the document may not be using."""
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0326",
        "`'^~=u.\"rHvdckc",
        strict=True,
    )
)
"""The accent command of each combining mark. pylatexenc lacks Romanian and Vietnamese letters."""
CYRILLIC_TO_LATIN = dict(
    zip(
        "абвгдеёжзийклмнопрстуфхцчшщъыьэюяєіїґ",
        "a b v g d e e zh z i y k l m n o p r s t u f kh ts ch sh shch '' y ' e yu ya "  # noqa: SIM905
        "ye i yi g".split(),
        strict=True,
    )
)


def latex_tables(findings: Findings) -> str:
    """Return all of the report's tables as LaTeX that compiles alone or as part of a paper."""
    text_tables = [
        tables.validation_table(findings),
        *(tables.test_table(findings, result) for result in findings.test_results),
        *ablation.paper_tables(findings),
        tables.length_table(findings),
    ]
    parts = [_latex_table(table, _first_column_spec(table)) for table in text_tables if table]
    parts.append(_latex_table(_leaderboard_table(findings), r"p{0.45\linewidth}"))
    return "\n".join([STANDALONE_PREAMBLE + PRELUDE, *parts, "\\endoftables\n"])


def _first_column_spec(table: tables.TextTable) -> str:
    """Return a column that wraps if long names would push the scores off the page."""
    has_long_name = any(len(row[0]) > MAX_UNWRAPPED_NAME_LENGTH for row in table.rows)
    return r"p{0.3\linewidth}" if has_long_name else "l"


def _leaderboard_table(findings: Findings) -> tables.TextTable:
    columns = tables.score_columns(findings)
    rows = {
        trial: [trial_name(trial), *(scores.get(trial, "") for scores in columns.values())]
        for trial in findings.full_length_trials[:MAX_LEADERBOARD_ROWS]
    }
    note = f"BLEU signature: {findings.best_scores.get('signature')}"
    if findings.verdict:
        mean_column = tables.mean_heading(findings)
        scope = "These scores are"
        if mean_column in columns:
            scope = f"The column {mean_column} has the means to report, and the others are"
        note = f"{scope} of each trial's first run alone. {note}"
    return tables.TextTable.from_trial_rows(
        findings, "The best trials at full length", ["", *columns], rows, note
    )


def pdf_figures(findings: Findings) -> dict[str, bytes]:
    """Return each of the report's plots as a PDF, by file name."""
    return {f"{name}.pdf": pdf for name, pdf in render_figures(findings, "pdf").items()}


def translation_files(findings: Findings) -> dict[str, bytes]:
    """Return the hypotheses of each compared trial (contender) on each seed, by file name.

    They cover the validation set, and any test set that has been scored.
    """
    contenders = findings.contenders
    records = {
        "valid": {trial: [*map(findings.study.scores, runs)] for trial, runs in contenders.items()}
    }
    records |= {result.split: result.records for result in findings.test_results}
    files = {}
    for split, by_trial in records.items():
        for trial, runs in contenders.items():
            label = re.sub(r"\W+", "-", f"{trial.number} {trial.baseline or 'searched'}")[:60]
            for run, record in zip(runs, by_trial[trial], strict=True):
                name = f"{split}.{label}.seed{run.recipe.training.seed}.txt"
                files[name] = encode_lines(record["translations"])
    return files


def _latex_table(table: tables.TextTable, first_column_spec: str) -> str:
    """Return a booktabs table, right-aligned after its first column, with the best row in bold."""
    column_spec = first_column_spec + "r" * (len(table.headings) - 1)

    def row(cells: list[str], style: str = "{}") -> str:
        return " & ".join(style.format(escape_latex(cell)) for cell in cells) + r" \\"

    rows = (
        row(cells, r"\textbf{{{}}}" if index == table.best_row else "{}")
        for index, cells in enumerate(table.rows)
    )
    lines = [
        r"\begin{table}[htbp]\centering\small",
        rf"\begin{{tabular}}{{{column_spec}}}",
        *(r"\toprule", row(table.headings), r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        rf"\caption{{{escape_latex(f'{table.title}. {table.note}')}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    """Return LaTeX that pdflatex sets as this text, with no package and in any font encoding."""
    text = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    parts = [
        "".join(map(_encode_character, run)) if is_encodable else _other_script("".join(run))
        for is_encodable, run in groupby(text, key=lambda char: bool(_encode_character(char)))
    ]
    return re.sub(r"(?<![^ ])-(?=\d)", "$-$", "".join(parts))  # a negative number's minus sign


def _encode_character(char: str) -> str:
    """Return the LaTeX for one character, or "" if the standard fonts have nothing like it."""
    latex, *marks = list(unicodedata.normalize("NFD", char))
    if marks and latex.isascii() and all(mark in ACCENTS for mark in marks):
        for mark in marks:
            latex = rf"\{ACCENTS[mark]}{{{latex}}}"
    else:
        # The fallback suits a full-width digit, or a letter whose marks the fonts lack.
        fallback = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", char)))
        plain = char if STANDARD_CHARACTERS.fullmatch(char) else fallback
        if not STANDARD_CHARACTERS.fullmatch(plain):
            return ""
        latex = "".join(CHARACTER_OVERRIDES.get(part) or unicode_to_latex(part) for part in plain)
    return rf"{{\fontencoding{{T1}}\selectfont{latex}}}" if T1_COMMANDS.search(latex) else latex


def _other_script(text: str) -> str:
    """Return a substitute for text: Cyrillic transliterated, and other scripts by code point."""
    if all(char in CYRILLIC_TO_LATIN for char in text.lower()):
        substitute = "".join(
            CYRILLIC_TO_LATIN[char.lower()].capitalize()
            if char.isupper()
            else CYRILLIC_TO_LATIN[char.lower()]
            for char in text
        )
    else:
        substitute = code_points(text)
    original = "".join(filter(str.isprintable, text))
    return rf"\otherscript{{{original}}}{{{substitute}}}"
