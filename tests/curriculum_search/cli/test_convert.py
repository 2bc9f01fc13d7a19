"""`convert`, and the folder that it writes."""

import ast
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import yaml
from mlflow.exceptions import MlflowException

from curriculum_search import InputError, load_model
from curriculum_search.tracking.backend import is_healthy
from tests.support import (
    CHECKOUT,
    NO_TEACHER,
    PAPERS,
    cli,
    cli_json,
    plugins,
    tiny_file,
    wait_for,
    with_lexicon,
)
from trainers.data.demo import demo_pairs
from trainers.deployment.conversion import mlflow_files
from trainers.deployment.mlflow_loader import TranslationModel
from trainers.objectives import OBJECTIVES

LEARNS = {
    "model.d_model": 32,
    "model.length_predictor": True,
    "training.distillation": False,
    "teacher.steps": 5,
    "curriculum": {"objective": "refinement", "total_steps": 200, "at_steps": 0, "sat_steps": 0},
}
LINES = [source for source, _ in demo_pairs("valid")][:40]
LINES += ["", " naïve ▁ 語 ", "ta " * 400, f"{LINES[0]}! {LINES[1]}\u00ad\u00a0"]
LINES += [LINES[2].upper(), f"<b>{LINES[3]}</b> {{name}} 4712 🐶", LINES[4].split()[1], "12:30"]
TEXT = "".join(f"{line}\n" for line in LINES)
FIRST, SECOND = LINES[:2]
IDS = ["a1", "a2"]
HEAVY = {"torch", "ray", "mlflow", "optuna", "onnx"}


def trained_and_converted(folder, changes, *options):
    cli("train", tiny_file(folder, LEARNS | changes), "--out", folder / "model")
    return cli("convert", folder / "model", "-o", folder / "onnx", *options)


def imported(log):
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ran = trained_and_converted(folder := tmp_path_factory.mktemp("convert"), {})
    assert "30 of 30 translations of its corpus equal" in ran.stdout and "NPD" in ran.stderr
    return folder


@pytest.mark.parametrize("options", [{}, {"iterations": 1, "dedup": False}, {"iterations": 2}])
def test_it_translates_as_the_original_does(folder, options):
    original, converted = (load_model(folder / name) for name in ("model", "onnx"))
    expected = original.translate(LINES, npd=1, **options)
    assert converted.translate(LINES, **options) == expected and len(set(expected)) > 10
    assert (expected == original.translate(LINES, npd=1)) == (not options)


def test_the_script_and_the_commands_agree_and_import_no_torch(folder):
    script = [sys.executable, "-I", "-X", "importtime", folder / "onnx" / "translate.py"]
    alone = subprocess.run(script, input=f"\ufeff{TEXT}", text=True, capture_output=True)
    assert not imported(alone.stderr) & {*HEAVY, "trainers", "pydantic"}
    timed = {"PYTHONPROFILEIMPORTTIME": "1"}
    options = "--scores", "--batch-size=3", "--threads=2"
    ran = cli("translate", folder / "onnx", *options, stdin=TEXT, env=timed)
    scores, lines = zip(*(line.split("\t") for line in ran.stdout.splitlines()), strict=True)
    assert [*lines] == alone.stdout.splitlines() and len(lines) == len(LINES)
    original = cli("translate", folder / "model", "--npd=1", "--scores", stdin=TEXT).stdout
    expected = [float(line.partition("\t")[0]) for line in original.splitlines()]
    assert [*map(float, scores)] == pytest.approx(expected, abs=2e-4) and min(expected) < 0

    files = folder / "valid.xx", folder / "valid.yy"
    scored = cli("evaluate", folder / "onnx", *files, "--json", env=timed)
    assert json.loads(scored.stdout)["chrf"] > 0
    assert (
        "onnxruntime" in imported(ran.stderr) and not imported(ran.stderr + scored.stderr) & HEAVY
    )


