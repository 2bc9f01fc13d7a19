import csv
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from curriculum_search.policy.phase import pareto_front
from curriculum_search.report import ablation, importance
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import write_page
from curriculum_search.report.paper import latex_tables
from curriculum_search.report.tables import as_csv, validation_table
from curriculum_search.study.display import short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.statistics import Lead
from curriculum_search.verdict.verdict import Verdict
from tests.support import NO_TEACHER, PLAIN_SEARCH

QUICK = PLAIN_SEARCH | NO_TEACHER | {"search.sampler": "grid"}
MARKUP = "<script>alert('&')</script>"


class Page(HTMLParser):
    def __init__(self, findings):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(write_page(findings).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_text_stays_text(search):
    findings = Findings(search(QUICK))
    findings.study.description = replace(findings.study.description, name=MARKUP)
    findings.best_scores["translations"][0] = MARKUP
    page = Page(findings)
    assert "script" not in page.tags
    assert page.text.count(MARKUP) == 3  # title, heading, sample
    assert page.addresses and all(address.startswith(("data:", "#")) for address in page.addresses)
    assert "There is no verdict" in page.text
    assert "Pareto" not in page.text


def test_a_study_with_no_result_yet_has_a_page(search):
    assert "No trial has finished." in Page(Findings(search(QUICK, jobs=0))).text


def test_an_unfinished_study_says_whether_it_runs_and_what_it_is_doing(search):
    study = search(PLAIN_SEARCH | {"curriculum.window": {"min": 1, "max": 2}}, jobs=1)
    study.shared_progress["teacher"] = 0.25
    study.save_progress()
    stopped = Page(Findings(Study.open(study.out))).text
    assert "is stopped" in stopped and "teacher (25%)" not in stopped
    with study.store.lease() as held:
        held.claim(study.key)
        running = Page(Findings(Study.open(study.out))).text
    assert "is running: teacher (25%)" in running and "steps in all" not in running


def test_a_trial_that_equals_a_baseline_has_one_row(search):
    changes = {"search.baselines": True, "training.learning_rate": {"choice": [0.01, 0.02]}}
    findings = Findings(search(QUICK | changes | {"curriculum": {"total_steps": 40}}))
    identities = [trial.sample.fingerprint for trial in findings.leaderboard]
    assert len(identities) == len(set(identities)) == len(findings.study.trials) - 1
    assert findings.best in findings.leaderboard


def test_costs_that_vary_get_a_pareto_front(search):
    findings = Findings(search(QUICK | {"curriculum.total_steps": {"choice": [24, 30, 36, 42]}}))
    assert list(findings.varying_costs) == ["steps"]
    assert "Pareto front" in Page(findings).text
    trials = findings.study.trials
    for trial, bleu in zip(trials, (5, 9, 7, 10), strict=True):
        trial.valid_score = trial.valid_bleu = bleu
    assert pareto_front(findings.varying_costs["steps"]) == [trials[0], trials[1], trials[3]]

    table = csv.DictReader(io.StringIO(as_csv(findings.trial_rows()).decode("utf-8-sig")))
    rows = [(row["curriculum.total_steps"], row["valid_bleu"]) for row in table]
    assert rows == [("24", "5"), ("30", "9"), ("36", "7"), ("42", "10")]


def test_the_papers_tables_have_every_pairing_once_the_study_is_reopened(search):
    # This baseline has the schedule of a pairing, and other settings.
    own = {"curriculum.window": 1, "training.learning_rate": 0.01}
    pairings = {
        "curriculum": {"total_steps": 48, "window": {"min": 1, "max": 2}, "base": 3},
        "curriculum.pacing": {"choice": ["linear", "exponential"]},
        "search.baselines": {"mine": own},
    }
    findings = Findings(Study.open(search(QUICK | pairings).out))
    cells = ablation.trials_by_pacing_and_window(findings)
    assert {pairing: trial.baseline for pairing, trial in cells.items()} == {
        ("linear", 1): None,
        ("linear", 2): "the paper's schedule",
        ("exponential", 1): None,
        ("exponential", 2): None,
    }
    for pairing, trial in cells.items():
        assert (trial.recipe.curriculum.pacing, trial.recipe.curriculum.window) == pairing

    for score, pairing in enumerate(sorted(cells)):
        cells[pairing].valid_bleu = score
    cells["linear", 1].state, cells["linear", 1].valid_bleu = "failed", None
    pacing, window = ablation.ablation_tables(findings)
    assert [pacing.headings, *pacing.rows[2:]] == [
        ["", "linear", "exponential"],
        ["w = 1, NPD 1", "failed", "0.00"],
        ["w = 2, NPD 1", "3.00", "1.00"],
    ]
    assert [window.headings, *window.rows[2:]] == [
        ["", "w = 1", "w = 2"],
        ["linear, NPD 1", "failed", "3.00"],
        ["exponential, NPD 1", "0.00", "1.00"],
    ]
    assert "Table 6" in Page(findings).text


def test_with_enough_finalists_every_cell_has_an_interval(search):
    pairings = {"curriculum.window": {"min": 1, "max": 2}, "curriculum.base": 3}
    pairings["curriculum.pacing"] = {"choice": ["linear", "exponential"]}
    findings = Findings(
        search(QUICK | pairings | {"search.finalists": 4, "search.confirm_seeds": 2})
    )
    first = ablation.trials_by_pacing_and_window(findings)["linear", 1]
    pacing, _ = ablation.ablation_tables(findings)
    assert pacing.rows[2][1].startswith(f"{findings.confirmed_bleu(first):.2f} ± ")
    assert latex_tables(findings).count(r"\ensuremath{\pm}") >= 16


def test_training_k_against_decoding_k_trains_each_row_once(search):
    ks = {"decoding.k": {"choice": ["N", 1]}, "curriculum": {"stages": [{"steps": 20}]}}
    study = search(QUICK | ks | {"curriculum.stages.0.ks": {"choice": [[4], [1]]}})
    (grid,) = ablation.ablation_tables(findings := Findings(study))
    bleu = [f"{trial.valid_bleu:.2f}" for trial in study.trials]
    assert grid.rows == [["k = 1", bleu[3], bleu[1]], ["k = 4", bleu[2], bleu[0]]]
    assert findings.steps_trained == 40 and "Table 1" in latex_tables(findings)


def evidence_of(scores):
    """24 trials, with a key of two values, one of three, and a number that half of them lack."""
    trials = [
        Trial(n, "search", {"a": n % 2, "b": "xyz"[n % 3]} | ({"c": n / 7} if n < 12 else {}), None)
        for n in range(24)
    ]
    return importance.Observations("BLEU", dict(zip(trials, scores, strict=True)), ["a", "b", "c"])


def test_importance_is_given_for_what_matters_and_seldom_for_noise():
    noise = np.random.default_rng(0).normal(size=(60, 24))
    found = importance.importances(evidence_of(noise[0] + 5 * (np.arange(24) % 2)))
    assert list(found) == ["a"] and found["a"].share > 0.7 and found["a"].p < 0.001
    assert sum(bool(importance.importances(evidence_of(scores))) for scores in noise) <= 5


def test_a_value_that_one_trial_alone_had_is_no_evidence():
    points = [("often", score) for score in range(5)] + [("once", 9)]
    assert importance._permutation_p_value(points) == pytest.approx(2 / 6)


def test_the_table_has_fixed_values_too_at_full_length(search):
    changes = {"search.baselines": True, "search.scales": [0.3, 1], "search.trials": 3}
    rows = Findings(
        search(QUICK | changes | {"model.dropout": {"choice": [0.0, 0.1, 0.2]}})
    ).trial_rows()
    searched = [row for row in rows if row["role"] == "search"]
    assert {row["scale"] for row in searched} == {0.3, 1}
    assert {(row["curriculum.sat_steps"], row["curriculum.ks"]) for row in searched} == {
        (12, "[2, 4]")
    }


@pytest.mark.slow
def test_the_page_names_the_winner_one_way_and_shows_a_failed_repeat(search):
    study = search(QUICK | {"search.baselines": True, "search.confirm_seeds": 2})
    failed = study.with_role("confirmation")[0]
    failed.state, failed.error = "failed", "The loss became nan"
    text = Page(findings := Findings(study)).text
    assert f"a rerun of trial {failed.confirms}, failed: The loss became nan" in text
    assert "export . -o best.yaml" in text and f"--store {study.store.address}" in text
    assert f"best model is {short_name(findings.best)}" in text and "early stopping" not in text


def test_low_rank_agreement_is_warned_of(search):
    study = search(QUICK | {"search.scales": [0.5, 1]})
    (trial,) = study.trials
    short = [replace(trial, number=n, scale=0.5, valid_score=n) for n in range(5)]
    for full, sentence in [
        ([1, 2, 3, 5, 4], "The rankings of 5 recipes after 50% and 100% of the full steps have a"),
        ([5, 4, 3, 2, 1], "Short runs may have dropped a good recipe."),
        ([1, 2], "Too few recipes were trained for both 50% and 100% of the full steps"),
    ]:
        promoted = [replace(trial, promotes=n, valid_score=s) for n, s in enumerate(full)]
        study.trials = short + promoted
        (agreement,) = Findings(study).rank_agreements
        assert agreement.sentence.startswith(sentence)


def test_a_lead_is_called_clear_only_when_its_interval_is_above_zero(search):
    findings = Findings(search(QUICK | {"search.baselines": True}))
    paper, direct, _, searched = findings.study.trials
    leads = {paper: Lead(2.0, 1.0, 3.0, 1.4), direct: Lead(0.5, -0.5, 1.5, 1.4)}
    runs = {
        trial: [
            replace(trial, recipe=trial.recipe.with_seed(seed), valid_score=first_score + seed)
            for seed in (0, 1)
        ]
        for trial, first_score in ((searched, 25.0), (paper, 23.0), (direct, 24.5))
    }
    findings.verdict = Verdict(searched, "BLEU", runs, leads, left_out=[])
    assert findings.conclusion == (
        "The best model is trial 3, with 25.5 BLEU on the validation set (the mean of 2 fresh "
        "seeds). It is clearly ahead of the paper's schedule by 2.0 BLEU: too much to be noise. It "
        "leads Direct Transfer by 0.5 BLEU, which could be noise. The smallest difference that "
        "this study could reliably detect is 1.4 BLEU."
    )
    assert [(row[0], row[-1]) for row in validation_table(findings).rows] == [
        ("trial 3", ""),
        ("the paper's schedule", "clearly behind the winner"),
        ("Direct Transfer", "could be noise (detectable: 1.4)"),
    ]
    assert Page(findings).text.count("clearly ahead") == 1
