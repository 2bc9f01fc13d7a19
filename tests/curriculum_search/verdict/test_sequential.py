import pytest

from benchmarks.simulate_verdicts import Simulation
from curriculum_search.space.settings import AUTO_SEED_COUNTS
from curriculum_search.verdict.statistics import Lead, maximin_winner, next_seed_counts


def lead_of(score):
    """With a standard error of 1, and a margin of 4."""
    return Lead(score, score - 4, score + 4, 4.8416)


@pytest.mark.parametrize(
    ("score", "seeds", "wanted"),
    [(5, 2, None), (3, 2, 3), (0.5, 2, None), (3, 4, 6), (1, 4, None), (3, 6, None)],
)
def test_a_rival_goes_on_while_its_gap_is_neither_clear_nor_hopeless(score, seeds, wanted):
    found = next_seed_counts(
        {"a": seeds, "b": seeds, "c": 2}, "a", {"b": lead_of(score)}, AUTO_SEED_COUNTS
    )
    assert found == (dict.fromkeys("ab", wanted) if wanted else {})


def test_one_that_dropped_out_cannot_win_until_it_has_caught_up():
    scores = {"a": {1: 1, 2: 1, 3: 1}, "b": {1: 2, 2: 2}, "c": {1: 0, 2: 0, 3: 0}}
    assert maximin_winner(scores, {"a": 3, "b": 2, "c": 3}) == "a"
    assert next_seed_counts({"a": 3, "b": 2}, "a", {"b": lead_of(-1)}, AUTO_SEED_COUNTS) == {
        "a": 3,
        "b": 3,
    }


def test_a_runner_up_gets_more_seeds_only_to_catch_up():
    assert next_seed_counts({"a": 2, "b": 2}, "a", {"b": lead_of(3)}, AUTO_SEED_COUNTS, ["b"]) == {}
    wanted = next_seed_counts({"a": 4, "b": 2}, "a", {"b": lead_of(-1)}, AUTO_SEED_COUNTS, ["b"])
    assert wanted == {"a": 4, "b": 4}


def test_an_untested_lead_gets_another_look_if_seeds_would_help():
    seeds = {"a": 2, "b": 2}
    assert next_seed_counts(seeds, "a", {"b": Lead(1, seeds_needed=3)}, AUTO_SEED_COUNTS) == {
        "a": 3,
        "b": 3,
    }
    assert next_seed_counts(seeds, "a", {"b": Lead(1, sentences_needed=30)}, AUTO_SEED_COUNTS) == {}


@pytest.mark.parametrize("looks", [AUTO_SEED_COUNTS, (3,)], ids=["auto", "3"])
@pytest.mark.parametrize("noise", [(0.3, 0.0), (0.15, 0.25)])
def test_simulated_studies_seldom_invent_a_lead(noise, looks):
    assert Simulation(*noise, looks).claims(advantage=0, studies=1000)[0] <= 0.05


def test_a_lead_of_eleven_is_found_through_the_demos_noise():
    assert Simulation(2, 1.5).claims(advantage=11, studies=100)[0] >= 0.9
