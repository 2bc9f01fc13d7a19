"""What a recipe takes from its corpus, and what a file of an earlier format means."""

import json
import unicodedata
from itertools import islice
from pathlib import Path

import pytest

from curriculum_search.policy.baselines import baselines
from tests.support import FIXTURES, tiny_recipe, tiny_space, write_table
from trainers.config.file import RecipeFile
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.data.settings import DataConfig
from trainers.errors import InputError
from trainers.inputs import check_length_settings

TOY = list(islice(demo_pairs("train"), 300))
FORMAT_1 = FIXTURES / "format-1-defaults.json"


def text_of(folder, train, valid=TOY[280:], **settings):
    paths = {"train": write_table(folder / "a", train), "valid": write_table(folder / "b", valid)}
    return load_text(DataConfig(source="xx", target="yy", vocab_size=400, **paths | settings))


def test_sources_of_validation_and_test_leave_training_however_they_are_typed(tmp_path):
    copies = [TOY[280], (f"{TOY[281][0].upper()} !", "el"), (f"«{TOY[270][0]}»", "la")]
    test = write_table(tmp_path / "c", TOY[270:280])
    text = text_of(tmp_path, TOY[:200] + copies, test=test)
    assert [*text.training()] == TOY[:200] and not text.notes.warnings
    assert text.splits["train"]["dropped"] == {"in_valid_or_test": 3}
    kept = text_of(tmp_path, TOY[:200] + copies, test=test, drop_overlap=False)
    assert kept.splits["train"]["pairs"] == 203 and "3 of its pairs" in kept.notes.warnings[0]
    with pytest.raises(InputError, match="none is left to train on"):
        text_of(tmp_path, TOY[280:])


def test_training_normalises_sources_and_leaves_targets(tmp_path):
    accents = unicodedata.normalize("NFD", "kä\u00adpa\u00a0ta")
    assert [*text_of(tmp_path, [(accents, "el\u00a0!")]).training()] == [("käpa ta", "el\u00a0!")]


@pytest.mark.parametrize(("ending", "tokenizer"), [(".", "13a"), (" .", "none"), ("字" * 40, "zh")])
def test_bleus_tokenizer_follows_the_references(tmp_path, ending, tokenizer):
    valid = [(source, target + ending) for source, target in TOY[280:]]
    text = text_of(tmp_path, TOY[:200], valid)
    assert text.bleu_tokenizer == tokenizer and not text.notes.warnings


@pytest.mark.parametrize("objective", ["ctc", "dag"])
def test_upsample_is_sized_so_that_the_corpus_fits(tmp_path, store, caplog, objective):
    pairs = [(s, f"{t} {t} {t}") for s, t in TOY[:280]]
    dataset = prepare(text_of(tmp_path, pairs, target_output=False), store)
    recipe = tiny_recipe({"curriculum.objective": objective}).sized(dataset.length_ratio_p99)
    assert recipe.resolved()["curriculum"]["upsample"] == 3
    caplog.clear()
    check_length_settings([recipe], dataset)
    assert not caplog.text
    too_few = tiny_recipe({"curriculum": {"objective": objective, "upsample": 2}})
    check_length_settings([recipe, too_few], dataset)
    assert "Set curriculum.upsample to auto" in caplog.text
    with pytest.raises(InputError, match="could not be learnt"):
        check_length_settings([too_few], dataset)


def test_a_file_of_format_1_means_what_it_did():
    """The fixture has what the last release of that format spelt out for each of these files."""
    for case in json.loads(FORMAT_1.read_text()):
        found = RecipeFile(Path(), case["file"]).recipe().sized(5).resolved()
        assert found["data"].pop("normalise") is found["data"].pop("drop_overlap") is False
        assert not found["data"].pop("digests") and not found["data"].pop("target_output")
        assert found["data"].pop("vocab_sample") == 500_000
        assert found["decoding"].pop("beam") == 1
        for own in (found, found["teacher"]):
            assert not any(own["model"].pop(key) for key in ("rotary", "qk_norm", "zero_start"))
            assert not own["model"].pop("portable") and not own["training"].pop("packing")
            assert own["training"].pop("optimiser") == "adam" and own["training"].pop("muon_rate")
            assert not any(own["training"].pop(key) for key in ("flat_rate", "distil_monolingual"))
            assert not own["training"].pop("augmentation")
        assert not found["curriculum"].pop("bigram_share", 0)
        assert not found["decoding"].pop("avoid_repeats") and found["decoding"].pop("k") == "N"
        assert found == case["spelt_out"] | {"version": 3}


@pytest.mark.parametrize(("version", "expected"), [(1, [2, 3, 0]), (2, [1.5, 1.5, 1])])
def test_samples_and_baselines_have_the_defaults_of_their_format(tmp_path, version, expected):
    own = {"mine": {"curriculum": {"objective": "dag"}}}
    changes = {"curriculum.objective": {"choice": ["ctc", "glancing"]}, "search.baselines": own}
    space = tiny_space(tmp_path, changes | {"version": version})
    samples = space.typical, baselines(space.typical, space)["mine"]
    found = [sample.training_spec.objective.upsample for sample in samples]
    assert [*found, space.typical.recipe.decoding.blank_penalty] == expected


def test_setting_a_key_to_null_removes_it():
    file = RecipeFile(Path(), {"data": "demo", "decoding": {"npd": 3}})
    file.override("decoding.npd=null")
    file.override("model.layers=null")
    assert file.recipe() == RecipeFile(Path(), {"data": "demo"}).recipe()


def test_in_format_1_a_teacher_keeps_its_defaults_where_the_student_has_a_range(tmp_path):
    ranges = {
        "training.cooldown": {"choice": [0.3, 0.5]},
        "model.rotary": {"choice": [True, False]},
    }
    teacher = tiny_space(tmp_path, ranges | {"version": 1}).typical.recipe.teacher
    assert (teacher.training.cooldown, teacher.model.rotary) == (0.15, False)
