"""The paper's Table 4."""

import json

import pytest

from curriculum_search.benchmarking import shallow_recipe
from curriculum_search.cli.results import report
from curriculum_search.verdict.speed_results import SHALLOW_STUDENT, SpeedResults, SystemResult
from tests.support import PLAIN_SEARCH, tiny_recipe
from trainers.pipeline.graph import ArtefactGraph


def test_the_test_report_races_the_contenders_against_the_teacher(
    search, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("curriculum_search.tracking.sync.sync_mlflow", lambda _: [])
    monkeypatch.setattr("trainers.decoding.assessment.MAX_LATENCY_SENTENCES", 2)
    study = search(PLAIN_SEARCH | {"teacher.steps": 120})
    report(study.out, test=True, shallow=True, latex=tmp_path / "tables.tex", as_json=True)
    found = json.loads(capsys.readouterr().out)
    rows = {row["name"]: row for row in found["race"]["rows"]}
    assert [*rows] == [
        *(
            f"{who}, {how}"
            for who in ("the teacher", SHALLOW_STUDENT)
            for how in ("beam 2", "greedy")
        ),
        *("trial 0, NPD 3", "trial 0, one pass"),
    ]
    assert rows["trial 0, NPD 3"]["bleu"] == found["best"]["test_bleu"]
    assert len({row["chrf"] for row in rows.values()}) > 3
    assert rows["the teacher, beam 2"]["speed_up"] == 1
    for path in (tmp_path / "tables.tex", study.out / "report.html"):
        assert "Table 4" in path.read_text() and SHALLOW_STUDENT in path.read_text()
    report(study.out, as_json=True)
    assert json.loads(capsys.readouterr().out)["race"] == found["race"]


@pytest.mark.parametrize(("from_teacher", "depths"), [(False, (5, 1)), (True, (3, 1))])
def test_the_one_layer_student_learns_the_same_corpus(from_teacher, depths):
    changes = {"model.layers": 3, "curriculum.start_from_teacher": from_teacher}
    own = tiny_recipe(changes | {"curriculum.objective": "dag"})
    shallow = ArtefactGraph(shallow_recipe(own, 70)).student
    assert (shallow.training_spec.model.depths, shallow.training_spec.schedule.label) == (
        depths,
        "1×70",
    )
    assert shallow.corpus.fingerprint == ArtefactGraph(own).student.corpus.fingerprint


@pytest.mark.parametrize(
    ("shallow", "words"),
    [
        ((31, 50, 1, 9), "both better than the winner and faster, for single sentences."),
        ((31, 50, 3, 99), "both better than the winner and faster, in full batches."),
        ((31, 50, 3, 9), "better than the winner, but slower."),
        ((29, 50, 1, 99), "no better than the winner."),
    ],
)
def test_it_is_said_when_that_student_is_better_and_faster(shallow, words):
    rows = [
        SystemResult(f"{SHALLOW_STUDENT}, greedy", *shallow),
        SystemResult("trial 0", 30, 50, 2, 10),
    ]
    assert SpeedResults("test", "cpu", rows, 1, 100).sentence.endswith(words)
