"""Processes that die, or are told to."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.curriculum_search.execution.failures.scene import SPACE, STEPS
from tests.support import (
    NO_TEACHER,
    PLAIN_SEARCH,
    TINY,
    cli,
    cli_json,
    descendants,
    mlflow_runs,
    tiny_file,
)


@pytest.mark.slow
def test_a_study_outlives_a_dead_worker_a_sigterm_a_dead_driver_and_a_damaged_checkpoint(scene):
    scene.hold(0, 1, 2)
    scene.start()
    scene.until_held()
    (worker,) = scene.workers()
    worker.suspend()
    scene.refuses_a_second_run()
    worker.kill()
    scene.release(0)
    scene.until(lambda: "A worker died on trial 0" in scene.said)

    scene.until_held(finished=1)
    scene.process.terminate()
    scene.ends(130, within=30)
    assert "To resume:\n  curriculum-search run" in scene.said
    assert "RUNNING" not in {run.info.status for run in scene.mlflow()[1]}
    scene.release(1)

    scene.start()
    scene.until_held(finished=2)
    workers = scene.workers()
    scene.process.kill()
    scene.process.wait()
    assert not psutil.wait_procs(workers, timeout=30)[1]  # Ray's two agents take a minute to go
    scene.release(2)

    checkpoints = scene.opened_store.root.glob("checkpoints/*/*")
    deepest = max(checkpoints, key=lambda path: int(path.name.partition("-")[0]))
    os.truncate(deepest / "weights.safetensors", 100)
    report = scene.resumes()
    assert f"{deepest}/weights.safetensors is damaged" in scene.said
    assert scene.said.count(" BLEU: ") == 1
    assert report["steps_trained"] < 4 * STEPS


@pytest.mark.slow
def test_ctrl_c_or_a_sigterm_to_every_process_is_a_clean_stop(scene):
    scene.hold(1, 2)
    for finished, signum in ((1, signal.SIGINT), (2, signal.SIGTERM)):
        scene.start()
        scene.until_held(finished)
        os.killpg(scene.process.pid, signum)
        scene.ends(130, within=30)
        assert "GCS" not in scene.said and "To resume:" in scene.said
        assert "RUNNING" not in {run.info.status for run in scene.mlflow()[1]}
        scene.release(finished)
    scene.resumes()


@pytest.mark.slow
def test_a_trial_that_cannot_be_trained_fails_once_with_the_reason(tmp_path):
    ranges = {
        "model.d_hidden": {"choice": [32, 4_000_000_000]},
        "training.learning_rate": {"choice": [0.02, 1e30]},
        "search.sampler": "grid",
        "search.workers": 1,
    }
    ran = cli("run", tiny_file(tmp_path, NO_TEACHER | PLAIN_SEARCH | ranges), cwd=tmp_path)
    trials = cli_json("report", out := tmp_path / "studies" / "space")["trials"]
    assert [trial["state"] for trial in trials] == ["complete"] + ["failed"] * 3
    assert "loss became nan" in trials[1]["error"] and "out of memory" in trials[2]["error"]
    assert "died" not in ran.stderr
    runs = mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]
    assert [run.info.status for run in runs] == ["FINISHED"] + ["FAILED"] * 3


@pytest.mark.slow
def test_a_trial_that_rays_memory_monitor_kills_is_not_tried_again(tmp_path):
    memory, gigabyte = psutil.virtual_memory(), 1 << 30
    limit = (memory.total - memory.available + 3 * gigabyte) / memory.total
    ranges = {"model.d_hidden": {"choice": [32, 2_000_000]}, "search.workers": 1}
    space = tiny_file(tmp_path, NO_TEACHER | PLAIN_SEARCH | ranges | {"search.sampler": "grid"})
    ran = cli("run", space, cwd=tmp_path, env={"RAY_memory_usage_threshold": str(limit)})
    assert "Trial 1, failed: It ran out of memory" in ran.stderr
    assert "died" not in ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sign", ["gcs_server", "raylet", "The study has used"])
def test_sigterm_while_ray_starts_or_the_report_is_written_gives_the_way_to_resume(scene, sign):
    def is_time():
        with suppress(psutil.Error):
            return sign in [child.name() for child in descendants(scene.process)]

    tiny_file(scene.space.parent, SPACE | {"curriculum": TINY["curriculum"]})
    scene.start()
    scene.until(lambda: is_time() or sign in scene.said)
    if sign in scene.said:  # Ray shuts down first
        scene.until(lambda: (scene.out / "report.html").exists() or not descendants(scene.process))
    scene.process.terminate()
    scene.ends(130, within=60)
    assert "To resume:" in scene.said
