"""A teacher from Hugging Face."""

import gzip
import json
import shutil
import sys
from itertools import islice

import pytest
import torch

from curriculum_search import InputError, load_model
from curriculum_search.space.corpus import read_text
from tests.support import cli, cli_json, tiny_file, tiny_space

T5, PROMPT = "google-t5/t5-small", "translate English to German:"


def test_a_name_stays_a_name_and_a_path_stays_a_path(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    for written, expected in ((T5, T5), ("models/mine", f"{tmp_path}/models/mine")):
        space = tiny_space(tmp_path, {"teacher.path": written})
        assert str(space.typical.recipe.teacher.path) == expected
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"teacher\.path: .*\.\[transformers\]"):
        read_text(tiny_space(tmp_path, {"teacher.path": T5}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teacher.prompt": PROMPT}, "is for a Hugging Face model"),
        ({"teacher.path": T5, "curriculum.start_from_teacher": True}, "cannot take the weights"),
        ({"teacher.path": T5, "curriculum.start_from_teacher": {"choice": [False, True]}}, "false"),
    ],
)
def test_keys_that_do_not_go_together_are_explained(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_text(tiny_space(tmp_path, changes))


@pytest.fixture(scope="module")
def trained(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    for split, name, count in (("train", "few", 250), ("val", "held", 24)):
        for language in ("en", "de"):
            with gzip.open(corpora / "multi30k" / f"{split}.{language}.gz", "rt") as file:
                (folder / f"{name}.{language}").write_text("".join(islice(file, count)))
    data = {"source": "en", "target": "de", "train": "few", "valid": "held", "vocab_size": 700}
    teacher = {"path": T5, "prompt": PROMPT, "beam": 2}
    changes = {"data": data, "teacher": teacher, "curriculum.total_steps": 300, "model.d_model": 32}
    result = cli_json("train", tiny_file(folder, changes), "--out", folder / "model")
    shutil.rmtree(folder / "model" / "store")
    return folder, result


@pytest.mark.downloads
def test_a_student_of_t5_trains_and_decodes_with_npd_from_one_recipe(trained):
    folder, result = trained
    assert result["teacher_bleu"] > 20 and result["valid_chrf"] > 5
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "empty")}
    files = folder / "held.en", folder / "held.de"
    assert (
        cli_json("evaluate", folder / "model", *files, env=offline)["chrf"] == result["valid_chrf"]
    )
    lines, model = files[0].read_text().splitlines(), load_model(folder / "model")
    assert model.translate(lines) != model.translate(lines, npd=1)
    assert model.translate("A dog runs.", teacher=True).startswith("Ein Hund")


@pytest.mark.downloads
def test_candidates_are_scored_as_text_by_the_teachers_own_loss(trained):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    teacher = load_model(trained[0] / "model")._folder._teacher
    sources = ["A dog runs.", "Two men sit on a long bench."]
    candidates = ["Ein Hund läuft.", "Hund Hund ein", "Zwei Männer sitzen.", ""]
    written = [tokens[:-1] for tokens in teacher.vocabulary.encode(candidates)]
    found = teacher.rescore(teacher.vocabulary.encode(sources), written)
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(T5), AutoTokenizer.from_pretrained(T5)
    for place, candidate in enumerate(candidates):
        pair = tokenizer(
            f"{PROMPT} {sources[place // 2]}", text_target=candidate, return_tensors="pt"
        )
        with torch.no_grad():
            assert found[place] == pytest.approx(-model(**pair).loss.item(), abs=1e-3)
    assert found[0] > found[1]


@pytest.mark.downloads
def test_a_folders_own_code_is_never_run_and_its_damage_is_named(trained, tmp_path):
    model = shutil.copytree(trained[0] / "model", tmp_path / "model")
    assert read_text(tiny_space(tmp_path, {"teacher.path": "model/teacher"})).teacher.files
    (model / "teacher" / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (model / "teacher" / "config.json").write_text(json.dumps(config))
    space = tiny_file(tmp_path, {"teacher.path": "model/teacher"})
    assert "without running code" in cli("prepare", space, status=2, stdin="y\n").stderr
    assert "config.json is missing, damaged" in cli("translate", model, status=2).stderr
    assert not (tmp_path / "ran").exists()
