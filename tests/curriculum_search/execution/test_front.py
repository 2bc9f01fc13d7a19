"""A study of the front of quality against time, from the command line to an export."""

import json

import pytest
import yaml

from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role
from tests.support import cli, cli_json, tiny_file

SPACE = {
    "model": {
        "choice": [{"d_model": 32, "heads": 2}, {"d_model": 16, "heads": 1}],
        "d_hidden": 32,
        "layers": 1,
    },
    "teacher": {"steps": 120, "beam": 1, "model": {"d_model": 32, "heads": 2}},
    "curriculum": {
        "start_from_teacher": True,
        "total_steps": 40,
        "at_share": 0,
        "sat_share": {"choice": [0, 0.25]},
    },
    "decoding": {"k": {"choice": [1, 2]}, "beam": {"choice": [1, 2]}},
    "search": {"cost": "latency", "trials": 5},
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    results = cli_json("run", tiny_file(folder, SPACE), "--out", folder / "study")
    (folder / "results.json").write_text(json.dumps(results))
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_the_front_is_confirmed_and_rises_with_time(results):
    front = [results["trials"][number] for number in results["front"]]
    latencies = [trial["latency_ms"] for trial in front]
    scores = [trial["confirmed_score"] or trial["valid_score"] for trial in front]
    assert front and latencies == sorted(latencies) and scores == sorted(scores)
    assert all(trial["confirmed_seeds"] == 2 for trial in front) or not results["verdict"]
    for trial in front:
        assert trial["latency_p95_ms"] > 0 < trial["sentences_per_second"]


def test_timing_comes_first_beams_are_free_and_schedules_are_searched(folder):
    study = Study.open(folder / "study")
    timings = study.with_role(Role.TIMING)
    assert timings and all(trial.latency_ms and not trial.steps_trained for trial in timings)
    searched = study.with_role(Role.SEARCH)
    assert len({trial.sample.weights_fingerprint for trial in searched}) == 5
    beams = [trial for trial in searched if trial.recipe.beam == 2]
    assert len(beams) == 2 and not any(trial.steps_trained for trial in beams)
    assert any(trial.params.get("curriculum.sat_share") for trial in searched)


def test_the_report_leads_with_the_front(folder, results):
    text = cli("report", folder / "study").stdout
    assert "The front, fastest first" in text and "is the best choice" in text
    assert "student with a one-layer decoder is trial" in text
    page = (folder / "study" / "report.html").read_text()
    assert page.index("for each time limit") < page.index("The best model is")


def test_export_picks_the_best_within_a_limit(folder, results):
    fastest = results["trials"][results["front"][0]]
    export = "export", folder / "study", "-o", folder / "fast.yaml", "--max-latency-ms"
    cli(*export, fastest["latency_ms"])
    text = (folder / "fast.yaml").read_text()
    assert f"trial {fastest['number']} of" in text
    assert yaml.safe_load(text)["model"]["d_model"] == fastest["params"]["model.choice"]["d_model"]
    assert "The fastest takes" in cli(*export, 1e-6, status=2).stderr


def test_a_finished_study_resumes_with_nothing_to_do(folder, results):
    again = cli_json("run", folder / "space.yaml", "--out", folder / "study")
    assert len(again["trials"]) == len(results["trials"]) and again["front"] == results["front"]
