import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import PAPERS, tiny_recipe
from trainers.pipeline.graph import ArtefactGraph


def student(changes=None):
    return ArtefactGraph(tiny_recipe(PAPERS | (changes or {}))).student


def name_at(model, step):
    return model.training_spec.hash_at(model._prefix, step)


def test_learning_rate():
    changes = {"training.warmup_steps": 4, "training.learning_rate": 1.0, "training.cooldown": 0.25}
    rates = student(changes | {"curriculum.total_steps": 36}).training_spec
    assert [rates.learning_rate(step) for step in (0, 1, 3, 15)] == [0.25, 0.5, 1, 0.5]
    assert rates.learning_rate(35) == pytest.approx(1 / 3 / 10)
    flat = student(
        changes | {"curriculum.total_steps": 36, "training.flat_rate": True}
    ).training_spec
    assert [flat.learning_rate(step) for step in (0, 3, 26, 31)] == [0.25, 1, 1, 0.5]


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
        ({"training.muon_rate": 0.5}, 40),
        ({"training.seed": 2}, 0),
        ({"training.label_smoothing": 0.0}, 0),
        ({"training.distillation": False}, 0),
        ({"teacher.beam": 3}, 0),
    ],
)
def test_a_name_covers_what_the_steps_so_far_did(changes, shared):
    one, other = student(), student(changes)
    assert one.shared_steps(other) == other.shared_steps(one) == shared
    assert [name_at(one, s) == name_at(other, s) for s in range(1, 41)] == [
        s <= shared for s in range(1, 41)
    ]


stage = st.fixed_dictionaries(
    {"steps": st.integers(1, 4), "ks": st.sampled_from([[1], [1], ["N"], [1, "N"]])}
)
students = st.fixed_dictionaries(
    {
        "curriculum.stages": st.lists(stage, min_size=1, max_size=4),
        "training.cooldown": st.sampled_from([0.0, 0.3]),
        "teacher.training": st.just({"cooldown": 0.0}),
        "model.copy": st.sampled_from(["prefix", "uniform"]),
    }
).map(student)


@given(students, students)
def test_shared_steps_are_the_steps_with_one_name(one, other):
    steps = range(1, min(one.training_spec.steps, other.training_spec.steps) + 1)
    assert one.shared_steps(other) == sum(name_at(one, s) == name_at(other, s) for s in steps)


def test_names_are_stable():
    """Model folders hold these. A change here has to come with a new NUMERICS_VERSION."""
    assert student().fingerprint == "2e771460058a1bfd5404f8b5"
