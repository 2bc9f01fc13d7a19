"""Spaces whose custom stages take their lengths from `total_steps`."""

import pytest

from curriculum_search.plan import plan_warnings
from curriculum_search.runner.resolver import scale_overrides
from curriculum_search.space.space import Space
from curriculum_search.study.study import Study, effective_settings
from curriculum_search.tracking.runs import recipe_params
from tests.support import NO_TEACHER, space_of
from trainers.errors import InputError


def staged_space(folder, first, last="", total=200):
    stages = f"[{{ks: [1], {first}}}, {{ks: [N], {last}}}]"
    return space_of(folder, f"data: demo\ncurriculum: {{total_steps: {total}, stages: {stages}}}")


def labels(space):
    return [sample.recipe.schedule.label for sample in space.distinct_samples]


@pytest.mark.parametrize(
    "first", ["share: {min: 0, max: 0.5, step: 0.25}", "steps: {choice: [0, 50, 100]}"]
)
def test_a_range_on_one_stage_keeps_the_total(tmp_path, first):
    space = staged_space(tmp_path, first)
    assert labels(space) == ["N×200", "1×50 → N×150", "1×100 → N×100"]
    assert space.searches_schedule_alone and not plan_warnings(space)
    small = Space.load(str(space.file.path), None, scale_overrides(space, 0.1))
    assert labels(small) == ["N×20", "1×5 → N×15", "1×10 → N×10"]


def test_the_total_is_searched_only_where_a_stage_uses_it(tmp_path):
    total = "{choice: [40, 80]}"
    assert labels(staged_space(tmp_path, "share: 0.25", total=total)) == [
        "1×10 → N×30",
        "1×20 → N×60",
    ]
    in_steps = staged_space(tmp_path, "steps: 10", "steps: 20", total)
    assert labels(in_steps) == ["1×10 → N×20"]
    assert "curriculum.stages replaces total_steps" in plan_warnings(in_steps)[0]


@pytest.mark.parametrize(
    ("first", "last", "warning"),
    [
        ("share: 0.001", "", "stages.0 gets no steps: a share of 0.001 is less than one of 200"),
        ("share: {choice: [0.5, 1]}", "", "1 of the 2 samples leave a stage out. In one, curri"),
        ("steps: {choice: [5, 9]}", "steps: 5", "stages.0.steps changes the total steps"),
        ("share: {choice: [0.5, 0.2]}", "share: 0.5", "0.2 is never sampled: the stages take only"),
    ],
)
def test_plan_warns_of_unintended_lengths(tmp_path, first, last, warning):
    assert warning in " ".join(plan_warnings(staged_space(tmp_path, first, last)))


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("share: 0.5, steps: 5", "", "line 2: curriculum.stages.0: steps and share are both"),
        ("", "", "curriculum.stages: stages 0 and 1 both give neither"),
        ("share: {min: 0.5, max: 2}", "", "stages.0.share: found 2.0, but it should be less than"),
        ("share: 0.7", "share: 0.7", "curriculum: the stages' shares sum to 1.4"),
    ],
)
def test_a_bad_length_names_its_key(tmp_path, first, last, message):
    with pytest.raises(InputError, match=message):
        staged_space(tmp_path, first, last)


def test_short_runs_and_baselines_follow_the_total(search):
    stages = [{"share": {"choice": [0.25, 0.5]}, "ks": [1]}, {"ks": ["N"]}]
    mine = {"curriculum": {"stages": [{"share": 0.1, "ks": [2]}, {"ks": ["N"]}]}}
    changes = {
        "curriculum": {"total_steps": 40, "stages": stages},
        "training.learning_rate": {"choice": [0.02, 0.01, 0.005]},
        "search": {"trials": 5, "scales": [0.5, 1], "confirm_seeds": 0},
        "search.baselines": {"mine": mine, "built_in": False},
    }
    study = Study.open(search(NO_TEACHER | changes).out)
    assert {(trial.scale, trial.steps) for trial in study.trials} == {(0.5, 20), (1, 40)}
    (baseline,) = [trial for trial in study.trials if trial.baseline]
    assert baseline.recipe.schedule.label == "2×4 → N×36"
    short_run = study.trials[0]
    assert effective_settings(study, short_run)["curriculum.total_steps"] == 40
    params = recipe_params(short_run.recipe)
    keys = ["total_steps", "stages.0.share", "stages.0.steps", "stages.1.steps"]
    assert [params[f"curriculum.{key}"] for key in keys] == [20, 0.25, 5, 15]