@pytest.mark.parametrize("name", ["model", "onnx"])
def test_robustness_is_scored_under_each_perturbation(folder, name):
    files = folder / "valid.xx", folder / "valid.yy"
    results = cli_json("evaluate", folder / name, *files, "--robustness")
    rows = {row["name"]: row for row in results["robustness"]}
    assert rows["original"]["bleu"] == pytest.approx(results["bleu"]) and results["bleu"] > 0
    for name in ("upper case", "title case", "tagged sentence", "emoji"):
        assert rows[name]["bleu"] == rows["original"]["bleu"]
    assert rows["typing errors"]["bleu"] != rows["original"]["bleu"]
    counts = [(row["survived"], row["lines"]) for row in rows.values() if row["lines"]]
    assert len(counts) == 11 and all(survived == lines for survived, lines in counts)


def test_the_scripts_modules_define_no_name_twice(folder):
    module = ast.parse((folder / "onnx" / "translate.py").read_text())
    names = [node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assignments = [node for node in module.body if isinstance(node, ast.Assign)]
    names += [node.targets[0].id for node in assignments]
    assert "Preprocessor" in names and len(names) == len(set(names))


@pytest.fixture(scope="module")
def pyfunc(folder):
    return mlflow.pyfunc.load_model(folder / "onnx")


@pytest.fixture(scope="module")
def translations(folder):
    """The translations of FIRST and SECOND, which differ from each other and from an id's."""
    first, second, *others = load_model(folder / "onnx").translate([FIRST, SECOND, *IDS])
    assert first != second and not {first, second} & {*others}
    return [first, second]


@pytest.fixture(scope="module")
def post(folder, tmp_path_factory):
    """A function that sends a request to `mlflow models serve`, and returns status and answer."""

    def send(body, content_type="application/json"):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            text = body if isinstance(body, str) else json.dumps(body)
            connection.request(
                "POST", "/invocations", text.encode(), {"Content-Type": content_type}
            )
            response = connection.getresponse()
            return response.status, json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--model-uri={folder / 'onnx'}", "--env-manager=local", "--host=127.0.0.1"
    command = sys.executable, "-m", "mlflow", "models", "serve", *options, f"--port={port}"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    cwd = tmp_path_factory.mktemp("server")
    server = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True)
    try:
        wait_for(lambda: is_healthy(port), server)
        yield send
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def test_mlflow_serves_it(folder, post):
    expected = load_model(folder / "onnx").translate(LINES)
    assert post({"inputs": LINES}) == (200, {"predictions": expected})


COLUMNS = {"id": ["a1", "a2", "a3"], "text": [FIRST, None, SECOND]}
TABLE = pd.DataFrame(COLUMNS, index=[7, 7, 3])
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
REQUESTS = {
    "list": {"inputs": COLUMNS["text"]},
    "columns": {"inputs": COLUMNS},
    "records": {"inputs": RECORDS},
    "instances": {"instances": COLUMNS["text"]},
    "instance records": {"instances": RECORDS},
    "dataframe_records": {"dataframe_records": RECORDS},
    "dataframe_split": {
        "dataframe_split": {"columns": [*COLUMNS], "data": [[*row.values()] for row in RECORDS]}
    },
    "csv": TABLE.to_csv(),
}
PYTHON_INPUTS = {
    "list": COLUMNS["text"],
    "tuple with NaN": (FIRST, float("nan"), SECOND),
    "bytes": [FIRST.encode(), None, SECOND.encode()],
    "array": np.array(COLUMNS["text"]),
    "column vector": np.array(COLUMNS["text"])[:, None],
    "series": TABLE["text"],
    "nullable series": TABLE["text"].astype("string"),
    "categorical series": TABLE["text"].astype("category"),
    "table": TABLE,
    "dict of one list": {"anything": COLUMNS["text"]},
    "dict of lists": COLUMNS,
    "dict of series": dict(TABLE.items()),
    "dict of dicts": pd.DataFrame(COLUMNS).to_dict(),
    "records": RECORDS,
    "records with a key left out": [RECORDS[0], {"id": "a2"}, RECORDS[2]],
    "records with one missing": [RECORDS[0], None, RECORDS[2]],
}


