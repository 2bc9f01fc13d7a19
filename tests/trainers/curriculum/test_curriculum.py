import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainers.config.curriculum import Curriculum
from trainers.curriculum.schedule import Schedule
from trainers.curriculum.window import window_stages

S = 240_000
TABLE_3 = {
    "linear": lambda i: min(2 ** (math.floor(4 * i / S) + 1), 16),
    "logarithmic": lambda i: min(2 ** (math.floor(math.log(4 * i / S + 1, 1.5) + 1e-12) + 1), 16),
    "exponential": lambda i: min(2 ** math.floor(1.5 ** (4 * i / S)), 16),
}


def sat_alone(pacing):
    return Curriculum(pacing=pacing, window=1, at_steps=0, sat_steps=S, nat_steps=0).schedule()


@pytest.mark.parametrize(
    ("pacing", "starts"),
    [
        ("linear", [0, 60_000, 120_000, 180_000]),
        ("logarithmic", [0, 30_000, 75_000, 142_500]),
        ("exponential", [0, 102_571, 162_571, 205_142]),
    ],
)
def test_table_3(pacing, starts):
    schedule = sat_alone(pacing)
    assert [stage.start for stage in schedule.stages] == starts
    for step in {*range(0, S, 997), *starts, *(start - 1 for start in starts[1:]), S - 1}:
        assert schedule.at(step).ks == (TABLE_3[pacing](step),)


def test_window_stages():
    ks = [2, 4, 8, 16]
    assert window_stages(ks, 1) == [(2,), (4,), (8,), (16,)]
    assert window_stages(ks, 2) == [(1, 2), (2, 4), (4, 8), (8, 16), (16, "N")]
    assert window_stages(ks, 3) == [(1, 2, 4), (2, 4, 8), (4, 8, 16), (8, 16, "N")]
    assert window_stages(ks, 6) == [(1, 2, 4, 8, 16, "N")]


def test_phases_default_to_the_papers_proportions():
    assert Curriculum(total_steps=640_000).phases() == (80_000, 240_000, 320_000)
    assert Curriculum(nat_steps=320_000).phases() == (80_000, 240_000, 320_000)


def test_direct_transfer_and_nat_from_scratch():
    assert Curriculum(sat_steps=0).schedule().stage_tuples() == [(300, (1,)), (2100, ("N",))]
    assert Curriculum(sat_steps=0, at_steps=0).schedule().stage_tuples() == [(2400, ("N",))]


def test_own_shares():
    curriculum = Curriculum(window=1, pacing=[3, 2, 1, 1], at_steps=0, sat_steps=700, nat_steps=0)
    assert curriculum.schedule().stage_tuples() == [
        (300, (2,)),
        (200, (4,)),
        (100, (8,)),
        (100, (16,)),
    ]


def test_own_stages_replace_everything_else():
    stages = [{"steps": 500, "ks": [1]}, {"steps": 900, "ks": ["N", 4, 1]}]
    curriculum = Curriculum(stages=stages, window=99)
    assert curriculum.schedule().stage_tuples() == [(500, (1,)), (900, (1, 4, "N"))]
    assert curriculum.resolved().keys() == {"stages", "objective", "start_from_teacher"}


def test_a_stage_that_is_never_reached_is_left_out():
    curriculum = Curriculum(window=1, pacing="exponential", base=1.4)  # 1.4 ** 4 < 4
    assert not curriculum.schedule().trains(16)
    assert curriculum.schedule().steps == 2400


def test_spelling_does_not_matter():
    assert Schedule.of([(3, [1]), (0, [8]), (4, [1, 1])]) == Schedule.of([(7, [1])])


@given(
    pacing=st.sampled_from(list(TABLE_3)),
    window=st.integers(1, 6),
    base=st.floats(1.01, 4),
    phases=st.tuples(st.integers(0, 999), st.integers(0, 999), st.integers(1, 999)),
)
def test_stages_fill_the_phases_and_survive_being_spelt_out(pacing, window, base, phases):
    at, sat, nat = phases
    curriculum = Curriculum(
        pacing=pacing, window=window, base=base, at_steps=at, sat_steps=sat, nat_steps=nat
    )
    assert sum(steps for steps, _ in curriculum.sat_stages()) == sat
    assert curriculum.schedule().steps == at + sat + nat
    assert Curriculum(**curriculum.resolved()).schedule() == curriculum.schedule()
    assert curriculum.scaled(3).phases() == (3 * at, 3 * sat, 3 * nat)
