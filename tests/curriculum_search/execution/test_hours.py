"""Studies that run under `--hours`."""

import time

import pytest

from curriculum_search.execution.budget import Deadline
from curriculum_search.timing import START_SECONDS
from tests.support import NO_TEACHER, PLAIN_SEARCH, cli, cli_json, tiny_file

RATES = NO_TEACHER | PLAIN_SEARCH | {"training.learning_rate": {"min": 0.005, "max": 0.02}}


def test_a_resumed_study_starts_nothing_past_its_deadline_and_loses_nothing(search):
    changes = RATES | {"search.trials": 2, "search.sampler": "random"}
    search(changes, workers=1, jobs=1)
    passed = Deadline(time.monotonic(), chooses_trials=True, stops_jobs=True)
    stopped = search(changes, deadline=passed)
    assert sorted(trial.state for trial in stopped.trials) == ["complete", "queued"]
    assert [trial.state for trial in search(changes).trials] == ["complete"] * 2


@pytest.mark.slow
def test_a_search_with_no_end_of_samples_is_ended_by_its_hours_with_a_verdict(tmp_path):
    file = tiny_file(tmp_path, RATES | {"search.confirm_seeds": 2, "search.workers": 1})
    arguments = "run", file, "--out", tmp_path / "out"
    # The hours follow the machine's speed, so that a slow or busy one has room for a search too.
    start = time.monotonic()
    cli("plan", file, "--measure")
    seconds = 2 * START_SECONDS + 4 * (time.monotonic() - start)
    said = cli(*arguments, "--hours", seconds / 3600).stderr
    assert "as many trials as fit in --hours" in said
    assert "what is left of --hours is kept for confirmation" in said
    report = cli_json("report", tmp_path / "out")
    assert {trial["state"] for trial in report["trials"]} == {"complete"}
    assert report["verdict"]

    said = cli(*arguments, "--hours", 1e-6, "--trials", 10_000).stderr
    assert "--hours is spent" in said
    assert cli_json("report", tmp_path / "out")["trials"] == report["trials"]
