"""The main path: `ray up` over ssh to a head and two workers that share only an S3 server."""

import json
import re
import signal
from contextlib import chdir
from pathlib import Path

import pytest

from tests.curriculum_search.cluster.hosts import (
    FOUR_TRIALS,
    end,
    ray_hosts,
    read_until,
    set_up_checkout,
)
from tests.pictures import LEARNS, picture_corpus
from tests.servers import Seaweed
from tests.support import (
    PLAIN_SEARCH,
    cli_json,
    low_resource,
    plugins,
    small_corpus,
    tiny_file,
    tiny_values,
    wait_for,
)
from trainers.config.yaml import write_yaml

pytestmark = pytest.mark.cluster

SPACE = FOUR_TRIALS | {"curriculum.total_steps": 1500, "search.workers": 2}
ON_CLUSTER = "--cluster", "cluster.yaml"
RUN = "curriculum-search", "run", "my data/space.yaml", *ON_CLUSTER, "--json"
PRETRAINED = PLAIN_SEARCH | {
    "teacher.steps": 200,
    "pretrain.method": {"choice": ["multitask", "meta"]},
    "curriculum.objective": "cmlm",
    "curriculum.pacing": "cosine",
    "search.metric": "chrf",
    "search.sampler": "grid",
}
MLFLOW_RUNS = """
import json, urllib.request
search = urllib.request.Request(
    "http://127.0.0.1:5055/api/2.0/mlflow/runs/search",
    json.dumps({"experiment_ids": ["1"]}).encode(),
    {"Content-Type": "application/json"},
)
print(json.dumps([run["info"] for run in json.load(urllib.request.urlopen(search))["runs"]]))
"""


@pytest.fixture
def hosts(tmp_path):
    with ray_hosts(tmp_path) as made:
        yield made


def set_up_laptop(laptop):
    set_up_checkout(laptop, f"s3://{Seaweed.bucket}/store")
    # Enough pairs for the distillation to have two parts.
    data = small_corpus(laptop.home / "my data", train=16_000)
    write_yaml(laptop.home / "my data" / "space.yaml", tiny_values(SPACE | {"data": data}))
    few = laptop.home / "few"
    tiny_file(few, low_resource(few) | plugins(few, "cmlm", "cosine") | PRETRAINED, "few.yaml")
    with chdir(laptop.home):  # the laptop sees its home at another path
        album = picture_corpus(Path("album"))
    write_yaml(laptop.home / "album.yaml", tiny_values(PLAIN_SEARCH | LEARNS | {"data": album}))


