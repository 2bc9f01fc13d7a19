"""Trials that several processes train together."""

import json
import statistics
from contextlib import suppress

import psutil
import pytest

from curriculum_search.execution.cluster.capacity import Capacity
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import Workers
from curriculum_search.execution.ranks import RankDied, _ranks, work_together
from curriculum_search.execution.work import work
from curriculum_search.study.description import describe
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


def first_job(folder, changes, workers):
    space = tiny_space(folder, PLAIN_SEARCH | changes)
    text, out = space.read_text(), folder / "study"
    prepare(text, store := open_store(folder / "store"))
    study = Study.create(out, describe(space, [text.key], out, store.address))
    with store.lease() as held:
        return Driver(space, study, held, workers, lambda *_: None).next_job()


def test_two_ranks_have_one_processes_losses_and_the_death_of_one_is_not_an_error(tmp_path):
    changes = NO_TEACHER | {"curriculum": TWENTY_STEPS, "training.learning_rate": 0.003}
    alone, together, events = [], [], []
    work(first_job(tmp_path / "one", changes, Workers(1, 1, 0)), alone.append)
    job = first_job(tmp_path / "two", changes, Workers(1, 1, 0, processes=2))
    assert not work_together(job, events.append).is_error
    together = [event.progress for event in events]
    one, two = ([(p["step"], p["loss"]) for p in run[-1].points] for run in (alone, together))
    assert one[-1][0] == 20 and dict(two) == pytest.approx(dict(one), abs=2e-4)

    processes = _ranks(2)._processes
    later = first_job(tmp_path / "killed", changes, Workers(1, 1, 0, processes=2))
    with pytest.raises(RankDied, match="rank 1"):
        work_together(later, lambda _: processes[1].kill())
    assert not any(process.is_alive() for process in processes)


@pytest.mark.parametrize(("tokens", "gpus"), [(8192, 4), (2048, 2), (1024, 0.5)])
def test_the_teacher_gets_the_gpus_that_would_wait_if_its_batch_can_fill_them(
    tmp_path, tokens, gpus
):
    job = first_job(tmp_path, {"training.batch_tokens": tokens}, Workers(8, 1, 0.5, widest=4))
    assert (job.artefact, job.gpus, job.processes) == ("teacher", gpus, max(gpus, 1))


SEEDS = PLAIN_SEARCH | {
    "model.d_model": 32,
    "teacher.steps": 600,
    "curriculum.total_steps": 400,
    "training.seed": {"choice": [1, 2, 3]},
    "search.sampler": "grid",
}


def ranks_of(process):
    found = []
    for child in descendants(process):
        with suppress(psutil.Error):
            found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
    return found


@pytest.mark.cluster
def test_a_study_survives_the_death_of_a_rank_and_scores_as_with_one_process(tmp_path):
    space, out = tiny_file(tmp_path, SEEDS), tmp_path / "two"
    two = "--set=search.processes_per_trial=2", "--set=search.workers=1"
    process = start("run", space, "--out", out, "--json", *two)
    progress = out / "unfinished.json"
    wait_for(lambda: progress.exists() and '"running"' in progress.read_text(), process)
    ranks = ranks_of(process)
    assert len(ranks) == 2
    ranks[1].kill()
    report, said = process.communicate(timeout=600)
    assert process.returncode == 0 and said.count("A worker died") == 1, said
    assert "with 2 processes of 1 CPU thread each" in said and not ranks[0].is_running()
    states = [json.loads(path.read_text()) for path in out.glob("store/models/*/state.json")]
    assert {state["runtime"]["processes"] for state in states} == {2}

    reports = cli_json("run", space, "--out", tmp_path / "one"), json.loads(report)
    one, two = ([trial["valid_bleu"] for trial in own["trials"]] for own in reports)
    print(f"BLEU on three seeds with one process: {one}; with two: {two}")
    assert abs(statistics.mean(one) - statistics.mean(two)) < 2 * statistics.stdev(one) < min(one)


@pytest.mark.cluster
def test_tune_makes_room_for_a_wider_teacher_and_probes_run_on_ranks(tmp_path, monkeypatch):
    """Cores stand in for the GPUs."""
    from curriculum_search.cli.conduct import conduct
    from trainers.data.dataset import encode

    monkeypatch.setattr(Capacity, "_widest", lambda *_: 2)
    changes = {"teacher.training": {"batch_tokens": 2048}, "search.workers": 2}
    changes |= {"curriculum.window": {"min": 1, "max": 2}}
    for name, more, expected in (
        ("wide", {}, [1, 1, 2]),
        ("probed", {"search.processes_per_trial": 2, "search.early_stopping": True}, [2, 2]),
    ):
        space = tiny_space(folder := tmp_path / name, PLAIN_SEARCH | changes | more)
        datasets = [((text := space.read_text()).key, lambda to, t=text: encode(t, to, print))]
        trials = conduct(space, datasets, folder / "out", None, None, "").study.trials
        assert all(len(trial.probes) == bool(more) and not trial.error for trial in trials)
        states = folder.glob("out/store/models/*/state.json")
        found = sorted(json.loads(state.read_text())["runtime"]["processes"] for state in states)
        assert found[-len(expected) :] == expected