@pytest.mark.parametrize("name", REQUESTS)
def test_the_server_translates_the_text_and_keeps_missing_rows(post, translations, name):
    answer = post(REQUESTS[name], "text/csv" if name == "csv" else "application/json")
    assert answer == (200, {"predictions": [translations[0], None, translations[1]]})


@pytest.mark.parametrize("name", PYTHON_INPUTS)
def test_predict_translates_the_text_and_keeps_missing_rows(pyfunc, translations, name):
    assert pyfunc.predict(PYTHON_INPUTS[name]) == [translations[0], None, translations[1]]


def test_one_string_one_record_and_no_rows_are_translated(pyfunc, post, translations):
    cases = [
        (FIRST, translations[:1]),
        (RECORDS[0], translations[:1]),
        ([], []),
        ({"text": []}, []),
        ([None, ""], [None, ""]),
    ]
    for inputs, expected in cases:
        assert pyfunc.predict(inputs) == expected
        assert post({"inputs": inputs}) == (200, {"predictions": expected})
    assert pyfunc.predict([FIRST, 42]) == pyfunc.predict([FIRST, "42"])


@pytest.mark.parametrize(
    ("other", "source"),
    [
        ("id", "text"),
        ("author", "Text"),
        ("author", "xx"),
        ("yy", "xx"),
        ("yy", "sentence"),
        ("target", "source"),
        ("source", "text"),
        ("doc_id", "sentence"),
    ],
)
def test_the_source_column_is_found_by_name_in_either_order(pyfunc, translations, other, source):
    table = pd.DataFrame({other: IDS, source: [FIRST, SECOND]})
    assert pyfunc.predict(table) == pyfunc.predict(table[[source, other]]) == translations


def test_an_indonesian_model_tells_its_language_from_an_identifier():
    model = TranslationModel(list, source="id", target="en")
    assert model.predict({"id": ["a1"], "text": ["anjing"]}) == ["anjing"]
    assert model.predict({"en": ["dog"], "id": ["anjing"]}) == ["anjing"]
    with pytest.raises(MlflowException, match="Cannot tell"):
        model.predict({"id": ["a1"], "kalimat": ["anjing"]})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"title": ["ta"], "body": ["ta"]}, "columns ['title', 'body']"),
        ({"text": ["ta"], "xx": ["ta"]}, "columns ['text', 'xx']"),
        ({"id": ["a1"], "yy": ["ta"]}, "columns ['id', 'yy']"),
        ([["a1", "ta"]], "columns [0, 1]"),
        ({"id": [1, 2]}, "Column 'id' holds numbers"),
        ({"id": [1, 2], "text": ["ta"]}, "not a table"),
        ([{"text": "ta"}, {"text": ["ta"]}], "Row 1 of column 'text' is of type list"),
        (["ta", {"text": "ta"}], "all strings, all lists or all records"),
        (["ta", "\ud83d"], "Row 1 of column 0 is not valid UTF-8"),
    ],
    ids=ascii,
)
def test_ambiguous_or_bad_input_is_refused_with_its_cause(pyfunc, post, inputs, message):
    with pytest.raises(MlflowException, match=re.escape(message)):
        pyfunc.predict(inputs)
    status, answer = post({"inputs": inputs})
    assert status == 400 and message in answer["message"]


def test_each_model_in_a_process_runs_its_own_script(folder, pyfunc, translations, tmp_path):
    copy = shutil.copytree(folder / "onnx", tmp_path / "copy")
    with (copy / "translate.py").open("a") as script_file:
        script_file.write("Model.translate = lambda self, lines: [*map(str.upper, lines)]\n")
    assert mlflow.pyfunc.load_model(copy).predict([FIRST]) == [FIRST.upper()]
    assert pyfunc.predict([FIRST, SECOND]) == translations
    assert "translate" not in sys.modules


def test_a_changed_loader_has_another_module_name(tmp_path, monkeypatch):
    names = mlflow_files("onnx").keys()
    template = tmp_path / "loader.py"
    template.write_text("# Another release's loader.")
    monkeypatch.setattr("trainers.deployment.conversion.LOADER_TEMPLATE", template)
    assert len(mlflow_files("onnx").keys() - names) == 1


