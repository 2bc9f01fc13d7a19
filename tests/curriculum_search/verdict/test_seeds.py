"""Verdicts and rankings whose contenders have different seeds, on scores that are set by hand."""

import io

import pytest
from rich.console import Console

from curriculum_search.report import paper, tables
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import render_page
from curriculum_search.report.terminal import print_findings
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.verdict import seeds_for_next_analysis
from tests.support import NO_TEACHER, PLAIN_SEARCH, small_corpus, tiny_file, tiny_space

LOST, DIVERGED = "lost", "diverged"
SPACE = PLAIN_SEARCH | NO_TEACHER | {"curriculum.window": {"min": 1, "max": 3}}


def add_run(study, trial, outcome):
    """Add a trial that has ended with this score or failure, without training it."""
    trial.number = len(study.trials)
    study.trials.append(trial)
    study.store.record(f"{study.key}/outcomes/{trial.number}", lambda: {"curve": []})
    if outcome in (LOST, DIVERGED):
        trial.state, trial.error, trial.lost = "failed", outcome, outcome == LOST
        return
    record = {"bleu": outcome, "chrf": 0, "resampled": [outcome] * 2, "signature": "by hand"}
    record["translations"] = study.dataset.held_out("valid")[0]
    trial.state, trial.scores = "complete", f"scores/{trial.number}"
    trial.valid_score = trial.valid_bleu = outcome
    study.store.record(trial.scores, lambda: record)
    trial.test_keys = {"test": trial.scores}


def add_repeats(study, trial, outcomes):
    for seed, outcome in enumerate(outcomes, start=trial.recipe.training.seed + 1):
        repeat = Trial(0, "confirmation", trial.params, trial.recipe.with_seed(seed))
        repeat.confirms, repeat.compared = trial.number, trial.compared
        add_run(study, repeat, outcome)


@pytest.fixture
def final(run_study, tmp_path):
    def findings(*outcomes, baseline=None, changes=None):
        """A search whose contenders have these outcomes on fresh seeds. The first may be named."""
        space = tiny_space(tmp_path, SPACE | {"search.confirm_seeds": "auto"} | (changes or {}))
        study = run_study(space, jobs=0)
        for index in range(len(outcomes)):
            sample = space.sample({"curriculum.window": index + 1})
            name = None if index else baseline
            role = "baseline" if name else "search"
            add_run(study, Trial(0, role, sample.params, sample.recipe, baseline=name), 1)
        for trial, own in zip(list(study.trials), outcomes, strict=True):
            add_repeats(study, trial, own)
        return Findings(study)

    return findings


@pytest.fixture
def compare(run_study, tmp_path):
    def findings(**outcomes):
        files = [str(tiny_file(tmp_path, NO_TEACHER, f"{name}.yaml")) for name in outcomes]
        comparison = StudySpec.load_comparison(files, len(outcomes["a"]), None, [])
        study = run_study(comparison, jobs=0)
        for name, space in comparison.compared.items():
            first = Trial(0, "baseline", {}, space.typical.recipe, baseline=name, compared=name)
            add_run(study, first, outcomes[name][0])
        for trial in list(study.trials):
            add_repeats(study, trial, outcomes[trial.compared][1:])
        return Findings(study)

    return findings


def terminal(findings):
    print_findings(findings, Console(file=(text := io.StringIO()), width=200))
    return " ".join(text.getvalue().split())


@pytest.mark.parametrize(
    ("better", "worse", "lead", "seed_values"),
    [
        ([8, LOST], [4, 4], 4, [2]),
        ([LOST, 8, 6], [30, 4, 3], 3.5, [3, 4]),  # the worse one has the higher mean
        ([8, LOST, 6, 9], [LOST, 1, 5, 7], 1.5, [4, 5]),
    ],
)
def test_a_lost_run_leaves_the_verdict_on_the_shared_seeds(final, better, worse, lead, seed_values):
    findings = final(worse, better)
    (found,) = findings.as_json()["verdict"]["leads"]
    assert findings.best is findings.study.trials[1] and not findings.verdict.left_out
    assert found["score"] == found["mean"] - found["other_mean"] == found["bleu"] == lead
    assert (found["seed_values"], found["seeds"]) == (seed_values, len(seed_values))
    assert (found["seeds_needed"], found["low"], found["clear"]) == (3, None, False)
    assert "lost to a machine failure" in findings.conclusion
    assert "a test needs at least 3 seeds" in findings.conclusion
    assert findings.as_json()["test"][0]["leads"][0]["score"] == lead


@pytest.mark.parametrize("outcomes", [([4, 4], [LOST, LOST]), ([4, LOST], [LOST, 8])])
def test_with_no_shared_seed_the_verdict_waits(final, outcomes):
    findings = final(*outcomes)
    assert (
        findings.verdict is None and "2 runs were lost to a machine failure" in findings.conclusion
    )


def test_a_contender_that_diverged_loses_to_the_only_other(final):
    findings = final([8, DIVERGED], [4, 4])
    assert findings.best is findings.study.trials[1]
    assert findings.conclusion.endswith("This leaves out trial 0, because a run failed.")
    assert tables.validation_table(findings).rows == [["trial 1", "2", "4.00 ± 0.00", "", "", ""]]


