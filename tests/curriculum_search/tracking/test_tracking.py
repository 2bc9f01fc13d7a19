"""A study's own MLflow database, after what users and crashes do to it."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from curriculum_search.cli.results import sync_studies
from curriculum_search.report.findings import Findings
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.study import Study
from curriculum_search.tracking.backend import VIEW_ORDER, prepare_database
from curriculum_search.tracking.runs import teacher_seconds
from curriculum_search.tracking.sync import StudyTracker, sync_mlflow
from tests.support import NO_TEACHER, PLAIN_SEARCH, mlflow_runs, score_on_test, tiny_file

TWO = PLAIN_SEARCH | NO_TEACHER | {"training.clip_norm": {"choice": [0.5, 2.0]}}


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    prepare_database(folder := tmp_path_factory.mktemp("mlflow"))
    return folder / "mlflow.db"


@pytest.fixture
def study(search, empty_database):
    study = search(TWO)
    shutil.copy(empty_database, study.out)
    return study


def artefact_counts(client, runs):
    return sorted(len(client.list_artifacts(run.info.run_id)) for run in runs)


def tracked(out):
    sync_mlflow(Study.open(out))
    return mlflow_runs(prepare_database(out))


def test_a_half_made_database_is_made_again_inside_a_folder_with_any_name(search, tmp_path, caplog):
    out = search(TWO, out="why?%20 so").out
    with closing(sqlite3.connect(out / "mlflow.db")) as half_made:
        half_made.execute("CREATE TABLE experiments (experiment_id)")
    beside = set(tmp_path.iterdir())
    client, runs = tracked(out)
    assert artefact_counts(client, runs) == [2, 3]
    assert len(list(out.glob("mlflow-artifacts/*/artifacts/*"))) == 5
    assert set(tmp_path.iterdir()) == beside and "mlflow.db was damaged" in caplog.text


def test_a_database_that_a_newer_mlflow_has_upgraded_is_left_to_it(study, caplog):
    with closing(sqlite3.connect(study.out / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    upgraded = (study.out / "mlflow.db").read_bytes()
    assert len(tracked(study.out)[1]) == 2 and not caplog.text
    assert (study.out / "mlflow.db").read_bytes() == upgraded


def test_a_moved_study_keeps_its_artefacts_and_writes_none_to_its_old_place(study, tmp_path):
    tracked(study.out)
    moved = study.out.rename(tmp_path / "moved")
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # as in a new process
    client, runs = tracked(moved)
    assert artefact_counts(client, runs) == [2, 3]
    assert str(study.out) not in next(moved.glob("mlflow-artifacts/*/*/report.html")).read_text()
    assert not study.out.exists()


def test_what_a_user_deleted_stays_deleted(study, caplog, monkeypatch):
    client, (first, second) = tracked(study.out)
    client.delete_run(first.info.run_id)
    assert [run.info.run_id for run in tracked(study.out)[1]] == [second.info.run_id]
    assert not caplog.text
    client.delete_experiment(number := first.info.experiment_id)
    assert not tracked(study.out)[1]
    assert "has been deleted" in caplog.text and f"restore -x {number}" in caplog.text
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/nat")
    runs = tracked(study.out)[1]
    assert [client.get_experiment(run.info.experiment_id).name for run in runs] == [
        "/Users/me/nat"
    ] * 2


def test_studies_can_share_an_experiment(study, search, monkeypatch):
    uri, other = prepare_database(study.out), search(TWO, out="other")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    monkeypatch.chdir(study.out)  # where MLflow then keeps artefacts
    for one in (study, other, study):
        sync_mlflow(one)
    assert len(mlflow_runs(uri)[1]) == 4


def test_metrics_arrive_when_artefacts_cannot(study, caplog):
    (obstacle := study.out / "mlflow-artifacts").write_text("")
    runs = tracked(study.out)[1]
    assert [run.data.metrics["valid_bleu"] for run in runs] == [t.valid_bleu for t in study.trials]
    assert "the artefacts cannot be written" in caplog.text and "answering" not in caplog.text
    obstacle.unlink()
    assert artefact_counts(*tracked(study.out)) == [2, 3]


def test_the_verdict_can_be_traced(search, empty_database):
    study = search(TWO | {"search.confirm_seeds": 2})
    shutil.copy(empty_database, study.out)
    score_on_test(findings := Findings(study))
    runs = tracked(study.out)[1]
    for trial, run in zip(study.trials, runs, strict=True):
        metrics, tags = run.data.metrics, run.data.tags
        assert (run.data.params["model.d_model"], "valid_chrf" in metrics) == ("16", True)
        assert metrics.get("confirmed_score") == findings.confirmed_score(trial)
        assert metrics["test_bleu"] == findings.test_bleu(trial)
        assert run.info.end_time - run.info.start_time == 40_000  # here, a step takes a second
        assert ("best" in tags) == ("best: " in run.info.run_name) == (trial is findings.best)
        assert "k = 32 stands for N" in tags["mlflow.note.content"]
        parent = None if trial.confirms is None else runs[trial.confirms].info.run_id
        assert tags.get("mlflow.parentRunId") == parent
    assert sum("confirmed_test_bleu" in run.data.metrics for run in runs) == 2


def test_every_run_has_every_parameter_of_a_schedule_in_one_spelling(search, empty_database):
    ranges = {
        "model.dropout": {"choice": [0, 0.1, 0.2]},
        "curriculum.sat_steps": {"choice": [0, 12]},
    }
    study = search(
        PLAIN_SEARCH | NO_TEACHER | ranges | {"search.scales": [0.5, 1], "search.trials": 6}
    )
    shutil.copy(empty_database, study.out)
    runs = tracked(study.out)[1]
    params = [run.data.params for run in runs]
    assert all(own.keys() == params[0].keys() for own in params)
    assert {own["scale"] for own in params} == {"0.5", "1"}
    assert {own["curriculum.window"] for own in params} == {"0", "2"}
    assert runs[0].info.run_name == "#0 short: AT 5 NAT 15"
    assert (params[0]["curriculum.at_steps"], params[0]["curriculum.nat_steps"]) == ("5", "15")


def test_the_teacher_has_a_run_and_every_run_names_its_dataset(search, empty_database):
    study = search(PLAIN_SEARCH)
    shutil.copy(empty_database, study.out)
    tracked(study.out)
    client, (trial,) = tracked(study.out)
    (teacher,) = client.search_runs([trial.info.experiment_id], "tags.role = 'teacher'")
    assert teacher.data.metrics["teacher_bleu"] == trial.data.metrics["teacher_bleu"]
    assert len(client.get_metric_history(teacher.info.run_id, "valid_loss")) == 8
    for run in (trial, teacher):
        (used,) = client.get_run(run.info.run_id).inputs.dataset_inputs
        assert used.dataset.name == "xx-yy" and used.dataset.digest in study.dataset.key


def test_a_comparisons_shared_teacher_has_one_run_outside_the_ranking(
    run_study, tmp_path, empty_database
):
    stages = [{"steps": 10, "ks": [1]}, {"steps": 30, "ks": [1, "N"], "weights": [1, 9]}]
    recipes = {
        "plain.yaml": {},
        "custom.yaml": {"curriculum": {"stages": stages, "start_from_teacher": True}},
    }
    files = [str(tiny_file(tmp_path, changes, name)) for name, changes in recipes.items()]
    study = run_study(StudySpec.load_comparison(files, 2, None, []))
    shutil.copy(empty_database, study.out)
    client, runs = tracked(study.out)
    experiments = [runs[0].info.experiment_id]
    (teacher,) = client.search_runs(experiments, "tags.role = 'teacher'")
    assert teacher.info.end_time - teacher.info.start_time == 40_000  # a second for each step
    listed = client.search_runs(experiments, VIEW_ORDER["searchFilter"])
    assert sorted(run.info.run_name for run in listed) in (
        ["#0 best: plain", "#1 from teacher: custom"],
        ["#0 plain", "#1 best, from teacher: custom"],
    )

    custom = runs[1]
    assert custom.data.params["curriculum.stages.1.steps"] == "30"
    for k, first_share, last_share in (("1", 1, 0.1), ("N", 0, 0.9)):
        history = client.get_metric_history(custom.info.run_id, f"k_share/{k}")
        shares = {point.step: point.value for point in history}
        assert (shares[10], shares[40]) == (first_share, last_share)
    for k, first_step in (("1", 5), ("N", 15)):
        history = client.get_metric_history(custom.info.run_id, f"k_valid_loss/{k}")
        assert [point.step for point in history] == list(range(first_step, 41, 5))


def test_a_teachers_duration_leaves_out_other_set_up(search):
    study = Study.open(search(PLAIN_SEARCH).out)
    (trial,) = study.trials
    trial.setup_seconds += 7
    assert teacher_seconds(study, [trial]) == 40
    trial.teacher_seconds = 0  # as in a study of an older release
    assert teacher_seconds(study, [trial]) == 47


def test_a_resumed_study_adds_only_new_points_and_keeps_a_users_edits(study):
    curve = study.curve(study.trials[0])
    with StudyTracker(study) as tracker:
        tracker.observe(replace(study.trials[0], state="running", curve=curve[:3]))
    client, (stopped, _) = mlflow_runs(prepare_database(study.out))
    assert stopped.info.status == "KILLED" and "loss" in stopped.data.metrics
    edits = {"mlflow.runName": "mine", "mlflow.note.content": "Promising.", "owner": "me"}
    for tag, value in edits.items():
        client.set_tag(stopped.info.run_id, tag, value)

    resumed, _ = tracked(study.out)[1]
    assert resumed.info.status == "FINISHED" and edits.items() <= resumed.data.tags.items()
    steps = [point.step for point in client.get_metric_history(stopped.info.run_id, "loss")]
    assert steps == [point["step"] for point in curve]


def test_all_the_studies_of_a_folder_get_one_view(search, tmp_path, empty_database, capsys):
    for name in ("one", "two", "broken"):
        search(TWO, out=f"studies/{name}")
    (tmp_path / "studies/broken/study.json").write_text("{}")
    shutil.copy(empty_database, tmp_path / "studies")
    home, experiments = sync_studies(tmp_path / "studies")
    assert len(mlflow_runs(prepare_database(home))[1]) == 4 and len(experiments) == 2
    assert "broken is left out" in capsys.readouterr().err
