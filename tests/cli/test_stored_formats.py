"""What earlier code stored still opens, and gives what it gave.

Each archive in tests/fixtures/ was written by the code of its day, from a toy corpus: a space, its
study after one trial, that trial's export and model folder, and what `run` and `translate` printed.
"""

import json
import shutil
from pathlib import Path

import pytest

from curriculum_search import load_model
from tests.support import cli_json

ARCHIVES = sorted((Path(__file__).parents[1] / "fixtures").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_a_model_folder_translates_as_it_did(stored):
    sources, translations = (
        (stored / name).read_text().splitlines() for name in ("valid.xx", "translations.yy")
    )
    assert load_model(stored / "model").translate(sources) == translations


def test_a_study_keeps_its_trials_and_goes_on(stored):
    (before,) = json.loads((stored / "report.json").read_text())["trials"]
    report = cli_json("run", "space.yaml", "--out", "study", "--trials", 2, cwd=stored)
    first, second = report["trials"]
    assert {key: first[key] for key in before} == before
    assert second["state"] == "complete"
    assert second["steps_trained"] == second["steps"] - 10  # the stored AT phase is found


def test_a_recipe_finds_its_model_in_the_store(stored):
    models = set(stored.glob("study/store/models/*"))
    paths = (f"--set=data.{split}={split}" for split in ("train", "valid", "test"))
    result = cli_json("train", "best.yaml", *paths, "--out=new", "--store=study/store", cwd=stored)
    assert set(stored.glob("study/store/models/*")) == models
    before = json.loads((stored / "model" / "result.json").read_text())
    assert result["valid_bleu"] == before["valid_bleu"] > 0
