"""Trials that several processes train together."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import WorkerEvent, run_job
from curriculum_search.execution.ranks import RankDied, _worker_group, run_distributed_job
from curriculum_search.space.corpus import read_text
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import describe_study
from curriculum_search.study.study import Study
from tests.support import (
    NO_TEACHER,
    PLAIN_SEARCH,
    cli_json,
    descendants,
    start,
    tiny_file,
    tiny_space,
    wait_for,
)
from trainers.data.dataset import prepare
from trainers.store import open_store

TWENTY_STEPS = {"ks": [2, 4], "at_steps": 4, "sat_steps": 8, "total_steps": 20, "objective": "ctc"}


def first_job(folder, changes, workers, after_failing=False):
    space = tiny_space(folder, PLAIN_SEARCH | changes)
    text, out = read_text(space), folder / "study"
    prepare(text, store := open_store(folder / "store"))
    study = Study.create(out, describe_study(StudySpec(space), [text.key], out, store.address))
    with store.lease() as held:
        driver = Driver(StudySpec(space), study, held, workers, lambda *_: None)
        if after_failing:
            driver.on_job_end(driver.next_job(), WorkerEvent(trial_error="NCCL error"))
        return driver.next_job()


def test_two_ranks_have_one_processes_losses_and_the_death_of_one_is_not_an_error(tmp_path):
    changes = NO_TEACHER | {"curriculum": TWENTY_STEPS, "training.learning_rate": 0.003}
    alone, events = [], []
    run_job(first_job(tmp_path / "one", changes, Workers(1, 1, 0)), alone.append)
    job = first_job(tmp_path / "two", changes, Workers(1, 1, 0, processes=2))
    assert not run_distributed_job(job, events.append).is_error
    together = [event.progress for event in events if event.progress]
    one, two = ([(p["step"], p["loss"]) for p in run[-1].points] for run in (alone, together))
    assert one[-1][0] == 20 and dict(two) == pytest.approx(dict(one), abs=2e-4)

    processes = _worker_group(2)._processes
    later = first_job(tmp_path / "killed", changes, Workers(1, 1, 0, processes=2))
    with pytest.raises(RankDied, match="rank 1"):
        run_distributed_job(later, lambda _: processes[1].kill())
    assert not any(process.is_alive() for process in processes)


@pytest.mark.parametrize(("tokens", "gpus"), [(65536, 4), (16384, 2), (8192, 0.5)])
def test_the_teacher_gets_the_gpus_that_would_wait_if_its_batch_can_fill_them(
    tmp_path, tokens, gpus
):
    job = first_job(
        tmp_path, {"training.batch_tokens": tokens}, Workers(8, 1, 0.5, max_processes=4)
    )
    assert (job.artefact, job.workers.gpus, job.workers.processes) == (
        "teacher",
        gpus,
        max(gpus, 1),
    )


def test_a_teacher_that_fails_on_several_gpus_goes_on_with_one(tmp_path):
    workers = Workers(4, 1, 1, max_processes=4)
    job = first_job(tmp_path, {"training.batch_tokens": 65536}, workers, after_failing=True)
    assert (job.artefact, job.workers.gpus, job.workers.processes) == ("teacher", 1, 1)


LEARNS = {
    "data": "demo",
    "model": {"d_model": 48, "d_hidden": 96, "layers": 1, "heads": 4, "dropout": 0.0},
    "training": {"batch_tokens": 384, "learning_rate": 0.01, "warmup_steps": 40},
    "teacher.steps": 800,
    "curriculum": {"total_steps": 400, "start_from_teacher": True, "objective": "ctc"},
    "decoding.npd": 1,
}
WITH_CORES_FOR_GPUS = """
from curriculum_search.execution import queue
queue.MIN_TOKENS_PER_GPU = 1024
from curriculum_search.cli import main
from curriculum_search.cluster import capacity
capacity._max_processes = lambda *_: 2
main()
"""


def processes_of_models(out):
    states = (json.loads(path.read_text()) for path in out.glob("store/models/*/state.json"))
    return sorted(state["runtime"]["processes"] for state in states)


def student_and_losses(out):
    """The student's name in the store, and its training losses."""
    for path in out.glob("store/models/*/state.json"):
        state = json.loads(path.read_text())
        if state["step"] == LEARNS["curriculum"]["total_steps"]:
            return path.parent.name, [point["loss"] for point in state["curve"]]
    raise AssertionError("The store has no student.")


def ranks_of(process):
    found = []
    for child in descendants(process):
        with suppress(psutil.Error):
            found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
    return found


@pytest.mark.slow
def test_a_study_survives_the_death_of_a_rank_and_scores_as_with_one_process(tmp_path):
    recipe, out = tiny_file(tmp_path, LEARNS | PLAIN_SEARCH), tmp_path / "two"
    two_ranks = "--set=search.processes_per_trial=2", "--set=search.workers=1"
    process = start("run", recipe, "--out", out, "--json", *two_ranks)
    progress = out / "unfinished.json"
    wait_for(lambda: progress.exists() and '"running"' in progress.read_text(), process)
    wait_for(lambda: len(ranks_of(process)) == 2, process)
    ranks = ranks_of(process)
    ranks[1].kill()
    report, said = process.communicate(timeout=600)
    assert process.returncode == 0 and said.count("A worker died") == 1, said
    assert "with 2 processes of 1 CPU thread each" in said and not ranks[0].is_running()
    assert processes_of_models(out) == [2, 2]

    # One process trains the student again, from the same teacher and with the same seed.
    student, distributed_losses = student_and_losses(out)
    store = shutil.copytree(out / "store", tmp_path / "one" / "store")
    for path in (store / "models" / student, store / "checkpoints", store / "scores"):
        shutil.rmtree(path)
    result = cli_json("train", recipe, "--out", tmp_path / "model", "--store", store)
    assert processes_of_models(store.parent) == [1, 2]
    single_losses = student_and_losses(store.parent)[1]
    # Rounding errors grow with each step, from under 0.0001 to about 0.01.
    assert distributed_losses[:5] == pytest.approx(single_losses[:5], abs=1e-3)
    assert distributed_losses == pytest.approx(single_losses, rel=0.03)
    assert json.loads(report)["best"]["valid_bleu"] == pytest.approx(result["valid_bleu"], abs=1)
    assert result["valid_bleu"] > 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"search.workers": 2}, [1, 2]), ({"search.processes_per_trial": 2}, [2, 2])],
)
def test_tune_makes_room_for_a_wider_teacher(tmp_path, changes, expected):
    wide = {"teacher.training": {"batch_tokens": 2048}}
    space = tiny_file(tmp_path, PLAIN_SEARCH | wide | changes)
    command = [sys.executable, "-c", WITH_CORES_FOR_GPUS, "run", space, "--out", tmp_path / "out"]
    subprocess.run(command, check=True, timeout=400)
    assert processes_of_models(tmp_path / "out") == expected
    (trial,) = Study.open(tmp_path / "out").trials
    assert trial.state == "complete"
