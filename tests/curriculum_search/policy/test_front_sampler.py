"""Choosing what to time and to train in a search of the front."""

import random

import numpy as np
import pytest

from benchmarks.replay_front import Table, our_search, random_search
from curriculum_search.policy.search import settings_subspace
from curriculum_search.policy.time_model import cost_terms, predict_times, samples_to_time
from curriculum_search.space.space import Space
from curriculum_search.space.starter import Starter, command_line_settings
from tests.support import small_corpus, tiny_space
from trainers.errors import InputError

SIZES = [{"d_model": 16, "d_hidden": 32}, {"d_model": 32, "d_hidden": 96}]


@pytest.mark.parametrize("pair", ["zh-en", "ru-en", "sw-en"])
def test_15_trials_find_as_much_of_the_front_as_60_random_ones(corpora, pair):
    table = Table(corpora / "nmt-hpo" / pair)
    ours, at_random = (
        np.mean([table.share_of_front(search(table, count, random.Random(n))) for n in range(8)])
        for search, count in ((our_search, 15), (random_search, 60))
    )
    assert ours >= max(at_random, 0.96)


def test_a_few_timings_predict_every_samples_time():
    samples = settings_subspace(Space.load("multi30k-front")).distinct_samples
    coefficients = np.array([0.1, 0.05, 1e-6, 0.2, 0.1, 1e-6, 1e-3, 0.05])

    def true_time(sample):
        return coefficients @ cost_terms(sample) * (1 if sample.recipe.decoding.k == 1 else 2)

    timed = [(sample, true_time(sample)) for sample in samples_to_time(samples)]
    assert len(timed) <= len(samples) // 4
    assert predict_times(samples, timed) == pytest.approx([*map(true_time, samples)], rel=0.01)


def test_a_sections_choice_sets_its_keys_together_and_leaves_the_teacher(tmp_path):
    first = [{"model": {"d_model": 32}}]
    changes = {"model": {"choice": SIZES, "layers": 1}, "search.start_with": first}
    space = tiny_space(tmp_path, changes)
    sizes = [recipe.model.model_dump(include={*SIZES[0]}) for recipe in space.recipes[1:]]
    assert sizes == SIZES and len({recipe.teacher for recipe in space.recipes}) == 1
    assert space.initial_samples[0].recipe.model.d_hidden == 96


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"choice": [16, 32]}}, "sets no keys"),
        ({"model": {"choice": [{"d_modle": 16}]}}, "d_modle"),
        ({"model": {"choice": SIZES, "d_model": {"choice": [8]}}}, "also a range"),
        ({"training": {"choice": [{"seed": 1}, {"seed": 2}]}}, "seed cannot be searched"),
        ({"search": {"cost": "latency", "sampler": "grid"}}, "its own sampler"),
        ({"search": {"cost": "latency", "baselines": {"a": {}}}}, "search.start_with"),
    ],
)
def test_a_wrong_choice_or_front_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_space(tmp_path, changes)


@pytest.mark.parametrize("gpu", [False, True])
def test_the_starter_searches_sizes_depths_ks_and_beams(tmp_path, gpu):
    settings = command_line_settings(small_corpus(tmp_path), tmp_path, ["search.cost=throughput"])
    space = Starter.read(settings, gpu).space()
    recipes = [sample.recipe for sample in settings_subspace(space).distinct_samples]
    assert {recipe.decoding.k for recipe in recipes} == {1, 2, 4, "N"}
    assert {recipe.beam for recipe in recipes} == {1, 2, 4}
    assert len({(recipe.model.d_model, recipe.model.depths) for recipe in recipes}) >= 12
    assert space.schedule_keys and not space.search.has_baselines
