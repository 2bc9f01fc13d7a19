"""Whatever is written in a space, it gives a plan and samples, or is refused with a message."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.samplers import RandomSampler

from curriculum_search.plan import plan
from curriculum_search.policy.sampler import OptunaHistory
from curriculum_search.space.reading import SEARCHABLE_SECTIONS
from curriculum_search.space.settings import SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial
from trainers.config.file import RecipeFile, make_paths_absolute
from trainers.config.sections import TeacherSettings
from trainers.data.settings import DataConfig
from trainers.errors import InputError

SECTIONS = SEARCHABLE_SECTIONS | {
    "data": DataConfig,
    "teacher": TeacherSettings,
    "search": SearchSettings,
}
KEYS = [
    f"{name}.{key}"
    for name, section in SECTIONS.items()
    for key in RecipeFile(Path(), {}).fields_of(section)
]
KEYS += [*SECTIONS, "version", "plugins", "teacher.model.d_model", "teacher.training.seed"]
ODD_NUMBERS = ["4000000000", "0.3333333333333333", "1e-320", "1e308", ".inf", ".nan", "9" * 400]
NUMBERS = st.sampled_from(["0", "1", "2", "3", "-1", "40000", "0.5", *ODD_NUMBERS])
WORDS = st.sampled_from(
    [
        *["N", "linear", "ctc", "auto", "demo", "meta", "grid", "true", "null", "~x", "''"],
        *["2001-01-01", "2001-99-99", "0x10", "*a", '"1"', '"\\0"', "!!bool maybe", "&a [*a]"],
        *["!!binary aGk=", "!!set {a}", "{[[1]]: 4}", "{1: 2}", "{null: 1}", "{<<: 1}"],
        *["{steps: 5, ks: [N]}", "{source: a, target: [b]}"],
    ]
)
VALUES = st.recursive(
    NUMBERS | WORDS,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]"),
        st.lists(inner, max_size=3).map(lambda items: f"{{choice: [{', '.join(items)}]}}"),
    ),
    max_leaves=4,
)
INTERVALS = st.builds(
    "{{min: {}, max: {}{}}}".format,
    NUMBERS,
    NUMBERS,
    st.sampled_from(["", ", log: true"]) | NUMBERS.map(", step: {}".format),
)
BASE = b"data: {source: de, target: en, train: a}\ncurriculum: {total_steps: 400}"


def planned(changes):
    file = RecipeFile.parse(BASE, Path("space.yaml"))
    for key, value in changes.items():
        file.override(f"{key}={value}")
    make_paths_absolute(file, Path(), Path())
    plan(space := Space(file))
    return space


def tell_optuna(space):
    samples = space.distinct_samples[:3]
    trials = [Trial(n, "search", s.params, s.recipe, state="failed") for n, s in enumerate(samples)]
    (history := OptunaHistory(space)).update(trials, [])
    return history


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES | INTERVALS, min_size=1, max_size=2))
def test_a_generated_space_gives_a_plan_or_a_message(changes):
    try:
        space = planned(changes)
    except InputError as error:
        assert str(error).startswith(("space.yaml", "--set", "/"))
    else:
        assert len(tell_optuna(space).study.trials) == len(space.distinct_samples[:3])


def test_a_step_of_a_third_gives_four_values():
    space = planned({"training.cooldown": "{min: 0, max: 1, step: 0.3333333333333333}"})
    history, sampler = tell_optuna(space), RandomSampler(0)
    drawn = {history.suggest(sampler, {})["training.cooldown"] for _ in range(30)}
    assert sorted(drawn) == pytest.approx([0, 1 / 3, 2 / 3, 1]) and space.size == 4
