"""An export's teacher, and `export --set`."""

import pytest

from curriculum_search.export import export_recipe, override_export, parse_export_warnings
from curriculum_search.export.teacher import without_following_sizes
from curriculum_search.space.space import Space
from curriculum_search.space.starter import CPU_PRESET, GPU_PRESETS, rate_for_width
from curriculum_search.study.study import Study
from tests.support import PLAIN_SEARCH, cli, plugins, small_corpus, space_of, tiny_recipe
from trainers.config.file import pinned_values
from trainers.config.yaml import dump_yaml
from trainers.errors import InputError
from trainers.pipeline.graph import ArtefactGraph

WIDER = ["model.d_model=64", "model.d_hidden=128"]
CORPUS = {"source": "xx", "target": "yy", "train": "/old/train", "valid": "/old/valid"}
DIGESTS = {"train": "abc"}


def plain_export(changes=None):
    recipe = tiny_recipe(changes).sized(2.1)
    values = without_following_sizes(pinned_values(recipe, DIGESTS), recipe)
    return dump_yaml(values, "Exported by curriculum-search: trial 0\nIt scored 30 BLEU there.")


@pytest.fixture
def changed(tmp_path, monkeypatch):
    """A function that returns a changed export's recipe, and all that is said about it."""
    monkeypatch.chdir(tmp_path)

    def change(assignments, study=None, **options):
        text, notes = override_export(plain_export(study), assignments, **options)
        said = "\n".join([*notes, *parse_export_warnings(text)])
        return space_of(tmp_path, text).fixed_recipe(), said

    return change


def rates(training):
    return training.learning_rate, training.muon_rate


@pytest.mark.parametrize(
    ("study", "width", "depths"),
    [
        ({}, 64, (3, 3)),
        ({"teacher.model.d_model": 32}, 32, (3, 3)),
        ({"teacher.model.heads": 4}, 16, (3, 3)),
        ({"teacher.model.layers": 2}, 64, (2, 2)),
        ({"model.decoder_layers": 2}, 64, (3, 2)),
        ({"model.decoder_layers": 2, "teacher.model.layers": 1}, 64, (1, 1)),
    ],
)
def test_a_plain_exports_teacher_is_the_same_and_follows_an_edit(tmp_path, study, width, depths):
    space = space_of(tmp_path, plain_export(study))
    assert space.fixed_recipe().teacher == tiny_recipe(study).teacher
    assert space.typical.fingerprint == ArtefactGraph(tiny_recipe(study)).fingerprint
    edited = Space.load(str(space.file.path), None, [*WIDER, "model.layers=3"]).fixed_recipe()
    assert (edited.teacher.model.d_model, edited.teacher.model.depths) == (width, depths)


def test_the_teacher_and_the_rates_follow_the_student(changed):
    study = {"teacher.model.dropout": 0.3, "teacher.training.learning_rate": 0.01}
    assignments = [*WIDER, "training.batch_tokens=512", "model.dropout=0.2", "training.seed=5"]
    recipe, said = changed(assignments, study)
    teacher = recipe.teacher
    assert teacher.model.architecture == recipe.model.architecture
    assert (teacher.training.batch_tokens, teacher.model.dropout) == (512, 0.3)
    assert teacher.training.seed == 1
    assert (rates(recipe.training), rates(teacher.training)) == ((0.005, 0.005), (0.0025, 0.005))
    assert "teacher.model.d_model 16 → 64" in said and "training.learning_rate 0.02 → 0.005" in said
    assert "Warning" not in said


