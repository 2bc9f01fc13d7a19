"""What a run takes from the machine that it is on, and what `doctor` says of it."""

import json
import os

import pytest

from tests.servers import CREDENTIALS, free_ports
from tests.support import NO_TEACHER, PLAIN_SEARCH, cli, cli_json, tiny_file
from trainers.objectives import OBJECTIVES
from trainers.training.throughput import best_gpu_fraction

TWO_TRIALS = NO_TEACHER | PLAIN_SEARCH | {"training.weight_decay": {"choice": [0.0, 0.1]}}
NO_HEADERS = """#!/bin/sh
case "$*" in *.cpp*) echo "$$.cpp:1:10: fatal error: Python.h: No such file" >&2; exit 1;; esac
exec g++ "$@"
"""


@pytest.fixture
def without_headers(tmp_path):
    (program := tmp_path / "g++").write_text(NO_HEADERS)
    program.chmod(0o755)
    return {"CXX": str(program), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "compiled")}


@pytest.mark.slow
def test_workers_find_the_users_aws_files_and_keep_to_the_pinned_core(
    tmp_path, s3, bucket, monkeypatch
):
    (aws := tmp_path / ".aws").mkdir()
    settings = CREDENTIALS | {"endpoint_url": s3.endpoint}
    (aws / "config").write_text("[default]\n" + "".join(f"{k}={v}\n" for k, v in settings.items()))
    for name in CREDENTIALS:  # the endpoint stays, so that a failure cannot reach AWS
        monkeypatch.delenv(name)
    one_core = {min(os.sched_getaffinity(0))}
    ran = cli(
        *("run", tiny_file(tmp_path, TWO_TRIALS), "--store", bucket, "--json"),
        cwd=tmp_path,
        env={"HOME": str(tmp_path)},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert [trial["state"] for trial in json.loads(ran.stdout)["trials"]] == ["complete"] * 2
    assert "1 at a time" in ran.stderr


def test_the_dashboards_address_is_explained(tmp_path):
    ran = cli("run", status=2, cwd=tmp_path, env={"RAY_ADDRESS": "http://127.0.0.1:8265"})
    assert "ray job submit" in ran.stderr and not any(tmp_path.iterdir())


def test_a_good_share_of_a_gpu_is_the_largest_that_nearly_fills_it():
    assert best_gpu_fraction({1: 100, 2: 110, 4: 90}) == 1
    assert best_gpu_fraction({1: 100, 2: 170, 4: 180}) == 0.5


@pytest.mark.slow
def test_with_a_compiler_that_fails_a_study_ends_with_one_warning(tmp_path, without_headers):
    space = tiny_file(tmp_path, TWO_TRIALS | {"search.workers": 2})
    env = without_headers | {"CURRICULUM_SEARCH_COMPILE": "yes"}
    ran = cli("run", space, "--json", cwd=tmp_path, env=env)
    (warning,) = (line for line in ran.stderr.splitlines() if "Warning" in line)
    assert "runs uncompiled" in warning and "fatal error: Python.h" in warning
    assert [trial["state"] for trial in json.loads(ran.stdout)["trials"]] == ["complete"] * 2


@pytest.mark.slow
def test_the_doctor_finds_nothing_wrong_with_a_machine_that_has_no_gpu(tmp_path, bucket):
    report = cli_json("doctor", "--store", bucket, cwd=tmp_path)
    assert report["ok"] and not any(tmp_path.iterdir())
    details = {check["name"]: check["detail"] for check in report["checks"] if check["ok"]}
    assert {f"objective {name}" for name in OBJECTIVES} < details.keys()
    assert {"compiled layers", "decoding NPD", "decoding dag"} < details.keys()
    skipped = {check["name"] for check in report["checks"] if check["skipped"]}
    assert skipped == {"graphs", "decoding from graphs"}
    assert "tokens a second" in details["speed"] and "gpus_per_trial" in details["speed"]


@pytest.mark.slow
def test_the_doctor_gives_a_remedy_for_each_failure_and_goes_on(tmp_path, without_headers):
    (tools := tmp_path / "bin").mkdir()
    (tools / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: one that torch does not see'\n")
    (tools / "nvidia-smi").chmod(0o755)
    env = without_headers | {"PATH": f"{tools}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "9"}
    env |= {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_ports(1)[0]}", "RAY_ADDRESS": "local"}
    report = cli_json("doctor", "--store", tools, status=1, cwd=tmp_path, env=env)
    failed = {check["name"]: check["detail"] for check in report["checks"] if not check["ok"]}
    assert not report["ok"] and failed.keys() - {"ray"} == {
        *("device cuda", "compiling", "store", "mlflow")
    }
    assert "cu126" in failed["device cuda"]
    assert "Python.h" in failed["compiling"] and "python3-dev" in failed["compiling"]
    assert "is not a store" in failed["store"] and "MLFLOW_TRACKING_URI" in failed["mlflow"]
