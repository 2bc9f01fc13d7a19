"""The public trainable, in a user's own `Tuner` on a real Ray."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from curriculum_search import InputError, trainable
from curriculum_search.environment import BOOTSTRAP_FILE
from tests.support import EXAMPLES, cli_json, tiny_file

# Three trials run at once. Each logs the steps that it trains, as opposed to loads.
GRID_SEARCH = """
import json, os, ray
from ray import tune
from curriculum_search import trainable

log = os.path.abspath("trained.log")
train_recipe = trainable("space.yaml", store="store")
os.rename("train.xx", "moved.xx")

def logging_steps(config):
    from trainers.training.loop import Trainer

    train = Trainer.train

    def train_and_log(self, until, keep, task, watch):
        def log_progress(progress):
            with open(log, "a") as file:
                print(task, progress.steps_trained, file=file)
            watch(progress)

        train(self, until, keep, task, log_progress)

    Trainer.train = train_and_log
    train_recipe(config)

ray.init(num_cpus=3, include_dashboard=False)
space = {"curriculum": {"sat_steps": tune.grid_search([8, 16, 24])}}
results = tune.Tuner(logging_steps, param_space=space).fit()
curves = {
    result.config["curriculum"]["sat_steps"]: result.metrics_dataframe[["step", "valid_bleu"]]
    .values.tolist()
    for result in results
}
json.dump(curves, open("curves.json", "w"))
os.rename("moved.xx", "train.xx")
"""


def run_python(folder, *arguments):
    """Run a user's script, with a home in which Ray asks no metadata service where it is."""
    home = folder / "home"
    home.mkdir()
    (home / BOOTSTRAP_FILE).write_text("{}")
    env = os.environ | {"HOME": str(home)}
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.slow
def test_trials_share_the_teacher_and_a_prefix_and_score_as_train_does(tmp_path):
    recipe = tiny_file(tmp_path, {"curriculum.total_steps": 60})
    run_python(tmp_path, "-c", GRID_SEARCH)

    trained = {"teacher": 0, "student": 0}
    for line in (tmp_path / "trained.log").read_text().splitlines():
        task, steps = line.split()
        trained[task] += int(steps)
    assert trained["teacher"] == 40
    assert 60 < trained["student"] <= 3 * 60 - 2 * 10  # the AT phase is trained once

    curves = json.loads((tmp_path / "curves.json").read_text())
    assert len(curves) == 3
    for curve in curves.values():
        steps = [step for step, _ in curve]
        assert len(steps) > 1 and steps == sorted(set(steps)) and steps[-1] == 60
    result = cli_json("train", recipe, "--set=curriculum.sat_steps=16", "--out", tmp_path / "model")
    assert curves["16"][-1][1] == pytest.approx(result["valid_bleu"])
    weights = {path.read_bytes() for path in tmp_path.glob("store/models/*/weights.safetensors")}
    assert (tmp_path / "model" / "student.safetensors").read_bytes() in weights


@pytest.mark.slow
def test_the_example_finds_a_model_that_translates(tmp_path):
    shutil.copytree(EXAMPLES / "own_tuner", tmp_path, dirs_exist_ok=True)
    printed = run_python(tmp_path, "search.py")
    best = re.search(r"Best config: \{'curriculum.window': [123]\}, valid_bleu ([\d.]+)", printed)
    assert float(best[1]) > 10
    assert "errored" not in printed


def test_a_recipe_for_several_processes_is_refused(tmp_path):
    recipe = tiny_file(tmp_path, {"search.processes_per_trial": 2})
    with pytest.raises(InputError, match="a trainable has one process"):
        trainable(recipe, store=tmp_path / "store")
