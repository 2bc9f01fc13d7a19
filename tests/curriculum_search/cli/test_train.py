import csv
import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from itertools import islice

import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from curriculum_search import InputError, load_model
from curriculum_search.cli.models import evaluate
from curriculum_search.cli.training import train
from tests.support import (
    CHECKOUT,
    NO_TEACHER,
    cli,
    cli_json,
    low_resource,
    start,
    tiny_file,
    tiny_recipe,
    tiny_space,
    wait_for,
    write_table,
)
from trainers.data.demo import demo_pairs
from trainers.pipeline.pipeline import Pipeline
from trainers.standalone import lock_model_folder

LONGER = {"curriculum.total_steps": 300, "teacher.steps": 100}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return tiny_file(tmp_path_factory.mktemp("recipe"), LONGER)


@pytest.fixture(scope="module")
def model(recipe, tmp_path_factory):
    """Moved after training, and without its store."""
    folder = tmp_path_factory.mktemp("model")
    cli("train", recipe, "--out", folder / "first")
    shutil.rmtree(folder / "first" / "store")
    return (folder / "first").rename(folder / "moved here")


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(recipe, model, tmp_path):
    process = start("train", recipe, "--out", tmp_path, "--mlflow")
    wait_for(lambda: list(tmp_path.glob("store/checkpoints/*/14-*")), process)
    process.kill()
    process.communicate()
    assert len(list(tmp_path.glob("store/models/*"))) == 1  # only the teacher
    cli("train", recipe, "--out", tmp_path, "--mlflow")
    for name in ("student.safetensors", "teacher.safetensors", "result.json"):
        assert (tmp_path / name).read_bytes() == (model / name).read_bytes()

    with (tmp_path / "curve.csv").open() as file:
        curve = [(int(row["step"]), float(row["loss"])) for row in csv.DictReader(file)]
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (run,) = client.search_runs(["1"])
    logged = client.get_metric_history(run.info.run_id, "loss")
    assert [(point.step, point.value) for point in logged] == curve and curve[-1][0] == 300
    assert run.info.status == "FINISHED" and run.data.metrics["valid_bleu"] > 0


def test_evaluate_agrees_with_the_result(recipe, model):
    scores = cli_json("evaluate", model, recipe.parent / "valid.xx", recipe.parent / "valid.yy")
    assert scores["bleu"] == json.loads((model / "result.json").read_text())["valid_bleu"] > 0
    assert "tok:13a" in scores["signature"]
    assert scores["chrf"] > 0


def test_evaluate_saves_its_translations_and_tests_against_another_model(
    recipe, model, tmp_path, capsys
):
    valid, saved = [recipe.parent / "valid"], tmp_path / "written.txt"
    weaker = shutil.copytree(model, tmp_path / "weaker")
    (weaker / "recipe.yaml").write_text(
        (model / "recipe.yaml").read_text().replace("npd: 3", "npd: 1")
    )
    evaluate(model, valid, output=saved, against=str(weaker), as_json=True)
    scores = json.loads(capsys.readouterr().out)
    paired, sources = scores["against"], (recipe.parent / "valid.xx").read_text().splitlines()
    assert paired["low"] < paired["lead"] == pytest.approx(scores["bleu"] - paired["bleu"])
    assert paired["lead"] and 0 < paired["p"] < 1
    assert saved.read_text().splitlines() == load_model(model).translate(sources)
    with pytest.raises(InputError, match=r"written\.txt exists"):
        evaluate(model, valid, output=saved)


