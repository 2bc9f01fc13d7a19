"""`train` on several processes, and what it does for Slurm or a cluster before it needs them."""

import json
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from curriculum_search import InputError
from curriculum_search.cli import app
from curriculum_search.cli.progress import warn_if_recipe
from curriculum_search.cluster.capacity import Workers
from curriculum_search.cluster.slurm import SbatchOptions
from curriculum_search.execution.jobs import WorkerEvent, run_job
from curriculum_search.space.corpus import read_text
from curriculum_search.space.settings import SearchSettings
from curriculum_search.train.driver import RecipeDriver
from curriculum_search.train.request import TrainRequest
from tests.support import (
    NO_TEACHER,
    PLAIN_SEARCH,
    cli,
    descendants,
    start,
    tiny_file,
    tiny_space,
    wait_for,
)
from trainers.data.dataset import prepare
from trainers.metrics import BLEU
from trainers.progress import Progress, ignore_progress
from trainers.standalone import checked_graph, finished_result, move_model_files

TWO_RANKS = "--set=search.processes_per_trial=2"


def test_a_dry_run_prints_a_script_that_trains_and_writes_nothing(tmp_path):
    recipe = tiny_file(tmp_path)
    before = sorted(tmp_path.iterdir())
    arguments = recipe.name, "--out", "a $(b)", "--set=search.gpus_per_trial=4"
    script = cli("train", *arguments, "--slurm", "-p gpu", "--dry-run", cwd=tmp_path).stdout
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    assert "#SBATCH --gpus-per-node=4\n#SBATCH -p gpu\n" in script
    assert " train space.yaml --out 'a $(b)' --set=search.gpus_per_trial=4 &\n" in script
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("options", "settings", "added"),
    [
        ("", {}, ["--nodes=1", "--cpus-per-task=1"]),
        ("", {"processes_per_trial": 2, "cpus_per_trial": 3}, ["--nodes=1", "--cpus-per-task=6"]),
        ("-c8", {}, ["--nodes=1"]),
        ("-N1", {"gpus_per_trial": 4}, ["--cpus-per-gpu=2", "--nodes=1", "--gpus-per-node=4"]),
        ("--gres=gpu:a100:4", {"gpus_per_trial": 4}, ["--cpus-per-gpu=2", "--nodes=1"]),
    ],
)
def test_the_job_gets_one_node_with_what_the_recipe_asks_for(options, settings, added):
    lines = SbatchOptions(options).single_node_lines(SearchSettings(**settings))
    assert [" ".join(line) for line in lines] == [*added, *options.split()]