def test_each_lead_is_shown_with_the_means_and_the_seeds_that_it_used(final):
    findings = final([70, 82, 69, 71], [86, 88, 80, 82], [84, 85], baseline="mine")
    verdict = findings.as_json()["verdict"]
    (over_baseline,), (over_runner_up,) = verdict["leads"], verdict["over_finalists"]
    shown = ("score", "mean", "other_mean", "seeds")
    assert [over_baseline[name] for name in shown] == [11, 84, 73, 4]
    assert [over_runner_up[name] for name in shown] == [2.5, 87, 84.5, 2]
    assert "trial 2 by 2.5 BLEU (on 2 seeds)" in verdict["sentence"]

    validation = tables.validation_table(findings)
    assert [row[:5] for row in validation.rows] == [
        ["trial 1", "4", "84.00 ± 3.65", "", ""],
        ["trial 2", "2", "84.50 ± 0.71", "87.00", "+2.50"],
        ["mine", "4", "73.00 ± 6.06", "84.00", "+11.00"],
    ]
    test = tables.test_table(findings, findings.test_results[0])
    assert [row[:3] + row[4:6] for row in test.rows] == [row[:5] for row in validation.rows]
    assert "mean BLEU" not in tables.score_columns(findings)
    assert "trial 1 vs trial 2 2 87.00 vs 84.50 +2.50" in terminal(findings)
    assert "& 87.00 & +2.50 &" in paper.latex_tables(findings)


def test_the_answer_comes_first_and_only_caveats_and_terms_that_apply_follow(final):
    findings = final([4, 4.1, 4], [8, 8, 8.1])
    headline, schedule, lead = findings.answer
    assert headline == (
        "The best model is trial 1, with 8.0 BLEU on the validation set (the mean of 3 fresh "
        "seeds)."
    )
    assert schedule.startswith("It trains for 10 steps at k = 1, then 12 steps rising through")
    assert lead == "It is clearly ahead of trial 0 by 4.0 BLEU: too much to be noise."
    (caveat,) = findings.caveats
    assert caveat.startswith("No autoregressive student with a one-layer decoder was compared")
    text = terminal(findings)
    assert "window how many" in text and "short run" not in text and "teacher" not in text


def test_a_comparison_says_whom_its_winner_was_not_tested_against(compare):
    findings = compare(a=[5, 5.1, 5], b=[1, 1, 1.1], c=[9, 9, 9.1])
    assert findings.answer[-2:] == [
        "c is clearly ahead of a, by 4.0 BLEU: too much to be noise.",
        "b is clearly behind a, by 4.0 BLEU: too much to be noise.",
    ]
    (caveat,) = findings.caveats
    assert caveat.endswith("To test c against the others, list it first.")


def test_a_runner_up_that_leads_on_its_seeds_catches_up(final):
    study = final([10, 10, 20], [12, 12, 10], [11, 11], baseline="mine").study
    assert seeds_for_next_analysis(study)[study.trials[2]] == 3


def test_a_tiny_validation_set_gives_a_winner_and_no_test(final, tmp_path):
    small_corpus(tmp_path / "tiny", valid=5)
    findings = final([1, 1, 1], [9, 9, 9.1], changes={"data.valid": "tiny/valid"})
    assert findings.conclusion.endswith("could be noise: a test needs at least 30 sentences.")
    assert "9.03 vs 1.00 +8.03 untested" in terminal(findings)


def search_with_one_baseline(run_study, tmp_path, rates):
    """The findings of a search whose baseline is its best sample. The highest rate scores best."""
    changes = {
        "training.learning_rate": {"choice": rates},
        "search.baselines": {"built_in": False, "mine": {"training": {"learning_rate": rates[0]}}},
        "search.confirm_seeds": 3,
    }
    space = tiny_space(tmp_path, PLAIN_SEARCH | NO_TEACHER | changes)
    study = run_study(space, jobs=0)
    while proposals := study.driver.policy.propose(1, has_idle_worker=True):
        for proposal in proposals:
            trial = proposal.as_trial(0)
            add_run(study, trial, 1000 * trial.recipe.training.learning_rate)
    return Findings(study)


def test_an_only_baseline_that_equals_the_winner_meets_the_runner_up(run_study, tmp_path):
    findings = search_with_one_baseline(run_study, tmp_path, [0.03, 0.02, 0.01])
    runner_up, lead = findings.verdict.over_runner_up
    assert findings.best.baseline == "mine"
    assert (runner_up.recipe.training.learning_rate, lead.score) == (0.02, 10)
    assert "clearly ahead" in findings.conclusion


def test_a_final_with_one_contender_says_why_it_has_no_verdict(run_study, tmp_path):
    findings = search_with_one_baseline(run_study, tmp_path, [0.03])
    assert findings.verdict is None
    assert "mine had nothing different to be compared with" in findings.conclusion


def test_two_seeds_give_a_comparison_no_interval(compare):
    findings = compare(a=[10, 12], b=[30, 14])
    assert findings.answer[0].startswith("The best model is b, with 22.0 BLEU")
    assert findings.answer[-1] == (
        "b is 11.0 BLEU ahead of a, which could be noise: a test needs at least 3 seeds."
    )
    assert "b vs a 2 22.00 vs 11.00 +11.00 untested" in terminal(findings)
    assert findings.as_json()["test"][0]["leads"][0]["p"] is None


@pytest.mark.parametrize(("a", "b"), [([LOST, 5], [1, 7]), ([20, 5], [LOST, 7])])
def test_a_comparison_with_a_lost_run_ranks_on_the_shared_seeds(compare, a, b):
    findings = compare(a=a, b=b)
    (lead,) = findings.as_json()["leads"]
    assert findings.best.baseline == "b"
    assert (lead["score"], lead["mean"], lead["other_mean"], lead["seeds"]) == (2, 7, 5, 1)
    assert "1 run was lost to a machine failure" in render_page(findings)
    assert not any(run.lost for run in findings.testable_runs)
