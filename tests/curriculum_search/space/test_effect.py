"""A setting that is said to have no effect has none, and is in no name."""

import pytest

from curriculum_search.policy.baselines import paper_method
from tests.support import NO_TEACHER, space_of, tiny_recipe, tiny_space
from trainers.pipeline.pipeline import Pipeline

RATIOS = "data: demo\ndecoding: {length_ratio: {choice: [0.9, 1.0, 1.1]}}\n"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("", 3),
        ("curriculum: {objective: ctc}", 1),
        ("curriculum: {objective: {choice: [ctc, glancing]}}", 4),
        ("model: {length_predictor: {choice: [true, false]}}", 4),
        ("curriculum: {objective: ctc}\nmodel: {copy: {choice: [prefix, uniform]}}", 1),
    ],
)
def test_values_with_no_effect_are_one_trial_and_are_not_sampled(tmp_path, text, size):
    space = space_of(tmp_path, RATIOS + text)
    assert space.size == len(list(space.grid())) == size


@pytest.mark.parametrize(
    ("objective", "idle"),
    [
        ("ctc", {"decoding.length_ratio": 2.0, "model.copy": "uniform", "curriculum.passes": 3}),
        ("ctc", {"decoding.dedup": False}),
        ("glancing", {"decoding.iterations": 3, "training.tune": "embeddings"}),
    ],
)
def test_they_change_no_key(dataset, store, objective, idle):
    def keys(changes):
        recipe = tiny_recipe(NO_TEACHER | {"curriculum.objective": objective} | changes)
        pipeline = Pipeline(recipe, dataset, store)
        graph = pipeline.graph
        assert not any(map(recipe.has_effect, idle))
        return graph.fingerprint, pipeline.workspace.key(graph.scores)

    assert keys(idle) == keys({}) != keys({"decoding.average": 2})


def test_a_model_that_never_trains_n_is_still_scored_by_its_own_decoder(dataset, store):
    def key(objective):
        curriculum = {"stages": [{"steps": 5, "ks": [1]}], "objective": objective}
        pipeline = Pipeline(tiny_recipe(NO_TEACHER | {"curriculum": curriculum}), dataset, store)
        return [pipeline.workspace.key(a) for a in (pipeline.graph.student, pipeline.graph.scores)]

    (model, scores), (same_model, other_scores) = key("cross_entropy"), key("ctc")
    assert model == same_model and scores != other_scores


def test_the_papers_method_has_the_papers_trainer_at_rates_that_suit_it(tmp_path):
    searched = {"training.muon_rate": {"choice": [0.01, 0.02]}, "model.d_model": 128}
    typical = tiny_space(tmp_path, searched).typical
    paper = paper_method(typical, 1600)
    rates = {"training.learning_rate": 0.003, "training.warmup_steps": 200, "model.d_model": 128}
    format_1 = {"version": 1, "training.packing": True}
    earlier = paper_method(tiny_space(tmp_path, format_1 | rates).typical, 1600)
    assert paper.training_spec == earlier.training_spec
    assert "training.muon_rate" in typical.params.keys() - paper.params.keys()


@pytest.mark.parametrize(
    ("key", "values", "deciding", "choices"),
    [
        ("training.muon_rate", [0.01, 0.02], "training.optimiser", ["adam", "muon"]),
        ("model.zero_start", [False, True], "curriculum.start_from_teacher", [False, True]),
    ],
)
def test_a_newer_setting_is_sampled_only_where_it_counts(tmp_path, key, values, deciding, choices):
    space = tiny_space(tmp_path, {key: {"choice": values}, deciding: {"choice": choices}})
    samples = [space.sample(params) for params in space.grid()]
    assert len(samples) == len({sample.fingerprint for sample in samples}) == 3
