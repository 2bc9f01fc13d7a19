"""What earlier code stored still opens, and gives what it gave.

Each archive in tests/fixtures/ was written by the code of its day, from a toy corpus: a space, its
study, a trial's export and model folder, and what `report` and `translate` printed.
"""

import json
import shutil
from pathlib import Path

import pytest

from curriculum_search import load_model
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import Workers
from curriculum_search.report.verdict import verdict
from curriculum_search.space.space import Space
from curriculum_search.study.description import describe
from curriculum_search.study.study import Study
from tests.support import cli_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVES = sorted(FIXTURES.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_a_model_folder_translates_as_it_did(stored):
    sources, translations = (
        (stored / name).read_text().splitlines() for name in ("valid.xx", "translations.yy")
    )
    # Each was made with `dedup`, which under CTC now has to be asked for.
    model = load_model(stored / "model", trust_plugins=True)
    assert model.translate(sources, dedup=True) == translations


def test_a_study_reports_what_it_did(stored):
    before = json.loads((stored / "report.json").read_text())
    assert within(before, cli_json("report", "study", cwd=stored)) == before


def within(before, now):
    """`now`, without the fields that are newer than `before`."""
    if isinstance(before, dict):
        return {key: within(before[key], now[key]) for key in before}
    if isinstance(before, list):
        return [within(*pair) for pair in zip(before, now, strict=True)]
    return now


@pytest.mark.parametrize("stored", [FIXTURES / "format-1.tar.xz"], indirect=True, ids=["format-1"])
def test_a_study_extended_by_one_trial_trains_only_that_trial(stored):
    (before,) = json.loads((stored / "report.json").read_text())["trials"]
    models = set(stored.glob("study/store/models/*"))
    report = cli_json("run", "space.yaml", "--out", "study", "--trials", 2, cwd=stored)
    first, second = report["trials"]
    assert {key: first[key] for key in before} == before
    assert second["state"] == "complete"
    assert second["steps_trained"] == second["steps"] - 10  # the stored AT phase is found
    assert len(set(stored.glob("study/store/models/*")) - models) == 1


@pytest.mark.parametrize(
    "stored", [FIXTURES / "format-1-objectives.tar.xz"], indirect=True, ids=["verdict"]
)
def test_a_finished_study_keeps_its_verdict_and_gets_no_more_runs(stored):
    space, study = Space.load(str(stored / "space.yaml")), Study.open(stored / "study")
    assert describe(space, [study.dataset.key], study.out, None).id == study.description.id
    with study.store.lease() as held:
        assert Driver(space, study, held, Workers(1, 1, 0), print).next_job() is None
    assert len(study.trials) == 7 and len(verdict(study).leads) == 1


def test_a_recipe_finds_its_model_and_scores_in_the_store(stored):
    kept = set(stored.glob("study/store/[ms]*/*"))
    before = json.loads((stored / "model" / "result.json").read_text())
    paths = (f"--set=data.{split}={split}" for split in ("train", "valid", "test"))
    result = cli_json(
        "train", "best.yaml", *paths, "--out=model", "--store=study/store", cwd=stored
    )
    made = [path.parent.name for path in set(stored.glob("study/store/[ms]*/*")) - kept]
    if "objective: ctc" in (stored / "best.yaml").read_text():  # whose decoder has a new version
        assert made == ["scores"] and result["valid_bleu"] > 0
    else:
        assert not made and result["valid_bleu"] == before["valid_bleu"] > 0


@pytest.mark.parametrize(
    "stored", [FIXTURES / "format-1-objectives.tar.xz"], indirect=True, ids=["ctc"]
)
def test_a_study_keeps_the_test_scores_that_an_older_decoder_gave(stored):
    study = Study.open(stored / "study")
    trial = next(t for t in study.trials if t.recipe.curriculum.objective.startswith("ctc"))
    scores, workspace = study.graph(trial).scores_on("test"), study.workspace(trial)
    first_version = scores.keys(workspace)[-1]
    assert first_version != workspace.key(scores)
    study.store.remove(first_version)
    study.store.record(first_version, lambda: {"bleu": 7.0})
    assert study.test_scores(trial, "test") == {"bleu": 7.0}
