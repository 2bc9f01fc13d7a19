"""A study's export is grown, and trained through pre-emptions on a real Slurm and a real Ray."""

import json
import re
import signal

import pytest

from curriculum_search import load_model
from tests.curriculum_search.cluster.hosts import (
    SHARED,
    end,
    ray_hosts,
    read_until,
    set_up_checkout,
)
from tests.curriculum_search.cluster.slurm import slurm
from tests.servers import Seaweed
from tests.support import PLAIN_SEARCH, cli, tiny_file, wait_for
from trainers.config.file import RecipeFile

pytestmark = pytest.mark.cluster

SPACE = PLAIN_SEARCH | {"curriculum.window": {"min": 1, "max": 2}, "search.sampler": "grid"}
GROWN = "--set=model.d_model=32", "--set=curriculum.total_steps=800"
TWO_RANKS = "--set=search.processes_per_trial=2"
OUT = "it's a model"
FIRST_STAGE_END = 200
"""The step of the grown student's first checkpoint."""
RESUMED = r"Resuming the model from its checkpoint at step \d"
RANK_COMMAND = "multiprocessing.spawn"
STORE = f"s3://{Seaweed.bucket}/store"
LIST_CHECKPOINT_STEPS = f"""
from trainers.store import open_store
store = open_store("{STORE}")
for prefix in store.names("checkpoints"):
    for name in store.names(f"checkpoints/{{prefix}}"):
        print(name.partition("-")[0])
"""