@pytest.mark.parametrize(
    ("assignments", "study", "student", "teacher"),
    [
        (["training.learning_rate=0.007"], {}, (0.007, 0.005), (0.007, 0.005)),
        (["teacher.training.muon_rate=0.1"], {}, (0.005, 0.005), (0.005, 0.1)),
        ([], {"teacher.model.d_model": 32}, (0.005, 0.005), (0.02, 0.02)),
        (["teacher.model=null"], {"teacher.model.d_model": 32}, (0.005, 0.005), (0.01, 0.01)),
        (["teacher.model.d_model=32", "training.muon_rate=0.1"], {}, (0.005, 0.1), (0.01, 0.01)),
        (["training={batch_tokens: 512}"], {}, (0.0025, 0.005), (0.005, 0.005)),
        (["model.d_model=8"], {"training.learning_rate": 0.003}, (0.006, 0.02), (0.006, 0.02)),
    ],
)
def test_each_rate_follows_its_own_models_width(changed, assignments, study, student, teacher):
    recipe, _ = changed([*WIDER, *assignments], study)
    assert (rates(recipe.training), rates(recipe.teacher.training)) == (student, teacher)


@pytest.mark.parametrize("key", ["learning_rate", "muon_rate"])
def test_the_rates_rule_agrees_with_the_starters_presets(key):
    for preset in GPU_PRESETS.values():
        rate = rate_for_width(key, getattr(CPU_PRESET, key), preset.d_model / CPU_PRESET.d_model)
        assert rate == pytest.approx(getattr(preset, key), rel=0.2)


IN_STEPS = {"curriculum": {"stages": [{"steps": 10, "ks": [1]}, {"steps": 20, "ks": ["N"]}]}}
WITH_REST = {"curriculum": {"total_steps": 30, "stages": [{"steps": 10, "ks": [1]}, {"ks": ["N"]}]}}


@pytest.mark.parametrize(
    ("assignments", "study", "phases"),
    [
        (["total_steps=400"], {}, (100, 120, 180)),
        (["total_steps=10"], {}, (2, 4, 4)),
        (["total_steps=400", "at_steps=7"], {}, (7, 120, 273)),
        (["total_steps=400", "at_share=0.5"], {}, (200, 120, 80)),
        (["nat_steps=100"], {}, (10, 12, 100)),
        (["total_steps=1000"], IN_STEPS, (333, 0, 667)),
        (["total_steps=1000"], WITH_REST, (333, 0, 667)),
        (["stages.0.share=0.5", "stages.1.steps=null"], IN_STEPS, (15, 0, 15)),
    ],
)
def test_the_schedule_keeps_its_proportions(changed, assignments, study, phases):
    recipe, said = changed([f"curriculum.{assignment}" for assignment in assignments], study)
    assert recipe.schedule.phases("N") == phases
    assert f"The schedule is now {phases[0]} steps at k = 1" in said and "no effect" not in said


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, (40, 5, 5)),
        ({"warmup": True}, (40, 50, 5)),
        ({"teacher": True, "warmup": True}, (400, 50, 50)),
    ],
)
def test_the_teacher_and_the_warm_up_are_lengthened_on_request(changed, options, steps):
    recipe, said = changed(["curriculum.total_steps=400"], **options)
    teacher = recipe.teacher
    assert (teacher.steps, recipe.training.warmup_steps, teacher.training.warmup_steps) == steps
    assert ("The teacher still trains for 40 steps" in said) == (teacher.steps == 40)


def test_another_corpus_leaves_behind_what_was_the_old_ones(changed, tmp_path):
    small_corpus(tmp_path / "new")
    data = CORPUS | {"distilled": "/old/distilled", "valid": str(tmp_path / "new/valid")}
    study = {"data": data, "teacher.path": "/old/model", "curriculum.objective": "ctc"}
    recipe, said = changed(["data.vocab_size=600"], study)
    assert recipe.data.digests == DIGESTS and recipe.curriculum.model_extra["upsample"] == 2.25

    recipe, said = changed(["data.train=train"], study, data_folder=tmp_path / "new")
    assert recipe.data.train == tmp_path / "new/train"
    assert not recipe.data.digests and not recipe.data.distilled
    assert recipe.curriculum.model_extra["upsample"] == "auto"
    assert "keeps data.valid and teacher.path" in said

    recipe, said = changed(["data.train=new/train", "data.source=yy", "data.target=xx"], study)
    assert not recipe.teacher.path and not recipe.data.valid
    assert "data: data.digests, data.distilled, teacher.path, data.valid." in said


