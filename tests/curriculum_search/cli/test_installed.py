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
PACKAGES = "curriculum_search", "trainers", "search_spaces"
OFFLINE = "--quiet", "--no-index", "--no-deps", "--no-build-isolation"

run = partial(subprocess.run, check=True, stdout=subprocess.PIPE, text=True)


def install(package, venv):
    """Install into a new environment, and return its site-packages."""
    # The dependencies are lent, so that no package index is needed.
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    run([venv / "bin" / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", package])
    return packages


def installed_files(packages):
    paths = (path for name in PACKAGES for path in (packages / name).rglob("*"))
    return {
        path.relative_to(packages): path.read_bytes()
        for path in paths
        if path.is_file() and path.suffix != ".pyc"
    }


@pytest.mark.slow
def test_an_installed_package_runs_beside_a_foreign_trainers_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, venv, work = tmp_path / "source", tmp_path / "venv", tmp_path / "work"
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)

    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run([*git, *words])
    from_git = install(f"git+{source.as_uri()}", tmp_path / "git")
    assert "Usage" in run([tmp_path / "git" / "bin" / "curriculum-search", "--help"]).stdout
    run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, source])
    (wheel,) = tmp_path.glob("*.whl")
    packages, python = install(wheel, venv), venv / "bin" / "python"
    assert installed_files(from_git) == installed_files(packages)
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