def assert_equals_an_uninterrupted_run(home, tmp_path):
    """`home` has the export, its corpus and the model. The hosts saw it at another path."""
    folder = home / OUT
    data = [f"--set=data.{split}={home}/my data/{split}" for split in ("train", "valid", "test")]
    cli("train", home / "best.yaml", "--out", tmp_path / "uninterrupted", TWO_RANKS, *data)
    for name in ("student.safetensors", "teacher.safetensors", "result.json"):
        assert (folder / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()
    recipe = RecipeFile.read(folder / "recipe.yaml").recipe()
    assert recipe.model.d_model == recipe.teacher.model.d_model == 32
    assert json.loads((folder / "result.json").read_text())["steps"] == 800
    assert len(load_model(folder).translate(["ta kapi sasu", "ta"])) == 2


def test_slurm_trains_a_grown_export_through_a_preemption_and_a_time_limit(tmp_path):
    command = "env", "-C", SHARED, "curriculum-search"
    options = "--slurm", "--partition=cancelled --time=60"
    train = *command, "train", "best.yaml", "--out", OUT, TWO_RANKS, *options, "--json"
    with slurm(tmp_path) as cluster:
        login = cluster.login
        folder = cluster.shared / OUT
        tiny_file(cluster.shared / "my data", SPACE)
        login.run(*command, "run", "my data/space.yaml", "--slurm=-c1")
        login.run(*command, "export", "studies/space", "-o", "best.yaml", *GROWN)
        assert "data.valid" in login.run(*train, "--set=data.valid=none", status=2).stderr

        def suspend_ranks():
            """Keep the job from ending while Slurm gets round to stopping it."""
            nodes = cluster.node1, cluster.node2
            ranks = [rank for node in nodes for rank in node.find_processes(RANK_COMMAND)]
            assert len(ranks) == 2
            for rank in ranks:
                rank.suspend()

        following = login.start(*train)
        job = re.search(r"Submitted job (\d+)", read_until(following, "Submitted job"))[1]
        wait_for(lambda: list(folder.glob(f"store/checkpoints/*/{FIRST_STAGE_END}-*")), following)
        suspend_ranks()
        assert f"scancel {job}" in end(following, signal.SIGINT)
        assert "other settings" in login.run(*train, "--threads=2", status=2).stderr
        following = login.start(*train)
        assert f"already job {job}" in read_until(following, "Training with 2 processes")

        login.run("sbatch", "-p", "urgent", "-N2", "-c2", "--wrap", "sleep 5")
        assert "Stopped. To resume" in read_until(following, "The job is queued again")
        log_path = cluster.shared / f"{OUT}.slurm" / "log"
        wait_for(lambda: re.search(RESUMED, log_path.read_text()), following)
        suspend_ranks()
        login.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")
        assert "--slurm" in read_until(following, "The job is queued again")
        login.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")

        out, err = following.communicate(timeout=600)
        assert following.returncode == 0, err
        log = log_path.read_text()
        assert len(re.findall(RESUMED, log)) == 2
        assert "Traceback" not in log and "Warning" not in log
        assert json.loads(out)["runtime"]["processes"] == 2

        finished = login.run(*train)
        assert finished.stdout == out and "Submitted" not in finished.stderr
        assert "another recipe" in login.run(*train, "--set=training.seed=5", status=2).stderr

    assert_equals_an_uninterrupted_run(cluster.shared, tmp_path)


def test_a_cluster_trains_a_grown_export_through_a_stop_and_a_lost_node(tmp_path):
    on_cluster = "--cluster", "cluster.yaml"
    train = "curriculum-search", "train", "best.yaml", "--out", OUT, TWO_RANKS, *on_cluster
    with ray_hosts(tmp_path) as hosts:
        laptop = hosts.laptop
        head = hosts.head
        workers = hosts.worker1, hosts.worker2
        set_up_checkout(laptop, STORE)
        tiny_file(laptop.home / "my data", SPACE)
        for node in (head, *workers):
            node.lend_packages()
        laptop.run("ray", "up", "--yes", "--disable-usage-stats", "cluster.yaml")
        laptop.run("curriculum-search", "run", "my data/space.yaml", *on_cluster)
        laptop.run(
            "curriculum-search", "export", "studies/space", "-o", "best.yaml", *GROWN, *on_cluster
        )
        refused = laptop.run(*train, "--set=search.gpus_per_trial=2", status=2)
        assert "Ray has no GPU and can start none" in refused.stderr

        def checkpoint_steps():
            return map(int, head.run("python", "-c", LIST_CHECKPOINT_STEPS).stdout.split())

        def ranks_by_worker():
            return {worker: worker.find_processes(RANK_COMMAND) for worker in workers}

        # The user detaches, attaches again, and then stops the job.
        following = laptop.start(*train)
        assert "with 2 processes" in read_until(following, "Training the model")
        wait_for(lambda: FIRST_STAGE_END in checkpoint_steps(), following)
        for ranks in ranks_by_worker().values():
            for rank in ranks:
                rank.suspend()
        assert "The training goes on" in end(following, signal.SIGINT)
        assert "other settings" in laptop.run(*train, "--threads=2", status=2).stderr
        following = laptop.start(*train)
        assert "already running" in read_until(following, "Training the model")
        assert "Stopped" in laptop.run("curriculum-search", "stop", OUT, *on_cluster).stderr
        assert "To resume:\n  curriculum-search train" in following.communicate(timeout=30)[1]
        assert following.returncode == 130
        wait_for(lambda: not any(ranks_by_worker().values()))

        # The node vanishes while it trains the student.
        following = laptop.start(*train, "--mlflow", "--json")
        read_until(following, "Resuming the model")
        (busy_worker,) = (worker for worker, ranks in ranks_by_worker().items() if ranks)
        busy_worker.lose()
        out, err = following.communicate(timeout=600)
        assert following.returncode == 0, err
        assert "A worker died on the model" in err and re.search(RESUMED, err)
        assert "MLflow" not in err
        assert json.loads(out)["runtime"]["processes"] == 2
        assert not any(head.home.glob("curriculum-search/outbox/*/*/*.safetensors"))

        # A damaged copy is fetched again, from what the store has.
        folder = laptop.home / OUT
        assert "Sending" not in laptop.run(*train).stderr
        (folder / "student.safetensors").write_bytes(b"")
        again = laptop.run(*train)
        assert "Fetching the model" in again.stderr and "Training on" not in again.stderr
        assert "BLEU on the validation set" in again.stdout
        assert "another recipe" in laptop.run(*train, "--set=training.seed=5", status=2).stderr

        # The weights of --from are on the laptop alone.
        tune = "curriculum-search", "train", "best.yaml", "--from", OUT, "--out=tuned"
        short = "--set=curriculum={total_steps: 20}", "--set=training.distillation=false"
        tuned = laptop.run(*tune, *short, "--set=decoding.npd=1", *on_cluster, "--json")
        assert json.loads(tuned.stdout)["steps"] == 20

    assert_equals_an_uninterrupted_run(laptop.home, tmp_path)