def test_mlflow_finds_both_environments_with_our_bound_on_onnxruntime(folder, pyfunc):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    (bound,) = [line for line in project["dependencies"] if line.startswith("onnxruntime")]
    model = folder / "onnx"
    requirements = Path(mlflow.pyfunc.get_model_dependencies(str(model))).read_text().split()
    conda_file = Path(mlflow.pyfunc.get_model_dependencies(str(model), format="conda"))
    assert {"pip": requirements} in yaml.safe_load(conda_file.read_text())["dependencies"]
    environments = pyfunc.metadata.flavors["python_function"]["env"]
    assert environments["conda"] == conda_file.name
    assert (model / environments["virtualenv"]).is_file()
    assert bound in requirements
    assert bound in (model / "translate.py").read_text()
    assert bound in (CHECKOUT / "docs" / "deploying.md").read_text()


def test_nbest_gives_so_many_lines_for_each(folder):
    ran = cli("translate", folder / "model", "--nbest=4", "--scores", stdin=f"{LINES[0]}\n\n")
    scores = [float(line.partition("\t")[0]) for line in ran.stdout.splitlines()]
    assert scores[:4] == sorted(scores[:4], reverse=True) and scores[4:] == [0] * 4
    refused = cli("translate", folder / "onnx", "--nbest=2", status=2)
    assert "left out of a converted model" in refused.stderr
    assert "raise --npd" in cli("translate", folder / "onnx", "--nbest=2", "--k=2", status=2).stderr


@pytest.mark.parametrize("options", [{"npd": 3}, {"teacher": True}, {"k": 2}])
def test_what_is_left_out_is_explained(folder, options):
    with pytest.raises(InputError, match=r"Beam search \(--beam.*--npd"):
        load_model(folder / "onnx").translate("ta", **options)


@pytest.mark.parametrize(
    "name", ["decoder.onnx", "vocabulary.model", "converted.json", "profile.json"]
)
def test_damage_is_named(folder, tmp_path, name):
    path = shutil.copytree(folder / "onnx", tmp_path / "copy") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load_model(path.parent)


def script(folder, *arguments, stdin=b""):
    command = [sys.executable, "-I", folder / "translate.py", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True)


def test_the_script_refuses_what_it_would_translate_wrongly(folder, tmp_path):
    def refusal(stdin=b"ta"):
        done = script(copy, stdin=stdin)
        assert done.returncode and not done.stdout and b"Traceback" not in done.stderr
        return done.stderr.decode()

    copy = shutil.copytree(folder / "onnx", tmp_path / "copy")
    assert "Line 1 is over the limit of 1 MB" in refusal(b"ta " * 4_000_000)
    weights = (copy / "decoder.onnx").read_bytes()
    (copy / "decoder.onnx").write_bytes(weights[:-3000] + bytes(1000) + weights[-2000:])
    assert "decoder.onnx is damaged" in refusal()
    settings = json.loads((copy / "converted.json").read_text())
    (copy / "converted.json").write_text(json.dumps(settings | {"version": 99}))
    assert "has format version 99" in refusal()


def test_the_script_has_help_and_ends_quietly_when_its_reader_does(folder):
    assert b"<source.txt >translations.txt" in script(folder / "onnx", "--help").stdout
    line = shlex.join([sys.executable, str(folder / "onnx" / "translate.py")])
    done = subprocess.run(f"yes {LINES[0]} | {line} | head -1", shell=True, capture_output=True)
    assert done.stdout.count(b"\n") == 1 and not done.stderr


@pytest.mark.parametrize("name", ["translate.py", "converted.json"])
def test_a_conversion_that_was_edited_is_not_written_over(folder, tmp_path, name):
    path = shutil.copytree(folder / "onnx", tmp_path / "copy") / name
    path.write_text(edited := path.read_text().replace("256", "255").replace("= 8,", "= 9,"))
    assert (
        f"{name} may have been edited"
        in cli("convert", folder / "model", "-o", path.parent, status=2).stderr
    )
    assert path.read_text() == edited


def test_the_folders_own_script_is_not_run(folder, tmp_path):
    (shutil.copytree(folder / "onnx", tmp_path / "copy") / "translate.py").write_text("1 / 0")
    assert load_model(tmp_path / "copy").translate(LINES[0])


