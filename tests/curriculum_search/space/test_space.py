import pytest

from curriculum_search.plan import plan
from curriculum_search.policy.baselines import baselines
from curriculum_search.space.reading import READY_MADE_DIR
from curriculum_search.space.space import Space
from tests.support import space_of
from trainers.config.curriculum import Curriculum
from trainers.config.file import pinned_values
from trainers.config.yaml import dump_yaml
from trainers.errors import InputError

BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 8)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("curiculum: {}", "line 2: curiculum: unknown key. Did you mean 'curriculum'"),
        ("model:\n  d_modle: 8", "line 3: model.d_modle: unknown key. Did you mean 'd_model'"),
        ("teacher: {model: {layer: 2}}", "teacher.model.layer: unknown key. Did you mean 'layers'"),
        ("search: {trails: 3}", "search.trails: unknown key. Did you mean 'trials'"),
        ("curriculum: {stages: [{step: 1, ks: [1]}]}", "stages.0.step: .* Did you mean 'steps'"),
        ("curriculum: {window: {choices: [1]}}", "window.choices: .* Did you mean 'choice'"),
        ("curriculum: {window: {min: 1, mx: 2}}", "window.mx: unknown key. Did you mean 'max'"),
        ("model:\n  layers: 1\n  layers: 2", "line 4: model.layers: .* already on line 3"),
        ("model: {layers: two}", "model.layers: found 'two', but it should be a whole number"),
        ("model: {layers: true}", "model.layers: found True"),
        ("model: {dropout: 1.5}", "model.dropout: found 1.5, but it should be less than 1"),
        ("model: 3", "model: found 3, but it should be a section of keys"),
        ("model: {heads: 3}", r"d_model \(128\) must be even and a multiple of heads \(3\)"),
        (
            "curriculum: {pacing: lineal}",
            "should be 'linear', 'logarithmic' or 'exponential' or be a list",
        ),
        ("curriculum: {pacing: [1, 2]}", "make 5 stages, so give 5 shares"),
        ("curriculum: {at_steps: 2000, sat_steps: 900}", r"do not fit in total_steps \(2400\)"),
        ("curriculum: {nat_steps: 9, total_steps: 9}", "both given"),
        ("curriculum: {window: {min: 7, max: 9}}", "wider than the ladder"),
        ("curriculum: {window: {min: 3, max: 1}}", "above max"),
        ("curriculum: {window: {min: 0, max: 2}}", "curriculum.window: found 0"),
        ("curriculum: {pacing: {choice: [linear, cubic]}}", "found 'cubic'"),
        ("decoding: {npd: 4}", "decoding.npd: .* odd; try 3 or 5"),
        ("training: {seed: {min: 1, max: 5}}", "luckiest"),
        ("teacher: {beam: {min: 1, max: 5}}", "teacher.beam: .* should be a whole number"),
        ("model: {dropout: {min: 0, max: 0.5}}\nsearch: {sampler: grid}", "Give it a step"),
        ("search: {confirm_seeds: 1}", "2 or more"),
        (f"curriculum: {{total_steps: {{min: 1, max: {10**20}}}}}", "should be less than"),
        ("version: 4", "format version 4"),
        ("model: {layers: 1", "not valid YAML"),
        ("model:\n\tlayers: 1", "line 3: not valid YAML"),
        (BOMB, "limit of 20,000 values"),
        (f"{BOMB}? *i\n: 1", "a key is a word"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 1000}]", "or 4 MB"),
        ("model: &m {d_model: *m}", "alias is inside its own anchor"),
        ("model: {[[1]]: 4}", "line 2: a key is a word"),
        ("model: {length_predictor: !!bool maybe}", "not valid YAML"),
        ("...\n%YAML 1.3\n---", "not valid YAML"),
        ('version: "1"', "version: found '1', but it should be 3"),
        (
            "curriculum: {total_steps: 400, at_steps: &a {min: 0, max: 40000}, sat_steps: *a}",
            "do not fit in total_steps .* narrow the ranges",
        ),
        ("#" * 2**20, "limit of 1 MB"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_names_the_file_the_place_and_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"space\.yaml.*{message}"):
        space_of(tmp_path, f"data: demo\n{text}\n")


def test_a_misspelt_data_key(tmp_path):
    with pytest.raises(InputError, match=r"data\.vaild: unknown key. Did you mean 'valid'"):
        space_of(tmp_path, "data: {source: de, target: en, train: a, vaild: b}")


