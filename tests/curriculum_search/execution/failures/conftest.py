import pytest

from tests.curriculum_search.execution.failures.scene import SPACE, Scene
from tests.support import cli_json, tiny_file


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    report = cli_json("run", tiny_file(folder, SPACE), "--out", folder / "out")
    scores = [trial["valid_bleu"] for trial in report["trials"]]
    assert len(set(scores)) == 3
    return scores


@pytest.fixture
def scene(tmp_path, undisturbed):
    scene = Scene(tmp_path, undisturbed)
    yield scene
    scene.kill_everything()
