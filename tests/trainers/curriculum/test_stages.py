"""A curriculum's final k, and the weights and targets of its stages."""

from collections import Counter

import pytest
from pydantic import ValidationError

from tests.support import NO_TEACHER, final_weights, tiny_recipe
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
