import gc
import os
import shutil
import uuid
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from curriculum_search.environment import restrict_network
from tests.servers import Seaweed
from trainers.data.dataset import prepare
from trainers.data.loading import load_text
from trainers.store import open_store

pytest_plugins = ["tests.studies"]
settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(50_000)  # each full collection walks all of torch, Ray and MLflow
restrict_network()
# No test cuts the power, and waiting for the disk is a third of a tiny study's time.
os.fsync = lambda descriptor: None
# No test may find the user's own AWS account, MLflow or Ray.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_TRACKING_", "SLURM"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_ADDRESS="local")
os.environ["OMP_NUM_THREADS"] = "1"  # the other core is the other xdist worker's
search_path = [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("site"))]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))


def pytest_collection_modifyitems(items):
    """Run the longest files first, so that the xdist workers finish together.

    In alphabetical order, they already come first, except for the one that compiles.
    """
    items.sort(key=lambda item: item.path.name != "test_training.py")


@pytest.fixture(scope="session")
def corpora():
    folder = Path(os.environ.get("CURRICULUM_SEARCH_CORPORA", "/nowhere"))
    if not folder.is_dir():
        pytest.skip("CURRICULUM_SEARCH_CORPORA does not name the real corpora")
    return folder


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """The demo corpus, prepared."""
    return prepare(load_text("demo"), open_store(tmp_path_factory.mktemp("demo-data")))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Each xdist worker has a cache of its own, but all share what torch has compiled."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(shared / "compiled")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    with Seaweed(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture
def bucket(s3):
    """The address of an empty store."""
    return f"s3://{s3.bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")