def test_yaml_as_people_type_it(tmp_path):
    text = "\ufeffdata: {source: no, target: en, train: a, valid: b}\r\n"
    text += "training: {learning_rate: 1e-3}\r\nmodel:\r\n"
    recipe = space_of(tmp_path, text).fixed_recipe()
    assert (recipe.data.source, recipe.training.learning_rate) == ("no", 0.001)


def test_overrides_and_the_datas_folder(tmp_path):
    overrides = ["curriculum.window=3", "curriculum.ks=[2, 4]", "training.learning_rate=1e-3"]
    (tmp_path / "multi30k").mkdir()
    recipe = Space.load("multi30k-reference", tmp_path, overrides).fixed_recipe()
    assert (recipe.curriculum.window, recipe.curriculum.ks) == (3, (2, 4))
    assert recipe.data.train == tmp_path / "multi30k" / "train"
    with pytest.raises(InputError, match=r"--set: model\.layer: unknown key"):
        Space.load("demo", None, ["model.layer=3"])


def test_a_value_with_no_effect_is_not_sampled(tmp_path):
    space = space_of(
        tmp_path,
        """data: demo
curriculum:
  base: {min: 1.5, max: 1.7, step: 0.1}
  pacing: {choice: [linear, logarithmic]}
  sat_steps: {choice: [0, 600]}
""",
    )
    assert [list(params.values()) for params in space.grid()] == [
        [0],
        [600, "linear"],
        *([600, "logarithmic", base] for base in (1.5, 1.6, 1.7)),
    ]


def test_size_counts_distinct_samples_that_make_sense(tmp_path):
    text = """data: demo
curriculum: {ks: [4], window: {min: 1, max: 4}, pacing: {choice: [linear, [1, 1]]}}
"""
    # Windows 1, 2 and 3 with linear pacing; two equal shares fit only window 2, and equal linear.
    assert space_of(tmp_path, text).size == 3


def test_a_range_of_npd_skips_its_even_values(tmp_path):
    assert space_of(tmp_path, "data: demo\ndecoding: {npd: {min: 1, max: 7}}").size == 4


def test_the_teacher_takes_fixed_values_but_no_range_and_no_seed(tmp_path):
    space = space_of(
        tmp_path,
        """data: demo
model: {d_model: 64, layers: {choice: [4, 6]}, heads: 2}
training: {seed: 7, batch_tokens: 99}
teacher: {model: {heads: 8}}
""",
    )
    (teacher,) = {sample.recipe.teacher for sample in space.distinct_samples}
    assert (teacher.model.d_model, teacher.model.layers, teacher.model.heads) == (64, 2, 8)
    assert (teacher.training.seed, teacher.training.batch_tokens) == (1, 99)


@pytest.mark.parametrize("path", sorted(READY_MADE_DIR.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_ready_made_space_can_be_planned(path):
    assert plan(Space.load(path.stem))["steps"] > 0


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        ("iwslt14-de-en", (80_000, 240_000, 320_000)),
        ("iwslt16-en-de", (80_000, 240_000, 320_000)),
        ("wmt14-de-en", (160_000, 320_000, 640_000)),
        ("wmt14-en-de", (160_000, 320_000, 640_000)),
    ],
)
def test_the_papers_spaces_include_its_schedule(name, phases):
    at, sat, nat = phases
    papers = Curriculum(at_steps=at, sat_steps=sat, nat_steps=nat, window=2, pacing="linear")
    assert papers.schedule() in {
        sample.training_spec.schedule for sample in Space.load(name).distinct_samples
    }


def test_the_ablation_has_twelve_pairings_and_direct_transfer():
    space = Space.load("paper-ablation")
    assert space.size == 12
    direct = baselines(space.typical)["Direct Transfer"]
    assert direct.training_spec.schedule.stage_tuples() == [(80_000, (1,)), (560_000, ("N",))]


def test_an_export_follows_an_edit_of_its_ks_and_an_older_one_is_warned_of(tmp_path):
    recipe = space_of(tmp_path, "data: demo\ncurriculum: {sat_steps: 75}").fixed_recipe()
    for values, steps in (
        (pinned_values(recipe, {}), [25, 25, 25]),
        (recipe.resolved(), [15, 15, 45]),
    ):
        values["curriculum"]["ks"] = [2, 4]
        found = plan(space_of(tmp_path, dump_yaml(values)))
        assert [stage["end"] - stage["start"] for stage in found["stages"][1:-1]] == steps
        assert ("gives them 15, 15, 45 steps" in "".join(found["warnings"])) == (45 in steps)
