"""A run that the machine failed is not a result: the next `run` retries it."""

import pytest
import torch

from curriculum_search.cli.results import export
from curriculum_search.execution.jobs import error_event
from curriculum_search.report.findings import Findings
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.display import failure_message
from curriculum_search.study.study import Study
from tests.support import (
    NO_TEACHER,
    PLAIN_SEARCH,
    cli,
    cli_json,
    mlflow_runs,
    plugins,
    tiny_file,
)
from trainers.errors import OUT_OF_MEMORY_MESSAGE, PluginError, TrainingError

TWO_TRIALS = (
    NO_TEACHER
    | PLAIN_SEARCH
    | {
        "training.learning_rate": {"choice": [0.02, 0.002]},
        "search.sampler": "grid",
        "search.metric": "chrf",
    }
)
WITH_FINAL = TWO_TRIALS | {"search.confirm_seeds": 2}
KILLER = """
import os, pathlib, signal
from curriculum_search import pacing
from trainers.pipeline.pipeline import Pipeline

make = Pipeline.make

def make_or_die(pipeline, artefact):
    training = pipeline.graph.recipe.training
    if (training.seed, training.learning_rate) == (2, 0.02) and pathlib.Path({marker!r}).exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return make(pipeline, artefact)

Pipeline.make = make_or_die

@pacing
def unused(stage):
    return 0
"""


def first_fresh_seed_of_trial_0(trial):
    return trial.confirms == 0 and trial.recipe.training.seed == 2


def verdict_of(study):
    return Findings(Study.open(study.out)).as_json()["verdict"]


def test_a_final_whose_workers_died_ends_with_the_undisturbed_verdict(search, tmp_path, capsys):
    disturbed = search(WITH_FINAL, dies=first_fresh_seed_of_trial_0)
    (lost,) = [trial for trial in Study.open(disturbed.out).trials if trial.lost]
    assert failure_message(lost).endswith("Running the study again retries it.")
    export(disturbed.out, tmp_path / "best.yaml")
    assert f"Warning: The machine failed on trial {lost.number}" in capsys.readouterr().err

    retried = search(WITH_FINAL)
    assert [(trial.state, trial.lost) for trial in retried.trials] == [("complete", False)] * 6
    undisturbed = search(WITH_FINAL, out="undisturbed")
    assert verdict_of(retried) == verdict_of(undisturbed) is not None
    export(retried.out, tmp_path / "best.yaml")
    assert "Warning" not in capsys.readouterr().err + (tmp_path / "best.yaml").read_text()


def test_a_comparison_retries_a_lost_run(run_study, tmp_path):
    files = [
        str(tiny_file(tmp_path, NO_TEACHER | {"curriculum.window": window}, f"w{window}.yaml"))
        for window in (1, 2)
    ]
    comparison = StudySpec.load_comparison(files, 2, None, [])
    disturbed = run_study(comparison, dies=lambda trial: trial.confirms == 1)
    assert [trial.lost for trial in disturbed.trials] == [False, False, False, True]
    retried = run_study(comparison)
    assert verdict_of(retried) == verdict_of(run_study(comparison, out="undisturbed")) is not None


def test_a_lost_run_resumes_from_its_checkpoint(search):
    one_trial = NO_TEACHER | PLAIN_SEARCH | {"training.cooldown": {"choice": [0.15, 0.3]}}
    study = search(one_trial, workers=1, dies=lambda trial: trial.number == 1)
    assert study.trials[1].lost
    assert 0 < search(one_trial).trials[1].steps_trained < 40


@pytest.mark.parametrize(
    ("error", "state"),
    [
        ("Its worker died 3 times at the same place. It made no progress for 20 min.", "queued"),
        (OUT_OF_MEMORY_MESSAGE, "queued"),
        ("The loss became nan by step 10. Lower training.learning_rate.", "failed"),
    ],
)
def test_an_outcome_from_before_the_field_lost_is_judged_by_its_message(search, error, state):
    search(TWO_TRIALS, workers=1, jobs=1, out="old")
    study = search(TWO_TRIALS, jobs=0, out="old")
    (trial,) = [trial for trial in study.trials if not trial.finished]
    trial.error = error
    study.record_outcome(trial, "failed")
    assert "lost" not in study.store.read_record(f"{study.key}/outcomes/{trial.number}")
    assert search(TWO_TRIALS, jobs=0, out="old").trials[trial.number].state == state


def test_errors_of_the_machine_are_told_from_results():
    through_a_plugin = PluginError("mine.py, line 3: MemoryError")
    through_a_plugin.__cause__ = MemoryError()
    of_the_machine = [
        torch.OutOfMemoryError("CUDA out of memory"),
        torch.distributed.DistBackendError("NCCL timed out"),
        through_a_plugin,
    ]
    assert all(error_event(error).lost for error in of_the_machine)
    results = [TrainingError("The loss became nan"), PluginError("mine.py"), RuntimeError("shapes")]
    assert not any(error_event(error).lost for error in results)


def test_export_warns_of_a_trial_or_a_study_that_is_unfinished(search, tmp_path, capsys):
    study = search(TWO_TRIALS, workers=1, jobs=1)
    for state, trial in {trial.state: trial for trial in study.trials}.items():
        export(study.out, tmp_path / "trial.yaml", trial.number)
        assert ("is not complete (queued)" in capsys.readouterr().err) == (state == "queued")
    export(study.out, tmp_path / "best.yaml")
    assert "Warning: The study has 1 unfinished run" in capsys.readouterr().err


@pytest.mark.slow
def test_with_real_kills_in_the_final_a_second_run_gives_the_undisturbed_verdict(search, tmp_path):
    undisturbed = verdict_of(search(WITH_FINAL, out="undisturbed"))
    marker, out = tmp_path / "killing", tmp_path / "out"
    killer = plugins(tmp_path, killer=KILLER.format(marker=str(marker)))
    space = tiny_file(tmp_path, WITH_FINAL | killer | {"search.workers": 1})
    marker.touch()
    said = cli("run", space, "--out", out).stderr
    assert said.count("A worker died") == 3
    assert "Running again retries every lost run:\n  curriculum-search run" in said

    marker.unlink()
    assert cli_json("run", space, "--out", out)["verdict"] == undisturbed
    runs = mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]
    assert [run.info.status for run in runs] == ["FINISHED"] * 6
    assert not any("error" in run.data.tags for run in runs)
