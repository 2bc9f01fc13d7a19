"""Whole studies, on real Ray, Optuna and MLflow."""

import json
import shutil
import time
from contextlib import suppress

import psutil
import pytest

from curriculum_search.space.space import Space
from tests.support import cli, cli_json, descendants, mlflow_runs, start, tiny_file

SPACE = {
    "curriculum.total_steps": 120,
    "training.distillation": False,
    "curriculum.window": {"min": 1, "max": 2},
    "curriculum.sat_steps": {"choice": [12, 60]},
    "search": {"trials": 3, "confirm_seeds": 0, "early_stopping": False, "workers": 2},
}


def addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {
                end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end
            }
    return found


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A finished study, which was watched for what it connects to."""
    folder = tmp_path_factory.mktemp("a [study] é")
    (folder / "home").mkdir()
    arguments = "run", tiny_file(folder, SPACE), "--out", folder / "out", "--json"
    process = start(*arguments, env={"HOME": str(folder / "home")})
    seen, used = set(), set()
    while process.poll() is None:
        seen.update(children := descendants(process))
        used |= addresses([psutil.Process(process.pid), *children])
        time.sleep(2)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return {
        "out": folder / "out",
        "report": json.loads(out),
        "err": err,
        "seen": seen,
        "used": used,
    }


def test_a_run_says_what_it_does_and_what_to_type_next(study):
    assert study["err"].startswith("Searching space: 3 trials, 3 baselines.")
    steps = ["The first pair of valid.xx", "Starting Ray", "Training the teacher", "Trial 0"]
    positions = [study["err"].index(step) for step in steps]
    assert positions == sorted(positions)
    assert "curriculum-search export" in study["err"].partition("Next:")[2]
    assert "\x1b" not in study["err"]


def test_a_run_keeps_to_loopback_and_leaves_nothing_behind(study):
    assert study["used"]
    assert study["used"] <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not psutil.wait_procs(study["seen"], timeout=10)[1]
    assert not list((study["out"].parent / "home").glob("*ray*"))


def test_running_a_finished_study_again_changes_nothing(study):
    space = study["out"].parent / "space.yaml"
    assert cli_json("run", space, "--out", study["out"]) == study["report"]


def test_report(study):
    report = cli_json("report", study["out"])
    assert report == study["report"]
    assert [trial["role"] for trial in report["trials"]] == ["baseline"] * 3 + ["search"] * 3
    assert report["trials"][3]["params"].keys() == {"curriculum.window", "curriculum.sat_steps"}
    assert report["best"]["valid_bleu"] == max(trial["valid_bleu"] for trial in report["trials"])
    assert report["steps_trained"] < report["steps_requested"] == 720
    assert all(trial["test_bleu"] is None for trial in report["trials"])

    tested = cli_json("report", study["out"], "--test")["trials"]
    chosen = {0, 1, 2, max(report["trials"][3:], key=lambda trial: trial["valid_bleu"])["number"]}
    assert {trial["number"] for trial in tested if trial["test_bleu"] is not None} == chosen


def test_report_replaces_its_own_table_and_needs_no_right_to_write(study, tmp_path):
    out = shutil.copytree(study["out"], tmp_path / "copy")
    (out / "report.html").unlink()
    (out / "report.html").mkdir()  # which stops root too
    for _ in range(2):
        result = cli("report", out, "--json", "--csv", tmp_path / "table.csv")
    assert len(json.loads(result.stdout)["trials"]) == 6 and "cannot be written" in result.stderr


def test_mlflow_has_one_whole_run_per_trial(study):
    client, runs = mlflow_runs(f"sqlite:///{study['out']}/mlflow.db")
    for trial, run in zip(study["report"]["trials"], runs, strict=True):
        assert run.info.status == "FINISHED"
        name = run.info.run_name.replace("best: ", "")
        assert name.startswith(f"#{trial['number']} {trial['baseline'] or 'AT'}")
        assert run.data.metrics["valid_bleu"] == trial["valid_bleu"]
        assert run.data.metrics["teacher_bleu"] == trial["teacher_bleu"]
        assert run.data.params["curriculum.total_steps"] == "120"
        assert run.data.params["curriculum.base"] == "0"  # as it has no effect
        for key in ("loss", "learning_rate", "k", "one_pass_bleu"):
            steps = [point.step for point in client.get_metric_history(run.info.run_id, key)]
            assert len(steps) == len(set(steps)) >= 8 and max(steps) == 120
        expected = {"recipe.yaml", "schedule.svg"}
        expected |= (
            {"report.html"} if trial["number"] == study["report"]["best"]["number"] else set()
        )
        assert {file.path for file in client.list_artifacts(run.info.run_id)} == expected


def test_an_export_trained_in_an_empty_store_gets_the_same_score(study, tmp_path):
    trial = max(study["report"]["trials"][3:], key=lambda trial: trial["valid_bleu"])
    cli("export", study["out"], "-o", tmp_path / "trial.yaml", "--trial", trial["number"])
    result = cli_json("train", tmp_path / "trial.yaml", "--out", tmp_path / "model")
    assert result["valid_bleu"] == trial["valid_bleu"] > 0
    stored = [path.read_bytes() for path in study["out"].glob("store/models/*/*.safetensors")]
    assert (tmp_path / "model" / "student.safetensors").read_bytes() in stored


def test_export_scales_what_is_asked_and_overwrites_only_exports(study, tmp_path):
    def lengths(*flags):
        said = cli("export", study["out"], "-o", tmp_path / "best.yaml", "--scale", 10, *flags)
        assert f"--store '{study['out']}/store'" in said.stderr
        recipe = Space.load(str(tmp_path / "best.yaml")).fixed_recipe()
        warmups = (own.training.warmup_steps for own in (recipe, recipe.teacher))
        return recipe.curriculum.total_steps, recipe.teacher.steps, *warmups

    assert lengths() == (1200, 40, 5, 5)
    assert lengths("--scale-teacher", "--scale-warmup") == (1200, 400, 50, 50)
    cli("export", study["out"], "-o", study["out"].parent / "space.yaml", status=2)
    too_long = cli("export", study["out"], "-o", tmp_path / "best.yaml", "--scale", 1e9, status=2)
    assert "over the limit" in too_long.stderr
