"""`convert --format ctranslate2`, and `decoding.beam`."""

import json
import shutil
import subprocess
import sys

import ctranslate2
import pytest
import sentencepiece

from curriculum_search import load_model
from tests.support import NO_TEACHER, cli, cli_json, tiny_file
from trainers.data.demo import demo_pairs
from trainers.deployment.translate import EOS, CTranslate2Network

STUDENT = {
    "model.d_model": 32,
    "training.distillation": False,
    "teacher.steps": 150,
    "curriculum": {"start_from_teacher": True, "total_steps": 50},
    "decoding": {"k": 1, "beam": 3},
}
LINES = [source for source, _ in demo_pairs("valid")][:40]
REAL_LINES = [*LINES, "", "12:30", f"<b>{LINES[0].upper()}</b> {{name}}"]


def converted(folder, name, *options):
    return cli_json(
        "convert", folder / "model", "-o", folder / name, "--format=ctranslate2", *options
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctranslate2")
    cli("train", tiny_file(folder, STUDENT), "--out", folder / "model")
    results = converted(folder, "ct2")
    assert results["agreeing"] == results["sentences"]
    valid_bleu = json.loads((folder / "model" / "result.json").read_text())["valid_bleu"]
    assert results["bleu"] == valid_bleu > 0
    return folder


def test_it_translates_as_the_original_does_with_any_beam(folder):
    original, deployed = (load_model(folder / name) for name in ("model", "ct2"))
    by_beam = {beam: original.translate(REAL_LINES, beam=beam) for beam in (None, 1, 3)}
    assert by_beam[None] == by_beam[3] != by_beam[1]
    for beam, expected in by_beam.items():
        assert deployed.translate(REAL_LINES, beam=beam) == expected
    nbests = (model.translate(LINES[0], nbest=3, scores=True) for model in (original, deployed))
    for (text, score), (deployed_text, deployed_score) in zip(*nbests, strict=True):
        assert text == deployed_text and score == pytest.approx(deployed_score, abs=1e-3)


@pytest.mark.parametrize("beam", [1, 3])
def test_a_search_that_reaches_its_length_limit_does_not_depend_on_the_batch(folder, beam):
    network = CTranslate2Network(folder / "ct2", {"length_limit": (0.5, 1)})
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "ct2" / "vocabulary.model"))
    sources = [[*tokens, EOS] for tokens in pieces.encode(LINES)]
    alone = [network.decode_scored([source], beam, ())[0] for source in sources]
    expected = [[(tokens, pytest.approx(score, abs=1e-3)) for tokens, score in n] for n in alone]
    assert network.decode_scored(sources, beam, ()) == expected
    assert network.decode(sources, beam, ()) == [nbest[0][0] for nbest in alone]


def test_the_script_needs_neither_torch_nor_onnxruntime(folder):
    command = [sys.executable, "-I", "-X", "importtime", folder / "ct2" / "translate.py"]
    stdin = "".join(f"{line}\n" for line in REAL_LINES)
    script = subprocess.run(command, input=stdin, text=True, capture_output=True, check=True)
    assert script.stdout.splitlines() == load_model(folder / "model").translate(REAL_LINES)
    assert "onnxruntime" not in script.stderr + (folder / "ct2" / "requirements.txt").read_text()


def test_it_is_an_ordinary_ctranslate2_folder(folder):
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "ct2" / "vocabulary.model"))
    translator = ctranslate2.Translator(str(folder / "ct2"))
    results = translator.translate_batch(pieces.encode(LINES, out_type=str), beam_size=1)
    translations = [pieces.decode(result.hypotheses[0]) for result in results]
    expected = load_model(folder / "model").translate(LINES, beam=1)
    assert all(map(str.startswith, translations, expected))  # ours also have a length limit


def test_the_teacher_converts_and_int8_reports_its_score(folder):
    converted(folder, "teacher", "--teacher")
    expected = load_model(folder / "model").translate(LINES, teacher=True)
    assert load_model(folder / "teacher").translate(LINES) == expected
    results = converted(folder, "int8", "--int8")
    assert results["bleu"] == pytest.approx(results["original_bleu"], rel=0.3)


def test_damaged_weights_are_named(folder, tmp_path):
    path = shutil.copytree(folder / "ct2", tmp_path / "copy") / "target_vocabulary.json"
    path.write_text(path.read_text().replace("el", "le"))
    assert f"{path.name} is damaged" in cli("translate", path.parent, status=2).stderr


def test_onnx_refuses_to_drop_the_beam(folder):
    refusal = cli("convert", folder / "model", "-o", folder / "onnx", status=2).stderr
    assert "a beam of 3" in refusal and "--format ctranslate2" in refusal


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({}, "k = N tokens at once"), ({"decoding.k": 1, "model.portable": False}, "model.portable")],
)
def test_a_model_that_it_cannot_run_is_refused_with_the_reason(tmp_path, changes, reason):
    cli("train", tiny_file(tmp_path, NO_TEACHER | changes), "--out", tmp_path / "model")
    command = "convert", tmp_path / "model", "-o", tmp_path / "out", "--format=ctranslate2"
    assert reason in cli(*command, status=2).stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_layers_without_rotary_positions_or_qk_norm_convert(tmp_path):
    plain = {"model.rotary": False, "model.qk_norm": False}
    cli("train", tiny_file(tmp_path, STUDENT | plain), "--out", tmp_path / "model")
    results = converted(tmp_path, "ct2")
    assert results["agreeing"] == results["sentences"]
