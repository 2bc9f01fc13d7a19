"""The package as users get it: in an environment of its own, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from functools import partial

import pytest

from tests.support import CHECKOUT

SHORT = ["teacher.steps=20", "curriculum={total_steps: 20}", "search.baselines=false"]
SHORT += ["search.confirm_seeds=0", "search.workers=1"]

run = partial(subprocess.run, check=True, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_runs_beside_a_foreign_trainers_folder(tmp_path, monkeypatch, way):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, venv, work = tmp_path / "source", tmp_path / "venv", tmp_path / "work"
    for name in ("curriculum_search", "trainers", "search_spaces"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)

    # The dependencies are lent, so that no package index is needed.
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin" / "python"
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    if way == "wheel":
        run([python, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, source])
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run([*git, *words])
        package = f"git+{source.as_uri()}"
    run([python, "-m", "pip", "install", *offline, "--ignore-installed", package])
    for name in ("py.typed", "space/starter.yaml", "report/page.html"):
        assert (packages / "curriculum_search" / name).exists()

    (work / "trainers").mkdir(parents=True)
    (work / "trainers" / "__init__.py").write_text("raise SystemExit('the wrong trainers')")
    command = [venv / "bin" / "curriculum-search", "run", *(f"--set={c}" for c in SHORT), "--json"]
    assert json.loads(run(command, cwd=work).stdout)["best"]["state"] == "complete"
    assert "Usage" in run([python, "-m", "curriculum_search", "--help"], cwd=work).stdout
    importing = [python, "-c", "from curriculum_search import load_model"]
    refused = run(importing, cwd=work, check=False, stderr=subprocess.PIPE)
    assert "hides curriculum-search's own" in refused.stderr