def test_nothing_but_an_earlier_conversion_is_written_over(folder):
    from trainers.deployment.conversion import ConversionRequest, convert
    from trainers.model_folder import ModelFolder

    with pytest.raises(InputError, match="no earlier conversion"):
        convert(ConversionRequest(ModelFolder(folder / "model")), folder / "model", LINES)
    with pytest.raises(InputError, match="is a converted model"):
        ModelFolder(folder / "onnx")


WAYS = [*((name, "lookahead") for name in OBJECTIVES if name != "refinement"), ("dag", "viterbi")]


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "strategy"), WAYS)
def test_every_objective_converts(tmp_path, objective, strategy):
    changes = {"curriculum.objective": objective, "decoding.blank_penalty": 1.0}
    changes |= {"decoding.strategy": strategy}
    changes |= {"model.copy": "uniform" if objective == "glancing" else "prefix"}
    changes |= {"model.length_predictor": False, "curriculum.total_steps": 400}
    trained_and_converted(tmp_path, NO_TEACHER | changes)
    expected = load_model(tmp_path / "model").translate(LINES)
    assert load_model(tmp_path / "onnx").translate(LINES) == expected and len(set(expected)) > 10


@pytest.mark.slow
@pytest.mark.parametrize("changes", [with_lexicon, lambda _: PAPERS], ids=["lexicon", "plain"])
def test_other_layers_convert(tmp_path, changes):
    trained_and_converted(tmp_path, NO_TEACHER | changes(tmp_path))
    expected = load_model(tmp_path / "model").translate(LINES, npd=1)
    assert load_model(tmp_path / "onnx").translate(LINES) == expected and len(set(expected)) > 10


@pytest.mark.slow
def test_int8_is_checked_on_made_up_text_where_the_corpus_is_gone(tmp_path):
    cli("train", tiny_file(tmp_path, LEARNS | NO_TEACHER), "--out", tmp_path / "model")
    (tmp_path / "valid.xx").unlink()
    command = "convert", tmp_path / "model", "-o", tmp_path / "onnx", "--int8"
    cli_json(*command)
    (loader,) = (tmp_path / "onnx" / "code").iterdir()
    loader.rename(loader.with_name("mlflow_loader_earlier.py"))
    found = cli_json(*command)
    assert [*loader.parent.iterdir()] == [loader]
    assert 300 < found["agreeing"] < found["sentences"] == 1000


@pytest.mark.slow
def test_a_plugins_own_decoder_is_refused(tmp_path):
    changes = plugins(tmp_path, "cmlm") | {"curriculum.objective": "cmlm"}
    cli("train", tiny_file(tmp_path, NO_TEACHER | changes), "--out", tmp_path / "model")
    ran = cli("convert", "model", "-o", "onnx", "--trust-plugins", status=2, cwd=tmp_path)
    assert "`decode` cannot be converted" in ran.stderr and not (tmp_path / "onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 4])
def test_a_model_that_ends_at_a_finite_k_is_scored_translated_and_converted_there(tmp_path, k):
    ran = trained_and_converted(tmp_path, {"decoding.k": k, "model.layers": 2})
    assert "30 of 30" in ran.stdout
    original, converted = (load_model(tmp_path / name) for name in ("model", "onnx"))
    expected = original.translate(LINES)
    assert expected == original.translate(LINES, k=k) != original.translate(LINES, k="N")
    assert converted.translate(LINES) == expected and len(set(expected)) > 10
    assert script(tmp_path / "onnx", stdin=TEXT.encode()).stdout.decode().splitlines() == expected
    scored = cli_json("evaluate", tmp_path / "onnx", tmp_path / "valid.xx", tmp_path / "valid.yy")
    assert scored["bleu"] == json.loads((tmp_path / "model/result.json").read_text())["valid_bleu"]
    with pytest.raises(InputError, match=f"writes {k} at a time"):
        original.translate("ta", npd=3)
    with pytest.raises(InputError, match="any other --k"):
        converted.translate("ta", k="N")
