"""An objective's package holds all that there is to it."""

import re
import shutil
import sys

import pytest

from curriculum_search.report.findings import Findings
from curriculum_search.study.study import Study
from tests.support import CHECKOUT, NO_TEACHER, PLAIN_SEARCH, plugins
from trainers.objectives import OBJECTIVES

MAY_NAME_THEM = {"trainers/config/upgrade.py", "trainers/deployment/translate.py"}
MAY_NAME_THEM.add("curriculum_search/report/glossary.py")  # which defines each for the reader
RENAMED = {'"links"': '"arcs"', "strategy": "route", '"alignments"': '"counts"'}


def as_plugin(folder, monkeypatch, name):
    """A copy of the package under other names, with the original out of reach."""
    shutil.copytree(CHECKOUT / "trainers" / "objectives" / name, copy := folder / f"own_{name}")
    for path in copy.glob("*.py"):
        source = path.read_text().replace(f"trainers.objectives.{name}", copy.name)
        path.write_text(re.sub("|".join(RENAMED), lambda found: RENAMED[found[0]], source))
        monkeypatch.setitem(sys.modules, f"trainers.objectives.{name}.{path.stem}", None)
    monkeypatch.syspath_prepend(folder)
    base = OBJECTIVES[name].__name__
    source = f"from {copy.name} import {base}\nclass Mine({base}):\n    name = 'mine'\n"
    return plugins(folder, mine=source) | {"curriculum.objective": "mine"}


@pytest.mark.slow
def test_a_copy_of_dag_is_searched_as_the_original_is(tmp_path, monkeypatch, search):
    def translations(changes, key, out):
        ranges = {key: {"choice": ["lookahead", "viterbi"]}, "search.sampler": "grid"}
        ranges |= {"curriculum.total_steps": 240}
        study = search(NO_TEACHER | PLAIN_SEARCH | changes | ranges, out=out)
        untrusted = Study.open(study.out)
        assert Findings(untrusted).best
        identities = ([t.sample.fingerprint for t in own.trials] for own in (study, untrusted))
        assert next(identities) == next(identities)
        return [study.scores(trial)["translations"] for trial in study.trials]

    expected = translations({"curriculum.objective": "dag"}, "decoding.strategy", "ours")
    found = translations(as_plugin(tmp_path, monkeypatch, "dag"), "decoding.route", "theirs")
    assert found == expected and expected[0] != expected[1]


def test_a_copy_of_fertility_aligns_trains_and_decodes(tmp_path, monkeypatch, search):
    changes = as_plugin(tmp_path, monkeypatch, "fertility") | {"decoding.npd": 2}
    changes |= {"training.distillation": False, "curriculum.total_steps": 120}
    study = search(PLAIN_SEARCH | changes)
    (trial,) = study.trials
    assert trial.state == "complete" and len(set(study.scores(trial)["translations"])) > 5
    assert study.store.names("counts") and not study.store.names("alignments")


def test_no_other_code_names_an_objectives_head_or_setting():
    words = {"fertilit", "link_scores"}
    for kind in OBJECTIVES.values():
        words |= {*kind.model_fields, *kind.decoding_settings.model_fields}
    words.remove("passes")  # which is also a plain word
    pattern = re.compile(rf"\b({'|'.join(words)}).*", re.IGNORECASE)
    found = {
        name: lines
        for package in ("trainers", "curriculum_search")
        for path in (CHECKOUT / package).rglob("*.py")
        if not (name := str(path.relative_to(CHECKOUT))).startswith("trainers/objectives/")
        and name not in MAY_NAME_THEM
        and (lines := pattern.findall(path.read_text()))
    }
    # The length predictor's weights were stored under that word before the objective existed.
    assert found == {"trainers/model/config.py": ["fertilit"]}
