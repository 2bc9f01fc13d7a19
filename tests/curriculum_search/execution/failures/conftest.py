import pytest

from tests.curriculum_search.execution.failures.scene import Scene, undisturbed_scores


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    return undisturbed_scores(tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture
def scene(tmp_path, undisturbed):
    scene = Scene(tmp_path, undisturbed)
    yield scene
    scene.kill_everything()
