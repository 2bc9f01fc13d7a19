import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from curriculum_search.isolation import keep_to_this_machine
from trainers.data.dataset import check_text, prepare
from trainers.store import Store

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
keep_to_this_machine()


@pytest.fixture(scope="session")
def corpora():
    folder = Path(os.environ.get("CURRICULUM_SEARCH_CORPORA", "/nowhere"))
    if not folder.is_dir():
        pytest.skip("CURRICULUM_SEARCH_CORPORA does not name the real corpora")
    return folder


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """The demo corpus, prepared."""
    return prepare(check_text("demo"), Store(tmp_path_factory.mktemp("demo-data")))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")
