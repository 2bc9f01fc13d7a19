"""Studies that run under `--hours`."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution import budget
from curriculum_search.execution.budget import Budget, Deadline
from curriculum_search.execution.jobs import WorkerEvent
from curriculum_search.report.findings import Findings
from curriculum_search.timing import CostModel, RunCost
from tests.support import NO_TEACHER, PLAIN_SEARCH, cli, cli_json, tiny_file
from trainers.progress import Progress

RATES = NO_TEACHER | PLAIN_SEARCH | {"training.learning_rate": {"min": 0.005, "max": 0.02}}
WITH_FINAL = RATES | {"search.confirm_seeds": 2}
FAST_CLOCK_AND_NO_TORCH = """
import sys, time, types
from curriculum_search.cli import main
from curriculum_search.execution import budget

ended, on_job_end = [], budget.Budget.on_job_end
budget.Budget.on_job_end = lambda self, job: ended.append(on_job_end(self, job))
budget.time = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 1800 * len(ended))
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def test_measured_runs_replace_the_prediction_and_the_first_ones_compiling_is_discounted():
    model = CostModel(RunCost(step_seconds=2, overhead_seconds=5))
    assert model.run_seconds(100) == 205
    model.measurements.append(RunCost(1, 60))
    assert model.run_seconds(100) == 160
    model.measurements.append(RunCost(0.5, 3))
    assert model.run_seconds(100) == 103


def test_a_budget_follows_the_prediction_until_a_run_is_measured(search):
    study = search(RATES, workers=1, jobs=1, dies=lambda trial: True)
    workers = Workers(1, 1, 0)
    job = SimpleNamespace(trial=0, output_key="scores", trains_student=True, workers=workers)
    at = time.monotonic() + 10_000
    assert not Budget(study, workers, Deadline(at, True)).allows([40])

    limit = Budget(study, workers, Deadline(at, True, cost_model=CostModel(RunCost(1, 0))))
    assert limit.allows([5000]) and not limit.allows([10_000])
    progress = Progress("student", 40, 40, steps_trained=40)
    limit.on_result(job, WorkerEvent(seconds=400, progress=progress))
    limit.on_job_end(job)
    assert limit.allows([500]) and not limit.allows([1000])


@pytest.mark.slow
def test_a_study_ends_within_its_hours_and_uses_most_of_them(search, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    on_result = Budget.on_result

    def advance_clock(self, job, event):
        clock.now += event.seconds + 1e-6
        on_result(self, job, event)

    monkeypatch.setattr(budget, "time", clock)
    monkeypatch.setattr(Budget, "on_result", advance_clock)
    deadline = Deadline(420, fill_budget=True, cost_model=CostModel(RunCost(1.5, 0)))
    study = search(WITH_FINAL | {"search.trials": 1}, workers=1, deadline=deadline)
    assert 0.75 * 420 < clock.now <= 420
    assert Findings(study).verdict is not None


def test_a_resumed_study_starts_nothing_past_its_deadline_and_loses_nothing(search):
    changes = RATES | {"search.trials": 2, "search.sampler": "random"}
    search(changes, workers=1, jobs=1)
    passed = Deadline(time.monotonic(), fill_budget=True, stops_jobs=True)
    stopped = search(changes, deadline=passed)
    assert sorted(trial.state for trial in stopped.trials) == ["complete", "queued"]
    assert [trial.state for trial in search(changes).trials] == ["complete"] * 2


@pytest.mark.slow
def test_a_search_with_no_end_of_samples_is_ended_by_its_hours_without_loading_torch(tmp_path):
    file = tiny_file(tmp_path, WITH_FINAL | {"search.workers": 1})
    arguments = "run", file, "--out", tmp_path / "out"
    # Each job counts as half an hour, so the search is as long on any machine.
    command = [sys.executable, "-c", FAST_CLOCK_AND_NO_TORCH, *arguments, "--hours", "1"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert ran.returncode == 0, ran.stderr
    assert "Timing a few steps" in ran.stderr
    assert "as many trials as fit in --hours" in ran.stderr
    assert "what is left of --hours is kept for the repeats on fresh seeds" in ran.stderr
    report = cli_json("report", tmp_path / "out")
    assert {trial["state"] for trial in report["trials"]} == {"complete"}
    assert report["verdict"]

    said = cli(*arguments, "--hours", 1e-6, "--trials", 10_000).stderr
    assert "--hours is spent" in said
    assert cli_json("report", tmp_path / "out")["trials"] == report["trials"]
