"""Users' own baselines and first guesses, and the trials that a new study takes over."""

import pytest

from curriculum_search.policy.baselines import DIRECT_TRANSFER, baselines
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import render_page
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PLAIN_SEARCH, score_on_test, tiny_space
from trainers.errors import InputError

PLAIN = PLAIN_SEARCH | NO_TEACHER
RATES = {"training.learning_rate": {"choice": [0.02, 0.01]}}
STAGES = {"curriculum": {"stages": [{"steps": 15, "ks": [2]}, {"steps": 25, "ks": ["N"]}]}}


@pytest.mark.slow
def test_own_baselines_take_the_best_settings_and_only_schedules_are_leads(search):
    own = {"built_in": False, "mine": STAGES, "with CTC": {"curriculum.objective": "ctc"}}
    study = search(PLAIN | RATES | {"search.baselines": own, "search.confirm_seeds": 2})
    findings = Findings(Study.open(study.out))
    best = max(study.with_role("search"), key=lambda trial: trial.valid_score)
    mine, ctc = study.with_role("baseline")
    assert (mine.baseline, ctc.baseline) == ("mine", "with CTC")
    assert mine.recipe.training == ctc.recipe.training == best.recipe.training
    assert [stage.ks for stage in mine.sample.training_spec.schedule.stages] == [(2,), ("N",)]
    assert ctc.sample.training_spec.schedule == best.sample.training_spec.schedule
    verdict = findings.verdict
    assert [t.number for t in verdict.runs] == [best.number, mine.number, ctc.number]
    assert verdict.over_others and "in more than its schedule" in verdict.sentence
    winners = verdict.winner.recipe.curriculum.objective
    assert all(other.recipe.curriculum.objective == winners for other in verdict.leads)
    assert "with CTC" in render_page(findings)


def test_own_baselines_stand_beside_ours(search):
    study = search(PLAIN | {"search.baselines": {"mine": STAGES}}, jobs=1)
    assert [trial.baseline for trial in study.trials[2:4]] == ["NAT from scratch", "mine"]


@pytest.mark.parametrize(("passes", "shown"), [(3, set()), ({"choice": [3, 4]}, {"passes"})])
def test_a_baseline_names_only_those_of_its_objectives_settings_that_were_chosen(
    tmp_path, passes, shown
):
    space = tiny_space(
        tmp_path, {"curriculum.objective": "refinement", "curriculum.passes": passes}
    )
    direct = baselines(space.typical)[DIRECT_TRANSFER]
    assert direct.recipe.curriculum.chosen_objective().passes >= 3
    assert {key for key in ("passes", "denoising") if f"curriculum.{key}" in direct.params} == shown


def test_first_guesses_come_first(search):
    ranges = {"curriculum.window": {"min": 1, "max": 3}, "model.dropout": {"min": 0, "max": 0.4}}
    guesses = [{"curriculum": {"window": 3}}, {"curriculum.window": 1, "model.dropout": 0.05}]
    study = search(PLAIN | ranges | {"search.start_with": guesses, "search.trials": 3}, jobs=1)
    firsts = [(t.params["curriculum.window"], t.params["model.dropout"]) for t in study.trials]
    assert firsts[:2] == [(3, 0.2), (1, 0.05)]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"start_with": [{"training.learning_rate": 0.5}]}, "learning_rate: this is outside"),
        ({"start_with": [{"model": {"layers": 1}}]}, "model.layers: this is not one of the"),
        ({"baselines": {"mine": {"curriculum": {"windo": 1}}}}, "mine.curriculum.windo.*'window'"),
        ({"baselines": {"mine": {"training.seed": 3}}}, "shares this with the trials"),
        ({"baselines": {"mine": {"curriculum": {"at_steps": 99}}}}, "mine.*do not fit"),
        ({"baselines": {"mine": True}}, "give mine its settings"),
    ],
)
def test_a_bad_one_is_named(tmp_path, search, message):
    with pytest.raises(InputError, match=message):
        tiny_space(tmp_path, RATES | {"search": search})


def test_a_widened_space_trains_no_old_trial_again(search):
    scaled = PLAIN | {"search.scales": [0.5, 1], "search.trials": 4}
    old = search(scaled | {"curriculum.window": {"min": 1, "max": 4}})
    before = Findings(Study.open(old.out)).as_json()
    # One range is narrower, and a value that was fixed is now searched.
    wider = scaled | {"curriculum.window": {"min": 1, "max": 3}}
    wider |= {"curriculum.at_steps": {"choice": [4, 10]}, "search.trials": 2}
    search(wider, out="new", origin=old, jobs=1)
    new = search(wider, out="new", origin=old)
    fitting = [trial for trial in old.trials if trial.params["curriculum.window"] < 4]
    heirs = [trial for trial in new.trials if trial.inherited]
    assert [(t.scale, t.valid_bleu, t.steps_trained) for t in heirs] == [
        (t.scale, t.valid_bleu, 0) for t in fitting
    ]
    assert {t.params["curriculum.at_steps"] for t in heirs} == {10}
    assert all(new.trials[t.promotes].params == t.params for t in heirs if t.promotes is not None)
    fresh = [t for t in new.trials if t.is_sampled and not t.inherited]
    assert [t.params["curriculum.at_steps"] for t in fresh] == [4, 4]
    assert new.curve(heirs[0]) == old.curve(fitting[0])
    assert Findings(Study.open(old.out)).as_json() == before


def test_under_another_metric_they_are_scored_again_and_on_other_data_left(search):
    old = search(PLAIN | RATES)
    new = search(PLAIN | RATES | {"search.metric": "chrf"}, out="chrf", origin=old)
    assert [(t.inherited, t.steps_trained, t.valid_bleu) for t in new.trials] == [
        (True, 0, t.valid_bleu) for t in old.trials
    ]
    assert all(trial.valid_score != trial.valid_bleu for trial in new.trials)
    other = search(PLAIN | RATES | {"data.valid": "test"}, out="other", origin=old, jobs=0)
    assert not other.trials


def test_a_new_study_shows_no_test_score_until_it_is_asked(search):
    score_on_test(Findings(old := search(PLAIN | RATES)))
    assert (findings := Findings(old)).test_bleu(findings.best) is not None
    found = Findings(search(PLAIN | RATES, out="new", origin=old)).as_json()
    assert not found["test"] and {trial["test_bleu"] for trial in found["trials"]} == {None}


def test_the_teachers_steps_can_be_searched(search):
    study = search(PLAIN_SEARCH | {"teacher.steps": {"choice": [20, 150]}})
    assert len({study.teacher_bleu(trial) for trial in study.trials}) == 2