def test_a_study_from_ray_up_to_ray_down(hosts, tmp_path):
    laptop, head = hosts.laptop, hosts.head
    set_up_laptop(laptop)
    assert "Is the cluster up?" in laptop.run(*RUN, status=2).stderr

    for node in (head, hosts.worker1, hosts.worker2):
        node.lend_packages()
    said = laptop.run("ray", "up", "--yes", "--disable-usage-stats", "cluster.yaml")
    assert not re.search("will not be started|will not launch", said.stdout + said.stderr)
    refused = laptop.run(*RUN, "--set", "search.gpus_per_trial=1", status=2)
    assert "Ray has no GPU and can start none" in refused.stderr
    refused = laptop.run(*RUN, "--store", "/mnt/unshared", status=2)
    assert "A worker cannot read the store at /mnt/unshared" in refused.stderr

    # The laptop is closed, and opened again.
    following = laptop.start(*RUN)
    read_until(following, "Running on the Ray cluster: 2 at a time")
    end(following, signal.SIGKILL)
    following = laptop.start(*RUN)
    assert "The study is already running" in read_until(following, "Running on the Ray cluster")
    assert "with other settings" in laptop.run(*RUN, "--trials=9", status=2).stderr
    assert "Stopped" in laptop.run("curriculum-search", "stop", *ON_CLUSTER).stderr
    assert "To resume:\n  curriculum-search run" in following.communicate(timeout=30)[1]
    assert following.returncode == 130

    # A worker vanishes while it trains a student.
    following = laptop.start(*RUN)
    progress = head.home / "curriculum-search" / "studies" / "space" / "unfinished.json"
    wait_for(lambda: progress.read_text().count('"running"') == 2, following)
    hosts.worker1.lose()
    out, err = following.communicate(timeout=900)
    assert following.returncode == 0, err
    assert "A worker died" in err
    report = json.loads(out)
    assert (laptop.home / "space-report.html").read_text().startswith("<!doctype html>")

    ui = laptop.start("curriculum-search", "ui", "studies/space", "--port=5055", *ON_CLUSTER)
    assert "Open http://127.0.0.1:5055/#/experiments/1/" in read_until(ui, "Open")
    runs = json.loads(laptop.run("python", "-c", MLFLOW_RUNS).stdout)
    assert [run["status"] for run in runs] == ["FINISHED"] * 5
    assert sum("teacher" in run["run_name"] for run in runs) == 1
    end(ui, signal.SIGINT)
    listening = head.run("ss", "--no-header", "-ltn", "sport = 5000 or sport = 8265").stdout
    assert {line.split()[3] for line in listening.splitlines()} == {
        "127.0.0.1:5000",
        "127.0.0.1:8265",
    }

    checks = json.loads(laptop.run("curriculum-search", "doctor", *ON_CLUSTER, "--json").stdout)
    found = {check["name"]: check["detail"] for check in checks["checks"]}
    assert "resume on worker2" in found and "resume on head" not in found
    assert "s3://" in found["store"] and found["mlflow"] == "the server answers"

    # Plain `run` on the head finds the same store and cluster. The demo needs no files.
    quick = "--set=teacher.steps=20", "--set=curriculum={total_steps: 20}", "--set=decoding.npd=1"
    plain = "--trials=1", "--set=search.baselines=false", "--set=search.confirm_seeds=0"
    ran = head.run("curriculum-search/venv/bin/curriculum-search", "run", *quick, *plain)
    assert "checkpoints to s3://" in ran.stderr and "Running on the Ray cluster" in ran.stderr

    # Auxiliary corpora and plugins, too, are on the laptop alone.
    pretrained = laptop.run("curriculum-search", "run", "few/few.yaml", *ON_CLUSTER, "--json")
    export = "curriculum-search", "export", "studies/few", "-o", "few.yaml", *ON_CLUSTER
    assert "On the head: studies/few holds plugins" in laptop.run(*export, status=2).stderr
    laptop.run(*export, "--trust-plugins")
    assert "class CMLM" in (laptop.home / "few.yaml").read_text()

    # So are pictures, which the laptop encodes.
    captioned = laptop.run("curriculum-search", "run", "album.yaml", *ON_CLUSTER, "--json")
    assert json.loads(captioned.stdout)["teacher_bleu"] > 50
    assert "data:image/jpeg" in (laptop.home / "album-report.html").read_text()

    laptop.run("curriculum-search", "export", "studies/space", "-o", "best.yaml", *ON_CLUSTER)
    trained = laptop.run("curriculum-search", "train", "best.yaml", "--out=model", "--json")
    assert json.loads(trained.stdout)["valid_bleu"] == report["best"]["valid_bleu"]

    compare = "curriculum-search", "compare", "best.yaml", "best.yaml", "--seeds=2", "--out=same"
    compared = json.loads(laptop.run(*compare, *ON_CLUSTER, "--json").stdout)
    assert compared["recipes"][1]["scores"] == compared["recipes"][0]["scores"]
    assert [trial["params"]["training.seed"] for trial in compared["trials"]][:2] == [1001] * 2
    assert compared["leads"][0]["bleu"] == 0
    laptop.run("curriculum-search", "report", "same", "--figures=figures", *ON_CLUSTER)
    assert (laptop.home / "figures" / "curves.pdf").read_bytes().startswith(b"%PDF")
    taken_over = laptop.run(*RUN, "--from=studies/space", "--out=wider")
    assert json.loads(taken_over.stdout)["steps_trained"] == 0

    assert "raylet" in hosts.worker2.processes() and "mlflow" in head.processes()
    laptop.run("ray", "down", "--yes", "cluster.yaml")
    for node in (head, hosts.worker2):
        wait_for(lambda node=node: "python" not in node.processes())

    undisturbed = cli_json("run", laptop.home / RUN[2], "--out", tmp_path / "undisturbed")
    scores = [[trial["valid_bleu"] for trial in one["trials"]] for one in (report, undisturbed)]
    assert scores[0] == scores[1] and len(set(scores[0])) == 4
    local = cli_json("run", laptop.home / "few" / "few.yaml", "--out", tmp_path / "local")
    reports = json.loads(pretrained.stdout), local
    teachers = [[trial["teacher_bleu"] for trial in one["trials"]] for one in reports]
    assert teachers[0] == teachers[1] and len(set(teachers[0])) == 2
    students = [[trial["valid_score"] for trial in one["trials"]] for one in reports]
    assert students[0] == students[1] and all(students[0])
