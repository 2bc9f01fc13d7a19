from statistics import fmean

import pytest

from curriculum_search.report.findings import Findings
from curriculum_search.report.page import write_page
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PAPERS, PLAIN_SEARCH, score_on_test, tiny_file
from trainers.errors import InputError
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.checkpoints import WEIGHTS_FILE

EIGHT = {
    "curriculum.at_steps": {"choice": [6, 14]},
    "curriculum.window": {"min": 1, "max": 2},
    "curriculum.pacing": {"choice": ["linear", "logarithmic"]},
}
RATES = {"training.learning_rate": {"choice": [0.02, 0.01, 0.005]}}
PLAIN = PLAIN_SEARCH | NO_TEACHER | EIGHT


def steps_trained(study):
    return sum(trial.steps_trained for trial in study.trials)


def tree_size(study):
    training_specs = [trial.sample.training_spec for trial in study.trials]
    return len({one.hash_at("", step + 1) for one in training_specs for step in range(one.steps)})


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe"])
def test_every_shared_prefix_is_trained_once_and_the_study_ends_with_its_samples(search, sampler):
    study = search(PLAIN | {"search.sampler": sampler, "search.trials": 20})
    assert [trial.state for trial in study.trials] == ["complete"] * 8
    assert len({trial.sample.fingerprint for trial in study.trials}) == 8
    assert steps_trained(study) == tree_size(study) < 8 * 40
    assert "no more distinct samples" in study.driver.policy.stop_reason
    assert not list(study.store.root.glob("checkpoints/*/*"))


def test_a_trial_is_what_it_would_be_alone(search, tmp_path):
    study = search(PLAIN | {"search.sampler": "grid", "search.trials": 4})
    for trial in study.trials:
        alone = Pipeline(
            trial.recipe, study.dataset, open_store(tmp_path / f"alone-{trial.number}")
        )
        shared = study.store.find(alone.workspace.key(alone.graph.student))
        assert (alone.folder(alone.graph.student) / WEIGHTS_FILE).read_bytes() == (
            shared / WEIGHTS_FILE
        ).read_bytes()
        assert alone.score()["bleu"] == trial.valid_bleu
        first, *_, last = study.curve(trial)
        assert first["step"] <= 6 and last["step"] == 40


def test_more_trials_go_on_from_what_is_known_and_a_new_study_reuses_the_store(search):
    first = search(PLAIN | {"search.trials": 3})
    second = search(PLAIN | {"search.trials": 8})
    assert [t.params for t in second.trials[:3]] == [t.params for t in first.trials]
    assert steps_trained(second) == tree_size(second)
    other = search(PLAIN | {"search.trials": 8}, out="other")
    assert steps_trained(other) == 0
    assert {t.valid_bleu for t in other.trials} == {t.valid_bleu for t in second.trials}


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_a_trial_that_only_averages_differently_trains_nothing(search, sampler):
    averages = {"decoding.average": {"choice": [1, 3, 4]}, "search.sampler": sampler}
    study = search(PLAIN_SEARCH | NO_TEACHER | averages, workers=1)
    assert sorted(trial.steps_trained for trial in study.trials) == [0, 0, 40]


def test_any_other_change_is_another_study(search):
    search(PLAIN | {"search.trials": 1})
    with pytest.raises(InputError, match=r"holds another study: this one differs in model\.heads"):
        search(PLAIN | {"search.trials": 1, "model.heads": 4})


def test_one_teacher_and_one_distilled_corpus_serve_all_trials(search):
    study = search(PLAIN_SEARCH | {"training.clip_norm": {"choice": [0.5, 2.0]}})
    assert len(study.store.names("models")) == 3
    assert len(study.store.names("distilled")) == 1


def test_early_stopping_gives_weak_trials_few_steps_but_never_baselines(search):
    stopping = {"search.early_stopping": True, "search.baselines": True, "search.trials": 6}
    study = search(PLAIN | RATES | stopping)
    assert {trial.steps for trial in study.with_role("search")} == {4, 12, 40}
    assert {trial.steps for trial in study.with_role("baseline")} == {40}


