"""What a first-time reader sees on the report's page."""

import re
import shutil
from itertools import combinations
from statistics import fmean, stdev

import pytest
from markupsafe import Markup
from matplotlib import rc_context

from curriculum_search.report import figures, tables
from curriculum_search.report.findings import Findings
from curriculum_search.report.importance import Observations
from curriculum_search.report.page import mark_differences, render_page, write_page
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.display import schedule_in_words, short_name
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.statistics import Lead
from tests.support import ANY_TEACHER, CHROMIUM_KEEPS_QUIET, NO_TEACHER, PLAIN_SEARCH, tiny_file

QUICK = PLAIN_SEARCH | NO_TEACHER | {"search.sampler": "grid"}
CUSTOM_SCHEDULES = {
    "curriculum": {
        "stages": [{"steps": 10, "ks": [1]}, {"steps": 30, "ks": [1, "N"], "weights": [0.1, 0.9]}]
    },
    "curriculum.stages.0.steps": {"choice": [10, 20]},
}


def defined_terms(page):
    entries = re.findall(r'<dt id="term-[^"]*">(.*?)</dt><dd>(.*?)</dd>', page)
    return {Markup(name).unescape(): Markup(definition).unescape() for name, definition in entries}


def overlapping_tick_labels(figure):
    figure.draw_without_rendering()
    labels = []
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=True)
            labels += [tick.label1 for place, tick in ticks if low <= place <= high]
    visible = [label for label in labels if label.get_visible() and label.get_text()]
    assert visible
    return [
        (first.get_text(), second.get_text())
        for first, second in combinations(visible, 2)
        if first.get_window_extent().overlaps(second.get_window_extent())
    ]


def test_the_glossary_has_this_studys_terms_and_numbers(search):
    changes = {
        "search.baselines": True,
        "curriculum": {"total_steps": 24, "start_from_teacher": True, "objective": "ctc"},
        "curriculum.window": {"choice": [1]},
    }
    findings = Findings(search(PLAIN_SEARCH | ANY_TEACHER | changes))
    page = render_page(findings)
    terms = defined_terms(page)
    assert {"k", "teacher", "ctc", "Direct Transfer", "repeated tokens"} <= terms.keys()
    assert not {"refinement", "short run", "95% interval", "curriculum.rate"} & terms.keys()
    assert "for 9 steps rising through" in terms["the paper's schedule"]
    assert "then 15 steps at k = N" in terms["the paper's schedule"]
    assert f"{findings.teacher_scores['bleu']:.2f} BLEU" in terms["teacher"]
    assert "orrelation" not in page
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r' id="(.*?)"', page))
    with rc_context(figures.STYLE):
        assert not any(map(overlapping_tick_labels, figures.plot_all(findings).values()))


def test_a_comparisons_curves_are_means_over_seeds_in_its_metric(run_study, tmp_path):
    changes = NO_TEACHER | {"search.metric": "chrf"}
    files = [
        str(tiny_file(tmp_path, changes | {"curriculum.window": window}, f"w{window}.yaml"))
        for window in (1, 2)
    ]
    findings = Findings(run_study(StudySpec.load_comparison(files, 2, None, [])))
    (axes,) = figures.plot_all(findings)["curves"].axes
    runs = findings.contenders[findings.best]
    last_scores = [findings.study.curve(run)[-1]["one_pass_chrf"] for run in runs]
    assert axes.get_ylabel() == "valid chrF" and len(set(last_scores)) == 2
    assert axes.lines[0].get_label() == f"{short_name(findings.best)} (best, 2 seeds)"
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(fmean(last_scores))
    band_edges = [y for x, y in axes.collections[0].get_paths()[0].vertices if x == 40]
    assert max(band_edges) - min(band_edges) == pytest.approx(2 * stdev(last_scores))
    assert "mean chrF" in tables.score_columns(findings)
    assert not {"teacher", "fresh seeds", "baseline"} & defined_terms(render_page(findings)).keys()

    _, second = findings.contenders
    for lead, finding in [
        (Lead(2, 1, 3, 1.4), "clearly ahead of w1"),
        (Lead(-2, -3, -1, 1.4), "clearly behind w1"),
    ]:
        findings.verdict.leads[second] = lead
        assert [row[-1] for row in tables.validation_table(findings).rows] == ["", finding]


