import gzip
import hashlib
import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import cli, cli_json
from trainers.data.download import KFTT, Download
from trainers.errors import InputError


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "served").mkdir()
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{http.server_port}", folder=folder, asked=asked
        )
        http.shutdown()


def test_a_file_is_fetched_once_and_only_kept_if_it_is_right(server):
    content = gzip.compress(b"ta\n")
    toy = Download("toy", server.url, "Terms.", {"a.xx.gz": hashlib.sha256(content).hexdigest()})
    fetch, cached = partial(toy.fetch, toy.folder / "a", ["xx"]), toy.folder / "a.xx.gz"
    with pytest.raises(InputError, match=r"cannot be downloaded.*give --data DIR"):
        fetch()
    (server.folder / "a.xx.gz").write_bytes(content[:-1])
    with pytest.raises(InputError, match="has the wrong checksum"):
        fetch()
    assert not cached.exists()

    (server.folder / "a.xx.gz").write_bytes(content)
    fetch()
    server.asked.clear()
    fetch()
    assert not server.asked and (toy.folder / "TERMS.txt").read_text() == "Terms.\n"
    cached.write_bytes(b"damaged")
    fetch()
    assert cached.read_bytes() == content


def test_an_archive_is_fetched_once_and_gives_only_the_files_that_are_asked_for(server, tmp_path):
    (archive_name,) = KFTT.checksums
    with tarfile.open(server.folder / archive_name, "w:gz") as archive:
        for name, member in KFTT.members.items():
            (tmp_path / name).write_text(f"{name}\n")
            archive.add(tmp_path / name, member)
    with pytest.raises(InputError, match="has the wrong checksum"):
        replace(KFTT, url=server.url).fetch(KFTT.folder / "dev", ["ja", "en"])

    checksum = hashlib.sha256((server.folder / archive_name).read_bytes()).hexdigest()
    toy = replace(KFTT, url=server.url, checksums={archive_name: checksum})
    server.asked.clear()
    for split in ("dev", "train", "dev"):
        toy.fetch(toy.cached_path(f"kftt/{split}", tmp_path), ["ja", "en"])
    assert len(server.asked) == 1 and not (toy.folder / "test.en").exists()
    for name in ("dev.ja", "dev.en", "train.ja", "train.en"):
        assert (toy.folder / name).read_text() == f"{name}\n"
    (tmp_path / "kftt").mkdir()
    assert toy.cached_path("kftt/dev", tmp_path) is None


@pytest.mark.slow
def test_multi30k_is_downloaded_unless_it_is_there(server, corpora, tmp_path):
    shutil.copytree(corpora / "multi30k", server.folder, dirs_exist_ok=True)
    options = {"cwd": tmp_path, "env": {"CURRICULUM_SEARCH_MULTI30K_URL": server.url}}
    own = cli_json("prepare", "multi30k", "--data", corpora, **options)
    assert not server.asked
    fetched = cli("prepare", "multi30k", **options)
    assert len(server.asked) == 6 and fetched.stderr.count("non-commercial") == 1
    assert all(summary["digest"][:16] in fetched.stdout for summary in own.values())