def test_a_study_that_began_with_one_scale_keeps_it(search, tmp_path):
    stopping = PLAIN | {"search.early_stopping": True, "search.trials": 1}
    begun = search(stopping | {"search.scales": [1]}).description
    file = str(tiny_file(tmp_path, stopping))
    assert begun.has_settings_of(StudySpec(Space.load(file, previous=begun.definition)))
    assert not begun.has_settings_of(StudySpec(Space.load(file)))


def test_the_verdict_rests_on_fresh_seeds(search):
    study = search(
        NO_TEACHER
        | EIGHT
        | {"search.trials": 3, "search.early_stopping": False, "search.confirm_seeds": 2}
    )
    runs = study.with_role("confirmation")
    assert sorted(run.recipe.training.seed for run in runs) == [2] * 6 + [3] * 6
    best_searched = sorted(study.with_role("search"), key=lambda trial: -trial.valid_bleu)[:2]
    assert {run.confirms for run in runs} == {
        0,
        1,
        2,
        6,
        *(trial.number for trial in best_searched),
    }

    findings = Findings(Study.open(study.out))
    totals = {
        n: sum(r.valid_bleu for r in runs if r.confirms == n) for n in {r.confirms for r in runs}
    }
    paper, gain = findings.verdict.over_paper
    assert gain.score == pytest.approx(
        (totals[findings.best.number] - totals.pop(paper.number)) / 2
    )
    assert findings.best.number == max(totals, key=totals.get)
    for other, lead in findings.verdict.leads.items():
        assert lead.score == pytest.approx(
            (totals[findings.best.number] - totals[other.number]) / 2
        )
        assert lead.low < lead.score < lead.high


def test_a_gain_from_the_learning_rate_is_not_put_down_to_the_schedule(search):
    rates = {"training.learning_rate": {"choice": [1.0, 0.02]}, "curriculum": {"total_steps": 160}}
    rates |= PAPERS
    settings = {"search.early_stopping": False, "search.confirm_seeds": 2}
    findings = Findings(search(NO_TEACHER | rates | settings))
    verdict, found = findings.verdict, findings.as_json()["verdict"]
    # The better sample is the paper's schedule, so it is entered once, as that baseline.
    assert verdict.winner.baseline and len(verdict.leads) == 2
    assert {t.recipe.training.learning_rate for t in (verdict.winner, *verdict.leads)} == {0.02}
    paper = findings.study.trials[found["over_paper"]["over"]]
    assert (paper.recipe.training.learning_rate, paper.recipe.decoding.npd) == (1.0, 9)
    assert found["over_paper"]["score"] > max(lead["score"] for lead in found["leads"])
    assert "learning_rate 0.02, like the best searched trial." in findings.answer[2]
    assert "ahead of the paper's method" in found["sentence"]


def test_without_baselines_a_finalist_with_other_settings_is_no_lead(search):
    rates = {"training.learning_rate": {"choice": [0.01, 0.02]}, "search.confirm_seeds": 2}
    found = Findings(search(PLAIN_SEARCH | NO_TEACHER | rates)).as_json()["verdict"]
    assert (found["leads"], found["over_paper"]) == ([], None) and found["over_runner_up"]
    assert "in more than its schedule" in found["sentence"]


@pytest.mark.slow
def test_a_killed_study_at_two_scales_resumes_to_the_same_verdict(search, tmp_path):
    changes = NO_TEACHER | EIGHT | RATES | {"search.scales": [0.5, 1], "search.trials": 7}
    changes |= {"search.confirm_seeds": 2, "search.metric": "chrf", "search.baselines": False}
    whole = Findings(search(changes, workers=1))
    (tmp_path / "store").rename(tmp_path / "first-store")
    for jobs in (3, 5):
        assert Findings(search(changes, out="again", workers=1, jobs=jobs)).verdict is None
    resumed = Findings(search(changes, out="again", workers=1))
    assert resumed.verdict and resumed.as_json()["verdict"] == whole.as_json()["verdict"]
    assert [t.scale for t in resumed.leaderboard] == [1] * 6 + [0.5] * 3
    page = write_page(resumed).read_text()
    assert "The schedules that were tried" in page and resumed.rank_agreements
    assert len(resumed.schedule_trials) == 5


