import json
import re
from itertools import islice

import pytest

from tests.support import cli, cli_json, tiny_file
from trainers.data.demo import demo_pairs
from trainers.data.vocabulary import VOCABULARY_FILE, train_vocabulary

PAPER = ["curriculum.window=1", "curriculum.pacing=exponential"]


def test_plan_gives_a_recipes_stages_without_its_data():
    stages = cli_json("plan", "paper-ablation", *(f"--set={change}" for change in PAPER))["stages"]
    assert stages[:2] == [
        {"start": 0, "end": 80_000, "ks": [1]},
        {"start": 80_000, "end": 182_571, "ks": [2]},
    ]
    assert stages[-1] == {"start": 320_000, "end": 640_000, "ks": ["N"]}


def test_plan_warns_of_a_stage_that_is_never_reached():
    changes = [*PAPER, "curriculum.base=1.4"]
    assert (
        "never reaches k = 16"
        in cli("plan", "paper-ablation", *(f"--set={c}" for c in changes)).stderr
    )


@pytest.mark.parametrize("key", ["teacher.path", "data.vocab"])
def test_plan_counts_the_parameters_of_a_given_vocabulary(tmp_path, key):
    sentences = (source for source, _ in islice(demo_pairs("train"), 500))
    (tmp_path / VOCABULARY_FILE).write_bytes(train_vocabulary(sentences, 320))
    path = tmp_path if key == "teacher.path" else tmp_path / VOCABULARY_FILE
    recipe = tiny_file(tmp_path)
    parameters = cli_json("plan", recipe, f"--set={key}={path}")["parameters"]
    assert parameters == cli_json("plan", recipe, "--set=data.vocab_size=320")["parameters"]
    assert parameters < cli_json("plan", recipe)["parameters"]


def test_plan_can_measure(tmp_path):
    found = cli_json("plan", tiny_file(tmp_path), "--measure")
    assert found["device_hours"] * 3600 > found["steps"] * found["seconds_per_step"] > 0


@pytest.mark.parametrize("arguments", [["--help"], ["plan", "multi30k"]])
def test_help_and_plan_import_nothing_heavy(arguments):
    log = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna", "numpy"}


def test_version():
    assert re.fullmatch(r"curriculum-search \d+\.\d+\.\d+\n", cli("--version").stdout)


def test_prepare(tmp_path):
    result = cli("prepare", tiny_file(tmp_path), "--json")
    splits, first = json.loads(result.stdout), (tmp_path / "train.yy").read_text().split("\n")[0]
    assert f"\n  yy: {first}\n" in result.stderr
    assert [summary["pairs"] for summary in splits.values()] == [400, 30, 30]
    assert splits["train"].keys() == {"pairs", "dropped", "digest"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing.yaml"], "neither a file nor a ready-made space"),
        (["run", "space.yaml", "--set", "model.layer=1"], "Did you mean 'layers'"),
        (["run", "space.yaml", "--set", "data.valid=dev"], "space.yaml: data.valid: Found neither"),
        (["run", "space.yaml", "--set", "data.valid=short"], "has 1 lines, but"),
        (["run", "space.yaml", "--out", "."], "already in use"),
        (["run", "space.yaml", "--store", "gs://bucket/x"], "Give a folder, or s3://"),
        (["train", "demo", "--out", "model"], "this is a range"),
        (["report", "."], "holds no study"),
        (["report", ".", "--csv", "x", "--latex", "x"], "Two outputs would be written to x"),
        (["prepare", "space.yaml", "--set", "data.vocab_size=4000000000"], "less than or equal"),
        (["ui"], "holds no study"),
        (["clean", "."], "is no store"),
        (["run", "--train", "train", "--source", "xx"], "Give --target too"),
        (["run", "space.yaml", "--train", "train"], "names its own data"),
        (["init", "-o", "new.yaml", "--train=short", "--source=xx", "--target=yy"], "has 1 lines"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(tmp_path, arguments, message):
    tiny_file(tmp_path)
    (tmp_path / "short.xx").write_text("a\n")
    (tmp_path / "short.yy").write_text("a\nb\n")
    before = sorted(tmp_path.rglob("*"))
    result = cli(*arguments, status=2, cwd=tmp_path)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert sorted(tmp_path.rglob("*")) == before
