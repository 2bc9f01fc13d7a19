import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tiny_recipe
from trainers.training.trajectory import Trajectory


def path(changes=None):
    return Trajectory.of_student(tiny_recipe(changes))


def test_learning_rate():
    changes = {"training.warmup_steps": 4, "training.learning_rate": 1.0, "training.cooldown": 0.25}
    rates = path(changes | {"curriculum.total_steps": 36})
    assert [rates.learning_rate(step) for step in (0, 1, 3, 15)] == [0.25, 0.5, 1, 0.5]
    assert rates.learning_rate(35) == pytest.approx(1 / 3 / 10)


@pytest.mark.parametrize(
    ("changes", "shared"),
    [
        ({"decoding.npd": 7, "decoding.dedup": False, "curriculum.base": 3.0}, 40),
        ({"curriculum.pacing": [1, 1, 1]}, 40),
        ({"curriculum.total_steps": 80}, 34),  # up to the cool-down
        ({"training.cooldown": 0.5, "teacher.training.cooldown": 0.15}, 20),
        ({"model.copy": "uniform"}, 18),  # up to the first step that trains N
        ({"curriculum.window": 1}, 10),
        ({"curriculum.at_steps": 4}, 4),
        ({"training.seed": 2}, 0),
        ({"training.label_smoothing": 0.0}, 0),
        ({"training.distillation": False}, 0),
        ({"teacher.beam": 3}, 0),
    ],
)
def test_a_name_covers_what_the_steps_so_far_did(changes, shared):
    one, other = path(), path(changes)
    assert one.shared_steps(other) == other.shared_steps(one) == shared
    assert [one.name_at(s) == other.name_at(s) for s in range(1, 41)] == [
        s <= shared for s in range(1, 41)
    ]


stage = st.fixed_dictionaries(
    {"steps": st.integers(1, 4), "ks": st.sampled_from([[1], [1], ["N"], [1, "N"]])}
)
paths = st.fixed_dictionaries(
    {
        "curriculum.stages": st.lists(stage, min_size=1, max_size=4),
        "training.cooldown": st.sampled_from([0.0, 0.3]),
        "teacher.training": st.just({"cooldown": 0.0}),
        "model.copy": st.sampled_from(["prefix", "uniform"]),
    }
).map(path)


@given(paths, paths)
def test_shared_steps_are_the_steps_with_one_name(one, other):
    steps = range(1, min(one.steps, other.steps) + 1)
    assert one.shared_steps(other) == sum(one.name_at(s) == other.name_at(s) for s in steps)


def test_names_are_stable():
    """Stores are found by these. A change here has to come with a new NUMERICS_VERSION."""
    assert path().name == "2e771460058a1bfd5404f8b5"