@pytest.mark.slow
def test_the_final_gives_more_seeds_to_those_in_doubt_alone(search, monkeypatch):
    monkeypatch.setattr("curriculum_search.verdict.statistics._may_become_clear", lambda *_: True)
    changes = NO_TEACHER | EIGHT | {"search.trials": 2, "search.metric": "chrf"}
    study = search(
        changes | {"search.baselines": {"built_in": False, "mine": {"curriculum.window": 3}}}
    )
    findings = Findings(Study.open(study.out))
    verdict, (mine,) = findings.verdict, study.with_role("baseline")
    seeds = {trial.number: len(runs) for trial, runs in verdict.runs.items()}
    assert seeds[verdict.winner.number] == max(seeds.values()) > 2
    for other, lead in verdict.leads.items():
        assert lead.is_clear_gain or seeds[other.number] == 6
        pairs = zip(verdict.runs[verdict.winner], verdict.runs[other], strict=False)
        assert lead.score == pytest.approx(fmean(a.valid_score - b.valid_score for a, b in pairs))
    assert min(seeds.values()) == 2 or mine.number == verdict.winner.number
    score_on_test(findings)
    assert Findings(Study.open(study.out)).as_json()["test"][0]["leads"]
    assert len(search(changes | {"search.baselines": study.search.baselines}).trials) == len(
        study.trials
    )


def test_a_study_may_search_the_k_that_it_ends_at(search):
    ks = {
        "decoding.k": {"choice": [1, 4, "N"]},
        "curriculum.objective": {"choice": ["ctc", "glancing"]},
    }
    study = search(PLAIN_SEARCH | NO_TEACHER | ks | {"search.sampler": "grid"})
    assert [trial.sample.training_spec.schedule.label for trial in study.trials[:2]] == [
        "1×40",
        "1×10 → 1+2×6 → 2+4×6 → 4×18",
    ]
    assert [len(trial.params) for trial in study.trials] == [1, 1, 2, 2]
    assert steps_trained(study) == tree_size(study)
    assert "18 steps at k = 4" in write_page(Findings(Study.open(study.out))).read_text()


def test_the_values_of_a_stage_may_be_ranges(search):
    first = {
        "steps": {"choice": [10, 20]},
        "ks": [1, 4],
        "weights": [{"min": 1, "max": 3, "step": 2}, 1],
    }
    stages = {"curriculum": {"stages": [first, {"steps": 20, "ks": ["N"]}]}}
    study = Study.open(search(PLAIN_SEARCH | NO_TEACHER | stages).out)
    labels = {trial.sample.training_spec.schedule.stages[0].label for trial in study.trials}
    assert labels == {"1+4", "1+4(0.75:0.25)"} and len(study.trials) == 4
    assert {row["curriculum.stages.0.steps"] for row in Findings(study).trial_rows()} == {10, 20}


def test_a_hopeless_teacher_stops_the_study_before_any_trial(run_study, tmp_path):
    file = str(tiny_file(tmp_path, PLAIN_SEARCH | EIGHT | {"teacher.steps": 2}))
    stopped = run_study(Space.load(file, None, ["search.min_teacher_bleu=null"]))
    assert "raise teacher.steps" in stopped.driver.fatal_error and not steps_trained(stopped)
    allowed = run_study(Space.load(file, None, ["search.trials=1"]))
    assert {trial.state for trial in allowed.trials} == {"complete"}


def test_a_budget_ends_the_search_and_keeps_enough_for_confirmation(search):
    changes = PLAIN | {"search.confirm_seeds": 2, "search.device_hours": 330 / 3600}
    study = search(changes)
    assert 2 <= len(study.with_role("search")) < 8
    assert steps_trained(study) <= 330
    assert Findings(study).verdict is not None


def test_a_failed_trial_does_not_end_the_study_but_all_failing_does(search):
    rates = {"training.learning_rate": {"choice": [0.01, 1e30]}}
    study = search(PLAIN_SEARCH | NO_TEACHER | rates | {"search.sampler": "grid"})
    assert [trial.state for trial in study.trials] == ["complete", "failed"]
    assert "loss became nan" in study.trials[1].error
    doomed = search(PLAIN | {"training.learning_rate": 1e30}, out="doomed", workers=1)
    assert "The first 3 trials all failed. The loss became nan" in doomed.driver.fatal_error
    again = search(PLAIN | {"training.learning_rate": 1e30}, out="doomed", jobs=0)
    assert {trial.state for trial in again.trials} == {"queued"}