@pytest.mark.parametrize(
    ("arguments", "world_size", "message"),
    [
        (["--dry-run"], 1, "the script of --slurm"),
        (["--dry-run", "--cluster=c.yaml"], 1, "the script of --slurm"),
        (["--slurm=", "--cluster=c.yaml"], 1, "Give one"),
        (["--slurm=-N 2"], 1, "one node, and --slurm has -N 2"),
        (["--slurm=--nodes=2-4"], 1, "one node"),
        (["--slurm="], 1, "needs sbatch"),
        (["--slurm="], 2, "Leave out torchrun"),
        (["--cluster=c.yaml"], 2, "Leave out torchrun"),
        (["--cluster=space.yaml"], 1, "not a cluster file"),
        (["--slurm=", "--set=curriculum.window={min: 1, max: 2}"], 1, "this is a range"),
        (["--set=search.gpus_per_trial=64"], 1, "asks for 64 GPUs"),
    ],
)
def test_what_cannot_be_trained_is_explained(tmp_path, monkeypatch, arguments, world_size, message):
    tiny_file(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("WORLD_SIZE", str(world_size))
    with pytest.raises(InputError, match=message):
        app(["train", "space.yaml", "--out=model", *arguments], standalone_mode=False)
    assert not (tmp_path / "model").exists()


def test_run_warns_that_a_recipe_becomes_a_study(tmp_path, capsys):
    stderr = cli("run", tiny_file(tmp_path), "--slurm=", "--dry-run").stderr
    assert "a study of up to 35 trainings" in stderr and "curriculum-search train" in stderr
    warn_if_recipe(tiny_space(tmp_path, PLAIN_SEARCH))  # which is one training
    warn_if_recipe(tiny_space(tmp_path, {"curriculum.window": {"min": 1, "max": 2}}))
    assert not capsys.readouterr().err


@pytest.fixture
def driver(tmp_path, store):
    space = tiny_space(tmp_path)
    dataset = prepare(read_text(space), store)
    graph = checked_graph(space.fixed_recipe(), BLEU, dataset, tmp_path / "model")
    with store.lease() as lease:
        yield RecipeDriver(graph, dataset, store, lease, ignore_progress, Workers(1, 1, 0))


def test_a_job_is_retried_until_its_worker_dies_three_times_at_one_step(driver):
    for step in (0, 0, 20, 20, 20):
        job = driver.next_job()
        assert job.artefact == "teacher" and driver.next_job() is None
        driver.on_result(job, WorkerEvent(progress=Progress("teacher", step, 40)))
        driver.on_worker_death(job, "The node is gone.")
    assert driver.next_job() is None
    assert driver.fatal_error.endswith("died 3 times at the same place. The node is gone.")


def test_each_job_holds_its_checkpoints_and_the_last_trains_the_student(driver, store):
    trains_student = []
    while job := driver.next_job():
        run_job(job, ignore_progress)
        driver.on_job_end(job, WorkerEvent())
        trains_student.append(job.trains_student)
    prefixes = {f"checkpoints/{name}" for name in store.names("checkpoints")}
    assert prefixes and prefixes <= store.leased_keys()
    assert trains_student == [False, False, False, True]


def test_a_request_is_the_same_however_it_was_typed(tmp_path):
    space = tiny_space(tmp_path)
    values = space.file.versioned_values
    request = TrainRequest(Path("a.yaml"), values, "datasets/a", [], Path(".."), "/s", False, "a")
    received = TrainRequest.from_json(request.to_json())
    assert received.space().fixed_recipe().resolved() == space.fixed_recipe().resolved()
    assert replace(received, path=Path("b"), resume_command="b").fingerprint == request.fingerprint
    assert replace(received, dataset_key="datasets/b").fingerprint != request.fingerprint
    assert request.folder_on_head == request.outbox / "model"


def test_only_a_whole_model_folder_counts_as_finished(tmp_path):
    folder = tmp_path / "model"
    fetched = folder / ".fetching"
    cli("train", tiny_file(tmp_path), "--out", fetched, "--store", tmp_path / "store")
    result = json.loads((fetched / "result.json").read_text())
    assert finished_result(folder, BLEU) is None
    move_model_files(fetched, folder)
    assert finished_result(folder, BLEU) == result and not fetched.exists()
    (folder / "teacher.safetensors").write_bytes(b"")
    assert finished_result(folder, BLEU) is None


@pytest.mark.slow
def test_plain_train_imports_no_ray(tmp_path):
    arguments = tiny_file(tmp_path, NO_TEACHER), "--out", tmp_path / "model", TWO_RANKS
    log = cli("train", *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "torch" in imported and not imported & {"ray", "mlflow", "optuna"}


@pytest.mark.slow
def test_two_ranks_end_with_the_same_bits_after_ctrl_c_and_a_dead_rank(tmp_path):
    recipe = tiny_file(tmp_path, NO_TEACHER | {"curriculum.total_steps": 300})
    cli("train", recipe, "--out", tmp_path / "whole", TWO_RANKS)
    folder = tmp_path / "interrupted"
    arguments = "train", recipe, "--out", folder, TWO_RANKS

    def ranks(process):
        children = descendants(process)
        return [child for child in children if "multiprocessing.spawn" in " ".join(child.cmdline())]

    def hear_ctrl_c():  # tests that run in the background have inherited SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = start(*arguments, process_group=0, preexec_fn=hear_ctrl_c)
    wait_for(lambda: list(folder.glob("store/checkpoints/*/22-*")), process)
    first_ranks = ranks(process)
    os.killpg(process.pid, signal.SIGINT)
    stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in stderr
    assert len(first_ranks) == 2 and not any(rank.is_running() for rank in first_ranks)

    process = start(*arguments)
    assert any("Resuming the model from its checkpoint" in line for line in process.stderr)
    ranks(process)[1].kill()
    stderr = process.communicate(timeout=300)[1]
    assert process.returncode == 0 and stderr.count("A worker died on the model") == 1, stderr
    for name in ("student.safetensors", "result.json"):
        assert (folder / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert json.loads((folder / "result.json").read_text())["runtime"]["processes"] == 2
