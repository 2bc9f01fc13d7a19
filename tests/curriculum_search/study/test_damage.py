"""Whatever is damaged in a study is made again or named, and never used."""

import json
import shutil

import pytest

from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PLAIN_SEARCH
from trainers.errors import InputError

RATES = {"training.clip_norm": {"choice": [0.5, 2.0]}, "search.sampler": "grid"}
TWO = PLAIN_SEARCH | NO_TEACHER | RATES


def zero(path):
    content = path.read_bytes()
    path.write_bytes(content[:100] + bytes(1000) + content[1100:])


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


def test_a_damaged_distilled_corpus_is_made_again_before_a_trial_uses_it(search, caplog):
    changes = PLAIN_SEARCH | RATES | {"decoding.npd": 1}
    store = search(changes | {"search.trials": 1}).store
    (tokens,) = store.root.glob("distilled/*/tokens.bin")
    whole = tokens.read_bytes()
    for damage in (zero, cut_short):
        damage(tokens)
        study = search(changes, out=damage.__name__)
        assert [trial.state for trial in study.trials] == ["complete"] * 2
        assert tokens.read_bytes() == whole
    assert caplog.text.count(f"{tokens} is damaged") == 2


def test_lost_records_are_named_by_a_report_and_made_again_by_a_run(search):
    study = search(TWO)
    before, root = Findings(study).as_json(), study.store.root
    for pattern, named in [
        ("scores/*/record.json", "scores/.*/record.json"),
        ("scores", "scores/"),
        ("studies/*/outcomes/1/record.json", "outcomes/1/record.json"),
        ("datasets/*/valid.json", "valid.json"),
    ]:
        path = next(root.glob(pattern))
        shutil.rmtree(path) if path.is_dir() else path.write_text("")
        with pytest.raises(InputError, match=f"{named}.* is damaged or missing. .*`run`"):
            Findings(Study.open(study.out)).as_json()
        again = Findings(search(TWO)).as_json()
        assert [t["valid_bleu"] for t in again["trials"]] == [
            t["valid_bleu"] for t in before["trials"]
        ]
    shutil.rmtree(next(root.glob("studies/*/trials/0")))
    with pytest.raises(InputError, match=r"trials/0 is damaged or missing\. Restore it"):
        Study.open(study.out)


def test_litter_is_passed_over_and_a_damaged_description_is_named(search, caplog):
    study = search(TWO, jobs=1)
    for folder in [path for path in study.store.root.rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    for content in ("", "[]", '{"1": {"colour": 3}}'):
        (study.out / "unfinished.json").write_text(content)
        assert len(Study.open(study.out).trials) == 2
    assert caplog.text.count("unfinished.json is damaged") == 3
    assert [trial.state for trial in search(TWO).trials] == ["complete"] * 2
    for values in ({}, [], {"version": 2}, {"version": "2"}):
        (study.out / "study.json").write_text(json.dumps(values))
        with pytest.raises(InputError, match=r"study\.json is damaged"):
            Study.open(study.out)


@pytest.mark.parametrize("needs", [NO_TEACHER, {}], ids=["students", "teacher"])
def test_a_study_that_only_diverged_gives_way_to_the_mended_one(search, needs):
    changes = PLAIN_SEARCH | needs | {"search.trials": 1}
    doomed = search(changes | {"training.learning_rate": 1e30})
    assert "Lower training.learning_rate" in doomed.trials[0].error
    assert [trial.state for trial in search(changes).trials] == ["complete"]
    with pytest.raises(InputError, match="holds another study"):
        search(changes | {"training.learning_rate": 0.01})
