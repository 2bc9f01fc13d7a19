"""`report --test`, and the files that it gives for a paper."""

from dataclasses import replace
from statistics import fmean

import pytest
import sacrebleu

from curriculum_search.cli.report_files import Outputs
from curriculum_search.report.export import exported
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import page
from curriculum_search.space.space import Space
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PLAIN_SEARCH, score_on_test
from trainers.errors import InputError

TWO_SETS = NO_TEACHER | {
    "data.test": {2016: "test", "seen": {"source": "valid.xx", "target": "valid.yy"}},
    "search": {"confirm_seeds": 2, "baselines": {"built_in": False, "a_b": {"curriculum.ks": [3]}}},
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
    assert "On the test set 2016" in page(findings)

    outputs = Outputs(None, *(tmp_path / name for name in ("t.tex", "figures", "written")))
    for _ in range(2):
        outputs.check()
        outputs.write(findings)
    references = [(tmp_path / "test.yy").read_text().splitlines()]
    files = sorted(outputs.translations.glob("test.2016.0-a_b.seed*.txt"))
    scores = [sacrebleu.corpus_bleu(f.read_text().splitlines(), references).score for f in files]
    own = next(own for own in first["contenders"] if own["name"] == "a_b")
    assert len(scores) == 2 and fmean(scores) == pytest.approx(own["bleu"])
    assert (outputs.figures / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert r"a\_b" in outputs.latex.read_text() and "a_b" not in outputs.latex.read_text()

    (tmp_path / "best.yaml").write_text(exported(study, study.trials[0]))
    assert Space.load(str(tmp_path / "best.yaml")).check_text().key == study.dataset.key

    result = findings.tests[1]
    (gap,) = result.gaps
    swapped = replace(result, gaps=[gap._replace(lead=replace(gap.lead, score=-1.0))])
    assert swapped.sentence.startswith("Test and validation disagree: on seen,")


def test_no_file_of_the_users_is_overwritten(search, tmp_path):
    findings = Findings(search(PLAIN_SEARCH | NO_TEACHER))
    (tmp_path / "curves.pdf").write_text("mine")
    with pytest.raises(InputError, match="is not an earlier table"):
        Outputs(latex=tmp_path / "curves.pdf").check()
    with pytest.raises(InputError, match=r"curves\.pdf exists, and is not ours"):
        Outputs(figures=tmp_path).write(findings)
    assert (tmp_path / "curves.pdf").read_text() == "mine"
