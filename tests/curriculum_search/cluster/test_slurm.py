"""`run --slurm`: its script, and a study on a real Slurm that is stopped in every way."""

import json
import signal
import subprocess

import pytest

from curriculum_search import InputError
from curriculum_search.cli import app
from curriculum_search.cluster.allocation import Allocation
from curriculum_search.cluster.slurm import SbatchOptions
from curriculum_search.space.settings import SearchSettings
from tests.curriculum_search.cluster.hosts import FOUR_TRIALS, SHARED, end, read_until
from tests.curriculum_search.cluster.slurm import slurm
from tests.support import cli, cli_json, tiny_file, wait_for

SPACE = FOUR_TRIALS | {"curriculum.total_steps": 2500}
RUN = "env", "-C", SHARED, "curriculum-search", "run", "my data/space.yaml", "--json"
TWO_CORES = "--slurm", "--nodes=2 --partition=cancelled --time=60"
OTHER_RAY = "env", "RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=theirs", "HOME=/tmp"


def script(tmp_path, *arguments):
    text = cli("run", *arguments, "--dry-run", cwd=tmp_path).stdout
    assert subprocess.run(["bash", "-n"], input=text, text=True).returncode == 0
    assert not any(tmp_path.iterdir())
    return text


def test_a_dry_run_prints_the_script_in_which_the_users_words_stay_words(tmp_path):
    options = "--partition=gpu -N 2 --gpus-per-node=4 --comment='a $(b) #c'"
    text = script(tmp_path, "--out", "it's 5%; $(x)", "--slurm", options, "--trials=3")
    assert [line for line in text.splitlines() if line.startswith("#SBATCH")][-5:] == [
        "#SBATCH --cpus-per-gpu=2",
        "#SBATCH --partition=gpu",
        "#SBATCH -N 2",
        "#SBATCH --gpus-per-node=4",
        "#SBATCH '--comment=a $(b) #c'",
    ]
    assert """curriculum_search run --out 'it'"'"'s 5%; $(x)' --trials=3 &""" in text
    assert "5%%; $(x).slurm/log" in text


@pytest.mark.parametrize(
    ("options", "adds_cores"),
    [
        ("--ntasks-per-node=1 -G 4", True),
        ("--gres scratch:9,gpu:a100:2", True),
        ("--gres=gpu", True),
        ("--tres-per-task=gres/gpu:1", True),
        ("--tres-per-task=cpu=4,gres/gpu:1", False),
        ("--gres=gpu:1 -c 8", False),
        ("--partition gpu --gres=scratch:9", False),
    ],
)
def test_gpus_get_cores_unless_the_user_has_asked_for_some(options, adds_cores):
    lines = SbatchOptions(options).lines(SearchSettings(gpus_per_trial=0.25))
    assert (["--cpus-per-gpu=5"] in lines) == adds_cores


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dry-run"], "the script of --slurm"),
        (["--slurm", "gpu"], "gpu is not one"),
        (["--slurm", "--comment='a"], "no closing quotation"),
        (["--slurm", "'--comment=a\nreboot'"], "line break"),
        (["--slurm", "", "--cluster", "c.yaml"], "Give one"),
        (["--slurm", "", "--hours", "1"], "search.device_hours"),
        (["--slurm", ""], "needs sbatch"),
    ],
)
def test_what_cannot_be_submitted_is_explained(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        app(["run", *arguments], standalone_mode=False)


def test_ray_is_given_what_slurm_allocated(monkeypatch):
    given = {"JOB_ID": "7", "JOB_NUM_NODES": "3", "CPUS_ON_NODE": "1", "GPUS_ON_NODE": "4"}
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.delenv("RAY_ADDRESS")
    assert not Allocation.from_environment()  # as in salloc's shell on the login node
    monkeypatch.setenv("SLURMD_NODENAME", "localhost")
    assert Allocation.from_environment().num_other_nodes == 2
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    options = (allocation := Allocation.from_environment()).head_options
    assert (allocation.num_other_nodes, options["num_cpus"], options["num_gpus"]) == (0, 1, 4)


@pytest.mark.cluster
def test_a_study_that_is_preempted_and_out_of_time_ends_as_an_undisturbed_one(tmp_path):
    with slurm(tmp_path) as cluster:
        login, nodes = cluster.login, (cluster.node1, cluster.node2)
        space = tiny_file(cluster.shared / "my data", SPACE)
        for node in nodes:  # someone else's Ray, on the usual ports
            node.run("sh", "-c", "echo {} >/tmp/ray_bootstrap_config.yaml")
            node.run(*OTHER_RAY, "ray", "start", "--head", "--include-dashboard=false")
        others = [node.processes().count("raylet/raylet") for node in nodes]
        homes = [sorted(node.home.glob(".*")) for node in nodes]
        assert "invalid partition" in login.run(*RUN, "--slurm=-p none", status=2).stderr

        following = login.start(*RUN, *TWO_CORES)
        job = read_until(following, "Submitted job").split("Submitted job ")[1].partition(".")[0]
        read_until(following, "Running on 2 nodes of Slurm's job")
        assert f"scancel {job}" in end(following, signal.SIGINT)
        assert "other settings" in login.run(*RUN, *TWO_CORES, "--trials=2", status=2).stderr
        following = login.start(*RUN, *TWO_CORES)
        assert "2 at a time" in read_until(following, "Running on 2 nodes")  # of the four cores

        def update(*changes):
            login.run("scontrol", "update", f"JobId={job}", *changes)

        def preempt_in_training():
            progress = cluster.shared / "studies" / "space" / "unfinished.json"
            wait_for(progress.exists, following)
            wait_for(lambda: progress.read_text().count('"running"') == 2, following)
            login.run("sbatch", "-p", "urgent", "-N2", "-c2", "--wrap", "sleep 15")
            return read_until(following, "Stopped. To resume")

        preempt_in_training()  # which in this partition cancels a job
        read_until(following, "The job is queued again")
        update("Partition=requeued")
        read_until(following, "Running on 2 nodes")
        preempt_in_training()

        read_until(following, "is running")
        update("TimeLimit=1")  # so its warning is due when Slurm next looks, within 30 seconds
        assert "--slurm" in read_until(following, "The job is queued again")
        update("TimeLimit=60")

        out, err = following.communicate(timeout=900)
        assert following.returncode == 0, err
        log = (cluster.shared / "studies" / "space.slurm" / "log").read_text()
        assert (
            "Traceback" not in log and "Restarts=3" in login.run("scontrol", "show", "job").stdout
        )
        for node, before, home in zip(nodes, others, homes, strict=True):
            wait_for(lambda n=node, b=before: n.processes().count("raylet/raylet") == b)
            assert "Active:\n 1 node" in node.run(*OTHER_RAY, "ray", "status").stdout
            assert set(node.home.glob(".*")) <= {*home, node.home / ".cache", node.home / ".config"}

    undisturbed = cli_json("run", space, "--out", tmp_path / "undisturbed")
    scores = [[t["valid_bleu"] for t in one["trials"]] for one in (json.loads(out), undisturbed)]
    assert scores[0] == scores[1] and len(set(scores[0])) == 4
