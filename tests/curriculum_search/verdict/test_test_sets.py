"""`report --test`, and the files that it gives for a paper."""

from dataclasses import replace
from statistics import fmean

import pytest
import sacrebleu

from curriculum_search.cli.results import ReportOutputs
from curriculum_search.export import export_recipe
from curriculum_search.report import paper, tables
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import render_page
from curriculum_search.space.corpus import check_text
from curriculum_search.space.space import Space
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, score_on_test
from trainers.metrics import BLEU
from trainers.metrics.bootstrap import CorpusStatistics, paired_p_value

TWO_SETS = NO_TEACHER | {
    "curriculum.total_steps": 100,
    "data.test": {2016: "test", "seen": {"source": "valid.xx", "target": "valid.yy"}},
    "search": {"confirm_seeds": 3, "baselines": {"built_in": False, "a_b": {"curriculum.ks": [3]}}},
}


def test_each_contenders_seeds_are_scored_on_each_set_and_can_be_saved(search, tmp_path):
    score_on_test(Findings(study := search(TWO_SETS)))
    findings = Findings(Study.open(study.out))
    first, seen = findings.as_json()["test"]
    assert (first["name"], seen["name"], seen["agrees"]) == ("2016", "seen", True)
    assert {own["name"] for own in first["contenders"]} == {"trial 1", "a_b"}
    # That set is the validation text, so it gives the verdict's scores.
    means = [findings.confirmed_score(trial) for trial in findings.contenders]
    assert [own["mean"] for own in seen["contenders"]] == means
    (lead,) = seen["leads"]
    assert lead["low"] < lead["bleu"] == pytest.approx(max(means) - min(means))
    assert "On the test set 2016" in render_page(findings)

    outputs = ReportOutputs(None, *(tmp_path / name for name in ("t.tex", "figures", "written")))
    for _ in range(2):
        outputs.write(findings)
    references = [(tmp_path / "test.yy").read_text().splitlines()]
    files = sorted(outputs.translations.glob("test.2016.0-a_b.seed*.txt"))
    scores = [sacrebleu.corpus_bleu(f.read_text().splitlines(), references).score for f in files]
    own = next(own for own in first["contenders"] if own["name"] == "a_b")
    assert len(scores) == 3 and fmean(scores) == pytest.approx(own["bleu"])
    assert (outputs.figures / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert r"a\_b" in outputs.latex.read_text() and "a_b" not in outputs.latex.read_text()

    (tmp_path / "best.yaml").write_text(export_recipe(study, study.trials[0]))
    assert check_text(Space.load(str(tmp_path / "best.yaml"))).key == study.dataset.key

    result = findings.test_results[1]
    (gap,) = result.paired_leads
    swapped = replace(result, paired_leads=[gap._replace(lead=replace(gap.lead, score=-1.0))])
    assert swapped.sentence.startswith("Test and validation disagree: on seen,")


def test_a_system_has_one_test_score_and_a_p_that_agrees_with_its_interval(search):
    score_on_test(Findings(study := search(TWO_SETS)))
    findings = Findings(Study.open(study.out))
    assert not [heading for heading in tables.score_columns(findings) if "test" in heading]
    assert "test BLEU" not in paper.latex_tables(findings) + render_page(findings)

    # Earlier releases stored a p that covered sentences alone.
    lead = {"score": 1.0, "low": -0.5, "high": 2.5, "detectable": 1.8}
    for name in study.store.names(results := f"{study.key}/test-results"):
        study.store.remove(f"{results}/{name}")
        study.store.record(f"{results}/{name}", lambda: {"leads": [lead], "p_values": [0.01]})
    findings = Findings(Study.open(study.out))
    (found,) = findings.as_json()["test"][0]["leads"]
    assert found["low"] == -0.5 and 0.05 < found["p"] < 0.2
    *_, row = tables.test_table(findings, findings.test_results[0]).rows
    assert row[-2:] == ["-0.50 to +2.50", f"{found['p']:.3f}"]


def test_with_one_seed_p_is_the_intervals_and_sacrebleus_is_given_too(search):
    study = search(TWO_SETS | {"search.confirm_seeds": 0})
    score_on_test(Findings(study))
    result = (findings := Findings(study)).test_results[0]
    sources, references = study.dataset.held_out(result.split)
    systems = (
        [CorpusStatistics(BLEU, "13a", sources, record["translations"], references)]
        for (record,) in result.records.values()
    )
    (lead,) = result.as_json()["leads"]
    assert lead["sacrebleu_p"] == paired_p_value(*systems)
    assert (lead["p"] < 0.05) == lead["clear"] and lead["seeds"] == 1
    assert tables.test_table(findings, result).rows[-1][-1] == f"{lead['p']:.3f}"
