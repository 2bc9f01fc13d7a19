"""MLflow and the object store go away, and so does the head."""

import shutil
import signal
import time

import pytest

from tests.curriculum_search.execution.failures.scene import STEPS
from tests.servers import Mlflow
from tests.support import cli, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hanging"])
def test_training_goes_on_without_mlflow_and_its_runs_are_filled_in_later(scene, tmp_path, how):
    with Mlflow(tmp_path) as server:
        scene.env["MLFLOW_TRACKING_URI"] = server.uri
        scene.start()
        scene.until(lambda: scene.mlflow()[1])
        server.signal(how)
        scene.ends_well()
        assert scene.said.count("MLflow is not answering") == 1
        server.kill()
        server.start()
        cli("ui", scene.out, env=scene.env)
        scene.check_mlflow()


def test_two_studies_and_a_training_run_share_a_real_server(scene, tmp_path):
    with Mlflow(tmp_path) as server:
        scene.env |= {"MLFLOW_TRACKING_URI": server.uri, "MLFLOW_EXPERIMENT_NAME": "ours"}
        scene.resumes()
        store = "--store", scene.opened_store.address
        cli("run", scene.space, "--out", tmp_path / "second", *store, env=scene.env)
        assert f"Open {server.uri}/#/experiments/1/" in cli("ui", scene.out, env=scene.env).stderr
        client, runs = scene.mlflow()
        assert len(runs) == 6 and len({run.data.tags["study"] for run in runs}) == 2
        best = [run.info.run_id for run in runs if "best" in run.data.tags]
        files = [{file.path for file in client.list_artifacts(run)} for run in best]
        assert files == [{"recipe.yaml", "report.html", "schedule.svg"}] * 2

        cli("export", scene.out, "-o", recipe := tmp_path / "best.yaml")
        cli("train", recipe, "--out", tmp_path / "model", *store, "--mlflow", env=scene.env)
        (trained,) = client.search_runs(["1"], "attributes.run_name = 'model'")
        assert (
            trained.data.metrics["valid_bleu"] == client.get_run(best[0]).data.metrics["valid_bleu"]
        )
        assert not [*tmp_path.glob("*/mlflow.db")]


def test_a_stop_is_quick_if_the_store_hangs_and_training_waits_if_it_is_away(scene, s3, bucket):
    scene.store = bucket
    scene.hold(0, 1)
    scene.start()
    scene.until_held()
    s3.signal(signal.SIGSTOP)
    try:
        time.sleep(5)
        scene.process.terminate()
        scene.ends(130, within=30)
    finally:
        s3.signal(signal.SIGCONT)
    wait_for(s3.answers)  # `run` refuses a store that does not answer at the start
    scene.release(0)

    scene.start()
    scene.until_held(finished=1)
    s3.kill()
    scene.release(1)
    time.sleep(60)
    s3.start()
    scene.ends_well()
    scene.check_mlflow()
    assert "is not answering. Waiting for it." in scene.said


def test_a_new_head_rebuilds_the_study_from_the_store(scene, bucket, tmp_path):
    scene.store, scene.env["XDG_CACHE_HOME"] = bucket, str(tmp_path / "cache")
    scene.hold(2)
    scene.start()
    scene.until_held(finished=2)
    scene.workers()[0].suspend()
    scene.refuses_a_second_run()
    scene.kill_everything()
    scene.release(2)
    for disk in (scene.out, tmp_path / "cache"):
        shutil.rmtree(disk)
    assert scene.resumes()["steps_trained"] <= 3 * STEPS
    assert "Trial 0" not in scene.said and "Trial 1" not in scene.said