def test_curves_that_a_bleu_study_trained_are_shown_as_bleu(search):
    search(QUICK)
    page = render_page(Findings(search(QUICK | {"search.metric": "chrf"}, out="chrf")))
    assert "<h2>BLEU during training" in page and "did not record chrF" in page


def test_many_long_values_have_tick_labels_that_do_not_overlap():
    trials = [
        Trial(
            number,
            "search",
            {
                "curriculum.ks": [2, 4, 8, 16, 32 + number],
                "curriculum.objective": f"a_long_name_from_a_plugin_{number % 5}",
                "training.learning_rate": 1e-5 * 1.4**number,
            },
            None,
        )
        for number in range(20)
    ]
    scores = {trial: 37 + trial.number / 1000 for trial in trials}
    with rc_context(figures.STYLE):
        figure = figures._plot_hyperparameters(Observations("BLEU", scores, [*trials[0].params]))
        assert not overlapping_tick_labels(figure)


@pytest.mark.parametrize(
    ("first", "second", "marked"),
    [
        ("a big dog runs", "a dog dog runs fast", ["a [big] dog runs", "a [dog] dog runs [fast]"]),
        ("one two three", "four five", ["[one two three]", "[four five]"]),
        ("我喜欢狗。", "我喜欢猫。", ["我喜欢[狗]。", "我喜欢[猫]。"]),
        ("same", "", ["[same]", ""]),
    ],
)
def test_the_words_that_differ_are_marked(first, second, marked):
    assert marked == [
        "".join(f"[{text}]" if is_marked else text for text, is_marked in pieces)
        for pieces in mark_differences(first, second)
    ]


@pytest.mark.paper
@pytest.mark.parametrize(
    "schedules",
    [{"curriculum.window": {"choice": [1, 2]}}, CUSTOM_SCHEDULES],
    ids=["phases", "custom"],
)
def test_a_browsers_first_screen_has_a_winner_that_is_not_top_by_score(search, schedules):
    from playwright.sync_api import sync_playwright

    # After so few steps, BLEU may be tied, and chrF is not.
    study = search(QUICK | schedules | {"search.confirm_seeds": 2, "search.metric": "chrf"})
    winner = Findings(study).best
    (rival,) = (trial for trial in study.with_role("search") if trial is not winner)
    rival.valid_score = winner.valid_score + 1
    findings = Findings(study)
    assert findings.best is winner and findings.leaderboard[0] is rival
    schedule = winner.recipe.schedule

    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_KEEPS_QUIET)
        page = browser.new_page()
        page.goto(write_page(findings).as_uri())
        for width, height in [(1280, 720), (375, 667)]:
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            headline = page.locator(".verdict")
            assert f"is {short_name(winner)}," in headline.inner_text()
            diagram = page.locator(".diagram")
            words = page.locator(".answer p", has_text=schedule_in_words(winner.recipe.curriculum))
            for element in (headline, diagram, words):
                box = element.bounding_box()
                assert box["height"] > 0 and box["y"] + box["height"] <= height
            shares = [
                stage.bounding_box()["width"] / diagram.bounding_box()["width"]
                for stage in diagram.locator(".stage").all()
            ]
            expected_shares = [stage.steps / schedule.steps for stage in schedule.stages]
            assert shares == pytest.approx(expected_shares, abs=0.02)
        assert f"{short_name(rival)} scored" in page.locator("#not-top").inner_text()
        assert page.locator("pre").inner_text().count("curriculum-search ") == 4