def test_evaluate_scores_a_file_against_the_teacher_or_another_file(
    recipe, model, tmp_path, capsys
):
    def scores(**options):
        evaluate(model, [recipe.parent / "valid"], as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    teacher, references = scores(teacher=True), recipe.parent / "valid.yy"
    own = scores(against="teacher", metric="chrf", output=tmp_path / "own")
    assert own["against"]["lead"] == pytest.approx(own["chrf"] - teacher["chrf"])
    assert scores(teacher=True, against=str(model))["against"]["bleu"] == own["bleu"]
    assert scores(beam=2)["chrf"] == teacher["chrf"] != scores(beam=1)["chrf"]
    given = scores(hypotheses=tmp_path / "own", against=str(references))
    assert given["bleu"] == own["bleu"] and given["against"]["length_ratio"] == 1
    assert sum(group["sentences"] for group in given["by_length"]) == 30
    assert all(s["other"] == s["reference"] != s["translation"] for s in given["against"]["behind"])
    evaluate(model, [recipe.parent / "valid"], against=str(references))
    assert "furthest behind" in capsys.readouterr().out
    for options, message in [
        ({"teacher": True, "against": "teacher"}, "with itself"),
        ({"hypotheses": recipe.parent / "train.yy"}, "has 400 lines, and there are 30"),
        ({"metric": "comet"}, "has bleu, chrf"),
        ({"against": "nowhere"}, "nowhere"),
    ]:
        with pytest.raises(InputError, match=message):
            scores(**options)


def test_evaluate_can_ignore_case(recipe, model, tmp_path, capsys):
    references = recipe.parent / "valid.yy"
    upper_case = tmp_path / "upper-case"
    upper_case.write_text(references.read_text().upper())

    def scores(lowercase):
        options = {"hypotheses": upper_case, "against": str(references), "lowercase": lowercase}
        evaluate(model, [recipe.parent / "valid"], as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    cased = scores(lowercase=False)
    uncased = scores(lowercase=True)
    assert cased["against"]["lead"] < -90 and "case:mixed" in cased["signature"]
    assert uncased["against"]["lead"] == 0 and "case:lc" in uncased["signature"]
    assert [uncased[key] for key in ("bleu", "chrf", "score")] == pytest.approx([100] * 3)


def test_the_api_gives_the_best_few_and_their_scores(model):
    loaded, line = load_model(model, device="cpu", threads=1), "ta kapi sasu"
    text, score = loaded.translate(line, scores=True)
    (few,) = loaded.translate([line], nbest=3, scores=True)
    assert text == loaded.translate(line) == loaded.translate(line, nbest=3)[0] and score < 0
    assert few[0] == (text, score) and len(few) == 3
    with pytest.raises(InputError, match="The device cuda:7 cannot be used"):
        load_model(model, device="cuda:7")


def test_a_model_goes_on_from_a_folder_on_new_data(recipe, model, tmp_path):
    """The recipe says nothing of the model, and its corpus would have had another vocabulary."""
    pairs = [(source, target.upper()) for source, target in islice(demo_pairs("train"), 300)]
    write_table(tmp_path / "new.tsv", pairs)
    (tmp_path / "new.yaml").write_text(
        "data: {source: xx, target: yy, train: new.tsv, columns: [xx, yy]}\n"
        "curriculum: {total_steps: 6}\nteacher: {steps: 6}\n"
    )
    lines, before = (recipe.parent / "valid.xx").read_text().splitlines(), load_model(model)
    still = ["training={learning_rate: 1e-12, muon_rate: 1e-12}"]
    still.append(f"decoding.length_ratio={before._folder.description.length_ratio}")
    for name, overrides in (("still", still), ("moved", [])):
        train(str(tmp_path / "new.yaml"), tmp_path / name, model, overrides=overrides)
        after = load_model(tmp_path / name)
        one, other = (own.translate(lines, dedup=False, npd=1) for own in (before, after))
        assert (one == other) == (name == "still")
        one, other = (load_file(own / "teacher.safetensors") for own in (model, tmp_path / name))
        assert all(torch.allclose(one[key], other[key]) for key in one) == (name == "still")
    with pytest.raises(InputError, match=r"model\.d_model is 16, not 32"):
        train(str(tmp_path / "new.yaml"), tmp_path / "wide", model, overrides=["model.d_model=32"])


def test_the_curve_has_the_loss_on_validation(dataset, store):
    recipe = tiny_recipe(NO_TEACHER | {"model.dropout": 0, "curriculum.total_steps": 120})
    points = [p for p in Pipeline(recipe, dataset, store).curve() if "valid_loss" in p]
    assert len(points) == 8 and points[-1]["valid_loss"] < points[0]["valid_loss"]
    assert points[-1]["valid_loss"] == pytest.approx(points[-1]["loss"], rel=0.1)


def test_the_curve_has_the_validation_loss_of_each_k_being_trained(dataset, store):
    stages = [{"steps": 60, "ks": [1]}, {"steps": 20, "ks": [1, "N"], "weights": [1, 3]}]
    recipe = tiny_recipe(NO_TEACHER | {"curriculum": {"stages": stages}})
    first, *_, last = (p for p in Pipeline(recipe, dataset, store).curve() if "valid_loss" in p)
    assert first["k_valid_loss/1"] == first["valid_loss"] and "k_valid_loss/N" not in first
    assert last["k_valid_loss/1"] != last["k_valid_loss/N"]
    weighted_mean = (last["k_valid_loss/1"] + 3 * last["k_valid_loss/N"]) / 4
    assert last["valid_loss"] == pytest.approx(weighted_mean, rel=0.02)


def test_evaluate_reads_a_corpus_or_several_references(recipe, model, tmp_path, capsys):
    def scores(*files, **options):
        evaluate(model, list(files), as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    source, reference = (recipe.parent / f"valid.{code}" for code in ("xx", "yy"))
    sources, references = (path.read_text().splitlines() for path in (source, reference))
    table = write_table(tmp_path / "a.tsv", zip(references, sources, strict=True))
    bleu = scores(table, overrides=["data.columns=[yy, xx]"])["bleu"]
    assert bleu == scores(recipe.parent / "valid")["bleu"] == scores(source, reference)["bleu"]
    (own := tmp_path / "own").write_text("\n".join(load_model(model).translate(sources)))
    both = scores(source, reference, own)
    assert both["bleu"] == pytest.approx(100) and both["signature"].startswith("nrefs:2")


def test_validation_may_have_several_references(tmp_path):
    several = {"source": "valid.xx", "target": ["valid.yy", "test.yy"]}
    result = cli_json(
        "train", tiny_file(tmp_path, NO_TEACHER | {"data.valid": several}), "--out", tmp_path / "m"
    )
    assert result["signature"].startswith("nrefs:2")
    with pytest.raises(InputError, match="only valid and test may have several"):
        tiny_space(tmp_path, {"data.train": several})


@pytest.mark.parametrize("name", ["student.safetensors", "teacher.safetensors"])
def test_half_zeroed_weights_are_named(model, tmp_path, name):
    path = shutil.copytree(model, tmp_path / "copy") / name
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match=f"{name} is missing, damaged"):
        load_model(path.parent).translate("ta")


def test_a_model_folder_takes_one_train_at_a_time_and_may_hold_its_store(tmp_path):
    store = tmp_path / "cache"
    (store / "models").mkdir(parents=True)
    claim = partial(lock_model_folder, tmp_path, version=2)
    with claim(str(store)), pytest.raises(InputError, match="Another `train`"), claim(str(store)):
        pass
    with pytest.raises(InputError, match="already in use"), claim(None):
        pass


@pytest.mark.parametrize("command", [["train", "--out=model"], ["plan", "--measure"]])
def test_running_out_of_memory_gives_a_remedy(recipe, tmp_path, command):
    huge = "--set=model.d_hidden=4000000000", "--set=model.d_model=1024"
    assert "ran out of memory" in cli(*command, recipe, *huge, status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize("options", [["--npd", "1"], ["--teacher"], ["--k", "2"]])
def test_translate_answers_line_for_line(recipe, model, options):
    first = (recipe.parent / "valid.xx").read_text().splitlines()[0]
    result = cli("translate", model, *options, stdin=f"{first}\r\n\n你好\n{'ta ' * 300}\n{first}")
    lines = result.stdout.split("\n")
    assert len(lines) == 6
    assert lines[0] == lines[4] != lines[1] == ""
    assert lines[3] and not result.stderr


def test_translate_answers_before_its_input_ends(model):
    process = start("translate", model)
    print("ta", file=process.stdin, flush=True)
    assert process.stdout.readline().endswith("\n")
    assert process.communicate() == ("", "")


def test_translate_ends_quietly_on_a_closed_pipe(model):
    process = start("translate", model)
    process.stdout.close()
    assert process.communicate("ta\n")[1] == ""
    assert process.returncode == -signal.SIGPIPE


def test_translate_refuses_a_line_over_the_limit(model):
    refused = cli("translate", model, stdin="ta\n" + "a" * 2_000_000, status=2)
    assert "line 2: over the limit of 1 MB" in refused.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"npd": 4}, "odd"),
        ({"k": 0}, "from 1"),
        ({"teacher": True, "k": 2}, "Give one"),
        ({"iterations": 2}, "curriculum.objective: refinement"),
    ],
)
def test_ways_of_decoding_that_make_no_sense_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        load_model(model).translate("ta", **options)


