"""The paper's Table 4."""

import json

from curriculum_search.cli.results import report
from curriculum_search.report.findings import Findings
from tests.support import PLAIN_SEARCH


def test_the_test_report_races_the_contenders_against_the_teacher(
    search, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("curriculum_search.tracking.sync.sync_mlflow", lambda _: [])
    monkeypatch.setattr("trainers.decoding.assessment.MAX_LATENCY_SENTENCES", 2)
    study = search(PLAIN_SEARCH | {"teacher.steps": 120})
    report(study.out, test=True, latex=tmp_path / "tables.tex", as_json=True)
    found = json.loads(capsys.readouterr().out)
    rows = {row["name"]: row for row in found["race"]["rows"]}
    assert [*rows] == [
        *("the teacher, beam 2", "the teacher, greedy", "trial 0, NPD 3", "trial 0, one pass")
    ]
    assert rows["trial 0, NPD 3"]["bleu"] == found["best"]["test_bleu"]
    assert len({row["chrf"] for row in rows.values()}) > 2
    assert rows["the teacher, beam 2"]["speed_up"] == 1
    for path in (tmp_path / "tables.tex", study.out / "report.html"):
        assert "Table 4" in path.read_text()
    report(study.out, as_json=True)
    assert json.loads(capsys.readouterr().out)["race"] == found["race"]


def test_a_one_layer_student_is_an_ordinary_baseline_that_the_verdict_names(search):
    assert any(
        note.startswith("No autoregressive") for note in Findings(search(PLAIN_SEARCH)).caveats
    )
    one_layer = {"model": {"decoder_layers": 1}, "decoding": {"k": 1, "beam": 2}}
    changes = {"search.baselines": {"built_in": False, "one-layer": one_layer}, "model.layers": 2}
    findings = Findings(search(PLAIN_SEARCH | changes, out="with"))
    assert findings.one_layer_trial.baseline == "one-layer"
    assert any("one-layer decoder is one-layer, with" in note for note in findings.caveats)
