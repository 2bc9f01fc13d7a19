"""A researcher's way from a search to a paper, on real Ray, MLflow, LaTeX and Chromium."""

import json
import shlex
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from curriculum_search.report.paper import PRELUDE, escape_latex
from tests.support import (
    CHROMIUM_KEEPS_QUIET,
    NO_TEACHER,
    PLAIN_SEARCH,
    cli,
    cli_json,
    small_corpus,
    start,
    tiny_file,
)

pytestmark = pytest.mark.paper

SPACE = NO_TEACHER | {
    "curriculum.total_steps": 120,
    "curriculum.window": {"choice": [1, 3]},
    "search": {"confirm_seeds": 2, "early_stopping": False, "baselines": False},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a study, `studies/space`, and a wider one that has taken that over."""
    folder = tmp_path_factory.mktemp("paper")
    tiny_file(folder, SPACE)
    cli("run", "space.yaml", cwd=folder)
    tiny_file(folder, SPACE | {"curriculum.window": {"choice": [1, 2, 3]}})
    refusal = cli("run", "space.yaml", "--out=studies/space", cwd=folder, status=2).stderr
    _, *words = shlex.split(refusal.splitlines()[-1])
    assert "2 of the 2 searched trials" in cli(*words, cwd=folder).stderr
    return folder


def test_a_widened_space_trains_no_old_trial_again_and_the_old_study_opens(folder):
    old, new = (cli_json("report", folder / "studies" / name) for name in ("space", "space-2"))
    searched = [trial for trial in new["trials"] if trial["role"] == "search"]
    assert [(t["valid_bleu"], t["steps_trained"]) for t in searched[:2]] == [
        (t["valid_bleu"], 0) for t in old["trials"][:2]
    ]
    assert searched[2]["params"] == {"curriculum.window": 2} and old["verdict"]


def test_a_comparison_gives_leads_and_tables_that_compile(tmp_path):
    longer = NO_TEACHER | {"data": "demo", "model.d_model": 32, "curriculum.total_steps": 400}
    odd = "50% [C&T_C] $x^2$ #1~é λ=0.5 基线 Жук ąș"
    for name, objective in (("a", "cross_entropy"), ("copy", "cross_entropy"), (odd, "ctc")):
        tiny_file(tmp_path, longer | {"curriculum.objective": objective}, f"{name}.yaml")
    found = cli_json("compare", "a.yaml", "copy.yaml", f"{odd}.yaml", "--out=out", cwd=tmp_path)
    copy, ctc = found["leads"]
    assert (copy["bleu"], copy["clear"], ctc["name"], ctc["clear"]) == (0, False, odd, True)
    assert [len(recipe["scores"]) for recipe in found["recipes"]] == [5] * 3
    assert found["steps_trained"] <= 2 * 5 * 400

    cli("report", "out", "--test", "--latex=tables.tex", "--figures=figures", cwd=tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}"
        r"\includegraphics[width=\linewidth]{figures/curves}\par The end.\end{document}"
    )
    for name in ("tables", "paper"):
        subprocess.run(["pdflatex", "-halt-on-error", name], cwd=tmp_path, check=True, input="")
        text = subprocess.check_output(["pdftotext", tmp_path / f"{name}.pdf", "-"], text=True)
        assert "On the test set" in text and f"{ctc['low']:.2f}".lstrip("-") in text
        assert "λ=0.5" in text and "(U+57FA U+7EBF)" in text and "Zhuk" in text
        assert "50% [C&T" in text and ("The end." in text) == (name == "paper")


def test_every_character_compiles_in_any_font_encoding(tmp_path):
    signs = [chr(code) for code in (*range(0x600), *range(0x1E00, 0x2300), *range(0xFF00, 0xFF60))]
    lines = "\n\n".join(rf"{escape_latex(sign)} \textbf{{{escape_latex(sign)}}}" for sign in signs)
    for preamble in ("", r"\usepackage[T1]{fontenc}"):
        (tmp_path / "signs.tex").write_text(
            rf"\documentclass{{article}}{preamble}\begin{{document}}{PRELUDE}{lines}\end{{document}}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "signs"], cwd=tmp_path, check=True, input="")
        assert b"Missing character" not in (tmp_path / "signs.log").read_bytes()


@contextmanager
def browsing(*arguments, cwd):
    """A page at the address that `ui` prints."""
    from playwright.sync_api import sync_playwright

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = start("ui", *arguments, "--port", port, cwd=cwd)
    try:
        address = next(line for line in process.stderr if line.startswith("Open ")).split()[1]
        with sync_playwright() as playwright:
            path = shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_KEEPS_QUIET)
            page = browser.new_page(viewport={"width": 1600, "height": 1000})
            page.set_default_timeout(90_000)
            page.goto(address)
            yield page
    finally:
        process.terminate()
        process.wait(30)


def test_the_address_leads_to_the_best_runs_report_in_a_moved_study(folder, tmp_path):
    moved = shutil.copytree(folder / "studies" / "space", tmp_path / "moved")
    report = cli_json("report", moved)
    searched = [trial for trial in report["trials"] if trial["role"] == "search"]
    by_score = sorted(searched, key=lambda trial: -trial["valid_score"])
    with browsing(moved, cwd=tmp_path) as page:
        links = [page.get_by_role("link", name=f"#{trial['number']} ") for trial in by_score]
        assert links[0].bounding_box()["y"] < links[1].bounding_box()["y"]
        page.get_by_role("link", name=f"#{report['best']['number']} ").click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        inside = page.frame_locator("iframe")
        assert report["verdict"]["sentence"].startswith(inside.locator(".verdict").inner_text())
        assert "export . " in inside.locator("pre").inner_text()


def test_mlflow_marks_a_winner_that_is_not_top_and_charts_custom_schedules(search, tmp_path):
    schedules = [
        [{"steps": steps, "ks": [1]}, {"steps": 40 - steps, "ks": [1, "N"], "weights": [1, 9]}]
        for steps in (10, 20)
    ]
    space = {"curriculum": {"stages": {"choice": schedules}}, "search.confirm_seeds": 2}
    study = search(PLAIN_SEARCH | space)
    loser, winner, *repeats = study.trials
    # The loser's first seed was lucky.
    scores = {loser: 30, winner: 20} | {run: 20 if run.confirms else 10 for run in repeats}
    for trial, score in scores.items():
        key = f"{study.key}/outcomes/{trial.number}"
        outcome = study.store.read_record(key) | {"valid_score": score}
        study.store.remove(key)
        study.store.record(key, outcome.copy)

    with browsing(study.out, cwd=tmp_path) as page:
        rows = [page.get_by_role("link", name=f"#{trial.number} ") for trial in (loser, winner)]
        loser_y, winner_y = (row.bounding_box()["y"] for row in rows)
        best_y = page.get_by_role("gridcell", name="true", exact=True).bounding_box()["y"]
        assert loser_y < winner_y and abs(best_y - winner_y) < abs(best_y - loser_y)
        assert rows[1].inner_text().startswith("#1 best: ") and "best" not in rows[0].inner_text()

        page.get_by_role("button", name="Override saved view").click()
        page.get_by_text("Your saved view was overridden").wait_for()
        page.reload()
        page.get_by_role("columnheader", name="confirmed_score").first.wait_for()

        page.get_by_role("columnheader").get_by_role("checkbox").first.click()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").first.wait_for()
        page.get_by_text("curriculum.stages.0.steps").first.wait_for()
        assert not page.get_by_text("the teacher", exact=True).count()

        page.go_back()
        rows[1].click()
        page.get_by_role("tab", name="Model metrics").click()
        page.set_viewport_size({"width": 1600, "height": 2400})
        for section in ("k_share", "k_valid_loss"):  # each has a chart for k = 1 and for k = N
            page.get_by_text(f"{section} (2)").first.wait_for()


def test_ui_shows_every_study(folder):
    with browsing(cwd=folder) as page:
        first_trials = page.get_by_role("link", name="#0 ")
        first_trials.first.wait_for()
        assert first_trials.count() == 2


@pytest.mark.parametrize(
    ("space", "scale", "tables"), [("multi30k-ks", 0.04, "14"), ("paper-ablation", 0.00005, "456")]
)
def test_the_papers_tables_come_from_one_command_at_toy_size(tmp_path, space, scale, tables):
    toy = f"--set=data={json.dumps(small_corpus(tmp_path))}", "--set=search.min_teacher_bleu=0"
    cli("run", space, f"--scale={scale}", *toy, "--out=out", cwd=tmp_path)
    cli("report", "out", "--test", "--latex=tables.tex", cwd=tmp_path)
    subprocess.run(["pdflatex", "-halt-on-error", "tables"], cwd=tmp_path, check=True, input="")
    text = subprocess.check_output(["pdftotext", tmp_path / "tables.pdf", "-"], text=True)
    assert all(f"paper's Table {number}" in " ".join(text.split()) for number in tables)