def test_another_recipes_model_is_not_overwritten(recipe, model):
    result = cli("train", recipe, "--out", model, "--set", "training.seed=5", status=2)
    assert "holds the model of another recipe" in result.stderr


@pytest.mark.slow
def test_two_processes_train_what_one_does(tmp_path):
    """CTC gives a window's steps two batches, and MAML has more than a gradient to add up."""
    # Higher rates amplify the rounding errors of another order of summation.
    changes = {"training.learning_rate": 0.002, "training.muon_rate": 0.002}
    changes |= {"curriculum.objective": "ctc"}
    changes |= low_resource(tmp_path) | {"pretrain.method": "meta", "pretrain.second_order": True}
    recipe = tiny_file(tmp_path, NO_TEACHER | changes)
    cli("train", recipe, "--out", tmp_path / "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "--master-port=29517", "-m", "curriculum_search"]
    subprocess.run([*torchrun, "train", recipe, "--out", tmp_path / "two"], check=True, timeout=300)
    one, two = (load_file(tmp_path / name / "student.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-3, rtol=0)
    assert json.loads((tmp_path / "two" / "result.json").read_text())["runtime"]["processes"] == 2


@pytest.mark.slow
def test_the_gpu_check_runs_on_cpu_with_the_trainer_alone(tmp_path):
    root = CHECKOUT
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks.check_gpu", "--tiny"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout
    for found in ("times plain eager fp32", "ok      decoding beam", "with beam 1", "ms each"):
        assert found in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"ray", "optuna", "mlflow", "curriculum_search"}
