"""Nothing waits for ever: not on another thread, on a lock, or on MLflow."""

import fcntl
import logging
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution import trainable
from curriculum_search.execution.jobs import Job, WorkerEvent
from tests.support import NO_TEACHER, PLAIN_SEARCH, tiny_file, tiny_recipe
from trainers.progress import heartbeat

OPPOSITE_ORDERS = """
import threading, time
from tests.support import tiny_recipe
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.models import TrainedModel

def slowed(read):
    return lambda model: time.sleep(0.3) or read(model)

for name in ("fingerprint", "_prefix"):
    vars(TrainedModel)[name].func = slowed(vars(TrainedModel)[name].func)
one, other = (ArtefactGraph(tiny_recipe()) for _ in range(2))
thread = threading.Thread(target=lambda: one.teacher.fingerprint, daemon=True)
thread.start()
other.student.shared_steps(other.student)  # which reads `_prefix`, and then `identity`
thread.join()
"""
SILENT_DATABASE = """
import threading, mlflow
from curriculum_search.cli import main
from curriculum_search.tracking import sync

sync.SILENCE_SECONDS = 1
mlflow.MlflowClient.get_experiment_by_name = lambda *_: threading.Event().wait()
main()
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_two_threads_can_name_models_in_opposite_orders():
    assert not python(OPPOSITE_ORDERS).stderr


def test_a_job_can_warn_under_a_lock_that_the_driver_waits_for(tmp_path, monkeypatch):
    reported = []

    def locked(then):
        with (tmp_path / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            then()

    def fetch(*_):
        locked(lambda: logging.getLogger("trainers").warning("The store is slow."))

    def handshake(result):
        """As `tune.report`, it returns only once the driver has dealt with the result."""
        locked(lambda: reported.append(WorkerEvent.model_validate_json(result["event"])))

    monkeypatch.setattr(trainable, "run_job", fetch)
    monkeypatch.setattr(trainable, "tune", SimpleNamespace(report=handshake))
    monkeypatch.setattr(logging.getLogger("trainers"), "handlers", [])
    monkeypatch.setattr(heartbeat, "listener", heartbeat.listener)
    names = dict.fromkeys(
        ("recipe_fingerprint", "metric", "store", "dataset", "artefact", "output_key"), ""
    )
    job = Job(trial=0, recipe=tiny_recipe().resolved(), workers=Workers(1, 1, gpus=1), **names)
    config = {"job": job.model_dump_json()}
    (worker := threading.Thread(target=trainable.trainable, args=[config], daemon=True)).start()
    worker.join(30)
    assert not worker.is_alive()
    assert "The store is slow." in [event.warning for event in reported]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "result"),
    [(["run"], "report.html"), (["train", "--mlflow"], "result.json")],
    ids=["run", "train"],
)
def test_a_command_ends_although_mlflows_database_is_silent(tmp_path, command, result):
    space, out = tiny_file(tmp_path, NO_TEACHER | PLAIN_SEARCH), tmp_path / "out"
    said = python(SILENT_DATABASE, *command, space, "--out", out).stderr
    assert (out / result).exists() and "MLflow has fallen silent" in said
