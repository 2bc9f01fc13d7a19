"""Users' names stay text in a spreadsheet, in LaTeX and in plots."""

import csv
import io

import pytest

from curriculum_search import open_study
from curriculum_search.report import paper
from curriculum_search.report.figures import drawable_text
from curriculum_search.report.findings import Findings
from curriculum_search.report.paper import escape_latex
from curriculum_search.report.tables import as_csv
from curriculum_search.space.spec import StudySpec
from tests.support import NO_TEACHER, tiny_file


def cells(rows):
    return list(csv.DictReader(io.StringIO(as_csv(rows).decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "-1", "@a", "\ta", "\ra", " =1"])
def test_text_is_no_formula_and_numbers_stay_numbers(name):
    row = {"name": name, "plain": "a=1", "score": -0.5, "steps": -1}
    assert cells([row]) == [{"name": f"'{name}", "plain": "a=1", "score": "-0.5", "steps": "-1"}]


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("λ=0.5 基线", r"\ensuremath{\lambda}=0.5 \otherscript{基线}{(U+57FA U+7EBF)}"),
        ("Жук", r"\otherscript{Жук}{Zhuk}"),
        ("e\u0301 č ß", r"\'{e} \v{c} {\ss}"),
        ("ｋ＝４％\t≤ -1\x7f", r"k=4\% \ensuremath{\leq} $-$1\otherscript{}{(U+007F)}"),
    ],
)
def test_latex_has_only_what_pdflatex_can_set(name, latex):
    assert escape_latex(name) == latex


def test_what_no_font_has_is_drawn_as_its_code_point():
    assert drawable_text("λ Жук\t\U0010fffd") == "λ Жук (U+10FFFD)"


@pytest.mark.filterwarnings("error:Glyph")
def test_a_studys_names_are_plain_in_python_and_are_drawn_without_boxes(run_study, tmp_path):
    names = ["=1+1", "λ=0.5 基线", "_mine"]
    files = [tiny_file(tmp_path, NO_TEACHER, f"{name}.yaml") for name in names]
    study = run_study(StudySpec.load_comparison([*map(str, files)], 2, None, []))
    assert set(open_study(study.out)["baseline"].dropna()) == set(names)
    findings = Findings(study)
    assert "'=1+1" in [row["baseline"] for row in cells(findings.trial_rows())]
    assert b"LastResort" not in paper.pdf_figures(findings)["curves.pdf"]
