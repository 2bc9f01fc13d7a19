"""A study with plugins on real Ray, and what a stranger can do with it and its model."""

import json

import pytest

from curriculum_search import InputError, load_model, open_study
from curriculum_search.space.corpus import check_text
from tests.support import (
    EXAMPLES,
    NO_TEACHER,
    PLAIN_SEARCH,
    cli,
    cli_json,
    mlflow_runs,
    plugins,
    tiny_file,
    tiny_space,
)

pytestmark = pytest.mark.slow
SPACE = PLAIN_SEARCH | {
    "training.distillation": False,
    "curriculum.total_steps": 100,
    "curriculum.pacing": "cosine",
    "curriculum.objective": "cmlm",
    "curriculum.least_masked": {"choice": [0.0, 0.5]},
    "search.metric": "chrf",
    "search.workers": 1,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its study has ended, and the plugins' files are gone. `ran` appears when one is run."""
    folder = tmp_path_factory.mktemp("plugins")
    telltale = f"{(EXAMPLES / 'cmlm.py').read_text()}\nopen({str(folder / 'ran')!r}, 'w').close()\n"
    space = tiny_file(folder, plugins(folder, "cosine", cmlm=telltale) | SPACE)
    ran = cli("run", space, "--out", folder / "study", "--json")
    assert "best.yaml --trust-plugins" in ran.stderr
    (folder / "report.json").write_text(ran.stdout)
    for name in ("cosine.py", "cmlm.py"):
        (folder / name).unlink()
    return folder


@pytest.fixture(scope="module")
def model(folder):
    cli("export", "study", "-o", "best.yaml", "--trust-plugins", cwd=folder)
    cli("train", "best.yaml", "--out", "model", cwd=folder)
    return folder / "model"


@pytest.fixture
def runs_no_plugin(folder, model):
    (folder / "ran").unlink(missing_ok=True)
    yield
    assert not (folder / "ran").exists()


def test_a_study_is_read_whole_without_its_plugins(folder, runs_no_plugin):
    report = cli_json("report", folder / "study")
    assert report == json.loads((folder / "report.json").read_text())
    assert all("cosine" in t["name"] and t["state"] == "complete" for t in report["trials"])
    assert set(open_study(folder / "study")["curriculum.least_masked"]) == {0, 0.5}
    cli("clean", folder / "study")
    runs = mlflow_runs(f"sqlite:///{folder}/study/mlflow.db")[1]
    assert [r.data.metrics["valid_score"] for r in runs] == [
        t["valid_score"] for t in report["trials"]
    ]


@pytest.mark.parametrize(
    "command",
    [
        "export study -o other.yaml",
        "report study --test",
        "translate model",
        "evaluate model valid.xx valid.yy",
    ],
)
def test_what_would_run_them_needs_trust(folder, runs_no_plugin, command):
    assert "--trust-plugins" in cli(*command.split(), cwd=folder, status=2).stderr


def test_so_does_python_but_not_a_recipe_that_borrows_the_teacher(folder, model, runs_no_plugin):
    with pytest.raises(InputError, match="trust_plugins=True"):
        load_model(model)
    assert check_text(
        tiny_space(folder / "other", NO_TEACHER | {"teacher.path": str(model)})
    ).teacher


def test_the_export_holds_its_plugins_and_gets_its_trials_score(folder, model):
    best, result = (
        json.loads(p.read_text()) for p in (folder / "report.json", model / "result.json")
    )
    assert (
        result["valid_score"] == best["best"]["valid_score"] == pytest.approx(result["valid_chrf"])
    )
    scores = cli_json("evaluate", "model", "valid.xx", "valid.yy", "--trust-plugins", cwd=folder)
    assert scores["bleu"] == best["best"]["valid_bleu"] and (folder / "ran").exists()
    loaded, sources = (
        load_model(model, trust_plugins=True),
        (folder / "valid.xx").read_text().splitlines(),
    )
    assert loaded.translate(sources, iterations=1) != loaded.translate(sources, iterations=4)


def test_test_scores_once_made_are_read_without_trust(folder):
    tested = cli_json("report", folder / "study", "--test", "--trust-plugins")
    assert tested["best"]["test_score"] > 0
    assert cli_json("report", folder / "study") == tested
