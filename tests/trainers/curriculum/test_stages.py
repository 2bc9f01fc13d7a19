"""A curriculum's final k, and the lengths, weights and targets of its stages."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support import NO_TEACHER, final_weights, tiny_recipe
from trainers.config.curriculum import Curriculum
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.training.batches import BatchLoader


def staged(*stages, **changes):
    return tiny_recipe({"curriculum": {"stages": [*stages]}} | changes)


@pytest.mark.parametrize(
    ("k", "window", "label"),
    [
        (1, 2, "1×80"),
        (2, 1, "1×10 → 2×70"),
        (2, 3, "1×10 → 1+2×30 → 2×40"),
        (4, 1, "1×10 → 2×30 → 4×40"),
        (6, 2, "1×10 → 1+2×10 → 2+4×10 → 4+6×10 → 6×40"),
    ],
)
def test_the_ladder_ends_at_the_final_k(k, window, label):
    recipe = tiny_recipe({"curriculum": {"total_steps": 80, "window": window}, "decoding.k": k})
    assert recipe.schedule.label == label
    assert recipe.with_scaled_steps(0.5).sized(1.2).schedule.stages[-1].ks == (k,)
    assert type(recipe).model_validate(recipe.resolved()).schedule == recipe.schedule


def test_what_is_only_for_n_has_no_effect_at_a_finite_k():
    plain = tiny_recipe(NO_TEACHER | {"decoding.k": 4})
    unused = {"curriculum.objective": "dag", "decoding.npd": 4, "model.copy": "uniform"}
    other = tiny_recipe(NO_TEACHER | {"decoding.k": 4} | unused)
    assert (
        ArtefactGraph(other).fingerprint == ArtefactGraph(plain).fingerprint
        and not other.effective().needs_teacher
    )


def test_weights_divide_the_rows(dataset):
    recipe = staged({"steps": 200, "ks": [4, 1], "weights": [1, 9]})
    batches = BatchLoader(dataset.corpus, ArtefactGraph(recipe).student.training_spec)
    rows = Counter(k for step in range(200) for k in batches.for_step(step)[0].k.tolist())
    assert rows[4] / rows.total() == pytest.approx(0.1, abs=0.01)


def test_stages_that_train_alike_have_one_name():
    def name(**stage):
        return ArtefactGraph(staged({"steps": 9, "ks": [1, 2]} | stage)).fingerprint

    assert name() == name(weights=[3, 3]) == name(targets="distilled") != name(weights=[3, 1])
    assert name(weights=[0, 1]) == name(ks=[2])
    undistilled = staged({"steps": 9, "ks": [1, 2]}, **{"training.distillation": False})
    assert name(targets="original") == ArtefactGraph(undistilled).fingerprint


def test_a_stage_learns_its_own_targets_and_shares_the_steps_before_it(dataset, store, monkeypatch):
    learnt, for_step = [], BatchLoader.for_step

    def spy(self, step):
        learnt.append(self._corpus.digest == dataset.corpus.digest)
        return for_step(self, step)

    first, last = {"steps": 6, "ks": [2]}, {"steps": 4, "ks": ["N"]}
    plain, mixed = (
        Pipeline(staged(first, last | own), dataset, store) for own in ({}, {"targets": "original"})
    )
    weights = final_weights(plain).read_bytes()
    monkeypatch.setattr(BatchLoader, "for_step", spy)
    assert final_weights(mixed).read_bytes() != weights and learnt == [True] * 4


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"weights": [1]}, "one of the weights for each k"),
        ({"weights": [0, 0]}, "all zero"),
        ({"targets": "real"}, "'original' or 'distilled'"),
        ({"targets": "original"}, "annotates the distilled corpus alone"),
    ],
)
def test_a_bad_stage_is_explained(stage, message):
    stages = {"steps": 5, "ks": [1]}, {"steps": 5, "ks": [2, "N"]} | stage
    with pytest.raises(ValidationError, match=message):
        staged(*stages, **{"curriculum.objective": "fertility"})


def with_lengths(*lengths, total=None):
    """A curriculum with a stage per length: an int is steps, a float a share, None the rest."""
    keys = {int: "steps", float: "share"}
    stages = [
        {"ks": [k]} | ({} if length is None else {keys[type(length)]: length})
        for k, length in enumerate(lengths, 1)
    ]
    return Curriculum(stages=stages, total_steps=total)


def steps_of(curriculum):
    return [steps for steps, _ in curriculum.custom_stages()]


@pytest.mark.parametrize(
    ("lengths", "total", "steps"),
    [
        ((0.25, None), None, [600, 1800]),
        ((None, 0.29, 7), 100, [64, 29, 7]),  # 0.29 * 100 is just under 29
        ((0.1, 0.2, 0.7), 15, [1, 3, 11]),
        ((1 / 3, 1 / 3, 1 / 3), 100, [33, 33, 34]),
        ((25, 0.75), 100, [25, 75]),
        ((0.001, None), 100, [0, 100]),
        ((None,), 9, [9]),
        ((30, 40), 100, [30, 40]),
    ],
)
def test_shares_and_the_rest_divide_the_total(lengths, total, steps):
    curriculum = with_lengths(*lengths, total=total)
    assert steps_of(curriculum) == steps
    assert steps_of(Curriculum(**curriculum.resolved())) == steps


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ((0.6, 0.5, None), "shares sum to 1.1, over 1"),
        ((1.5, None), "less than or equal to 1"),
        ((60, 0.5, None), r"take 110 steps, which do not fit in total_steps \(100\)"),
        ((0.333, 0.333, 0.333), r"only 99.9 of total_steps \(100\); leave out one"),
        ((None, 0.5, None), "stages 0 and 2 both give neither steps nor share"),
    ],
)
def test_lengths_that_do_not_fill_the_total_are_explained(lengths, message):
    with pytest.raises(ValidationError, match=message):
        with_lengths(*lengths, total=100)


@pytest.mark.parametrize(
    ("lengths", "resized"),
    [
        ((0.25, None), [7, 23]),
        ((25, None, 0.5), [7, 8, 15]),
        ((25, 0.25, 0.5), [7, 7, 16]),
        ((35, 35, 30), [10, 11, 9]),
    ],
)
def test_a_resized_schedule_keeps_its_proportions(lengths, resized):
    assert steps_of(with_lengths(*lengths, total=100).resized(30)) == resized


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6).filter(any), st.integers(1, 10**9))
def test_the_total_is_exact_at_any_size(steps, total):
    shares = [count / sum(steps) for count in steps]
    for lengths in (steps, shares, [*steps[:-1], None], [*steps[:-1], shares[-1]]):
        resized = steps_of(with_lengths(*lengths, total=sum(steps)).resized(total))
        assert sum(resized) == total and min(resized) >= 0
        assert resized == pytest.approx([share * total for share in shares], abs=len(steps))


def test_a_share_has_the_name_of_its_steps():
    def name(**curriculum):
        recipe = tiny_recipe({"curriculum": {"total_steps": 100, **curriculum}})
        return ArtefactGraph(recipe).fingerprint

    by_share = name(stages=[{"share": 0.125, "ks": [1]}, {"ks": ["N"]}])
    assert by_share == name(stages=[{"steps": 12, "ks": [1]}, {"steps": 88, "ks": ["N"]}])
    assert by_share == name(at_share=0.125, sat_steps=0)


def test_stages_in_steps_are_recorded_without_a_total():
    resolved = with_lengths(30, 40, total=100).resolved()
    assert resolved["stages"] == [{"steps": 30, "ks": [1]}, {"steps": 40, "ks": [2]}]
    assert "total_steps" not in resolved


def test_the_rest_stage_decides_the_targets():
    first = {"share": 0.5, "ks": [1], "targets": "original"}
    assert staged(first, {"ks": ["N"]}).targets == "distilled"
    assert staged(first | {"share": 1}, {"ks": ["N"]}).targets == "original"