def test_another_objective_keeps_only_the_chosen_settings(changed):
    study = {"curriculum.objective": "ctc", "curriculum.bigram_share": 0.2}
    recipe, _ = changed(["curriculum.objective=ctc_glancing"], study)
    settings = recipe.curriculum.model_extra
    assert (settings["bigram_share"], settings["upsample"]) == (0.2, "auto")


@pytest.mark.parametrize(
    ("assignments", "study", "warning"),
    [
        (["model.d_model=64"], {}, "model.d_hidden is still 32"),
        (WIDER, {"teacher.model.d_model": 32}, "smaller than the student: 1+1 layers of width 32"),
        (WIDER, {"teacher.path": "/old/model"}, "The teacher is still /old/model"),
        (["curriculum.window=3"], IN_STEPS, "curriculum.window has no effect"),
        (
            ["curriculum.total_steps=60", "curriculum.stages.0.steps=1"],
            IN_STEPS,
            "steps has no eff",
        ),
    ],
)
def test_what_may_not_be_meant_gets_a_warning(changed, assignments, study, warning):
    assert warning in changed(assignments, study)[1]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.d_modle=64", "model.d_modle: unknown key. Did you mean 'd_model'"),
        ("model.d_modle=null", "model.d_modle: there is no such key"),
        ("model.d_model", "expected key.path=value"),
        ("model.d_model=wide", "model.d_model: found 'wide', but it should be a whole number"),
        ("model.d_model=51", r"recipe: model: d_model \(51\) must be even"),
        ("model.d_model={choice: [32, 64]}", "this is a range"),
        ("curriculum.total_steps=0", "total_steps: found 0"),
        ("curriculum.total_steps=1e3", "should be a whole number"),
        (f"curriculum.total_steps={10**400}", "should be less than"),
        ("curriculum=3", "should be a section of keys"),
        ("data={source: xx, target: yy, train: missing}", "data.train: Found neither"),
        ("start_from=missing", "start_from: "),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_assignment_is_explained(changed, assignment, message):
    with pytest.raises(InputError, match=message):
        changed([assignment])


def test_the_steps_are_given_in_one_way(changed):
    with pytest.raises(InputError, match="each give the steps"):
        changed(["curriculum.total_steps=80"], scale=2)


@pytest.mark.slow
def test_a_studys_export_is_grown_and_trained(search, tmp_path):
    cosine = plugins(tmp_path, "cosine") | {"curriculum.pacing": "cosine"}
    study = Study.open(search(PLAIN_SEARCH | cosine).out)
    plain = export_recipe(study, study.trials[0])
    assert "It scored" in plain
    assert space_of(tmp_path, plain).typical.fingerprint == study.trials[0].sample.fingerprint

    path = tmp_path / "large.yaml"
    export = "export", study.out, "-o", path, "--trust-plugins"
    said = cli(*export, "--set=model.d_model=32", "--set=curriculum.total_steps=20").stderr
    assert "teacher.model.d_model 16 → 32" in said
    text = path.read_text()
    assert "It scored" not in text and "a changed copy of trial 0" in text
    cli(*export, "--set=model.d_model=33", status=2)
    assert path.read_text() == text

    cli("train", path, "--out", tmp_path / "model")
    trained = Space.load(str(tmp_path / "model" / "recipe.yaml")).fixed_recipe()
    assert (trained.teacher.model.d_model, trained.schedule.steps) == (32, 20)
    refused = cli(*export, f"--set=start_from={tmp_path / 'model'}", status=2)
    assert "model.d_model is 32, not 16" in refused.stderr
