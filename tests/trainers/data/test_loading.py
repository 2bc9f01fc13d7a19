import errno
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.support import data_in, write_table
from trainers.data.dataset import Dataset, find_exported_dataset, prepare
from trainers.data.demo import demo_pairs
from trainers.data.lines import MALFORMED, MERGED
from trainers.data.loading import load_text
from trainers.data.pairs import read_split
from trainers.data.settings import CorpusConfig, DataConfig
from trainers.data.spool import spool
from trainers.errors import InputError
from trainers.files import read_json, write_json

PAIRS = list(islice(demo_pairs("train"), 600))


def test_encoding_needs_none_of_the_files(tmp_path, store):
    train = write_table(tmp_path / "train.tsv", PAIRS[:400])
    other = write_table(tmp_path / "other.tsv", [(f"z {a}", f"z {b}") for a, b in PAIRS[400:]])
    lines = write_table(tmp_path / "lines", [[target.upper()] for _, target in PAIRS[:400]])
    data = DataConfig(
        source="xx",
        target="yy",
        train=train,
        distilled=lines,
        monolingual={"yy": lines},
        sample_tokens=2000,
    )
    text = load_text(data, auxiliary=[CorpusConfig(source="zz", target="yy", train=other)])
    for path in (train, other, lines):
        path.unlink()
    dataset = prepare(text, store)
    assert 0 < len(dataset.corpus) == len(dataset.distilled) < 380
    assert len(dataset.auxiliary[0]) == 200
    assert len(dataset.monolingual_file("yy").read_text().splitlines()) > 300


def test_a_pipe_gives_the_dataset_of_a_file_and_is_opened_once(tmp_path):
    table = write_table(tmp_path / "file.tsv", PAIRS)
    pipe = tmp_path / "pipe.tsv"
    os.mkfifo(pipe)
    data = DataConfig(source="xx", target="yy", train=pipe, sample_tokens=2000)
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, table.read_bytes())
        text = load_text(data)
    assert text.key == load_text(data.model_copy(update={"train": table})).key
    with pytest.raises(InputError, match="is a pipe, which cannot be read again"):
        list(read_split(data, "train"))


@pytest.mark.parametrize("size", [400, 4000])
def test_a_vocabulary_trained_ahead_gives_the_same_dataset(tmp_path, store, size):
    text = load_text(data_in(tmp_path)).with_vocabulary(size)
    fitted_size = text.data.vocab_size
    assert fitted_size == 400 if size == 400 else fitted_size < size
    assert text.key == load_text(data_in(tmp_path, vocab_size=fitted_size)).key
    assert len(prepare(text, store).vocabulary) == fitted_size


def test_a_vocabulary_trained_ahead_is_not_trained_again(tmp_path, store, monkeypatch):
    text = load_text(data_in(tmp_path, target_output=False)).with_vocabulary(400)
    monkeypatch.delattr("sentencepiece.SentencePieceTrainer")
    assert prepare(text, store).vocabulary.model == text.vocabulary_model


def test_a_description_without_the_later_keys_is_upgraded(tmp_path, store):
    current = prepare(load_text(data_in(tmp_path)), store)
    data = data_in(tmp_path, digests=current.digests)
    assert find_exported_dataset(data, store) is None

    def write_old(folder):
        description = read_json(current.folder / "dataset.json")
        del description["reader_version"], description["vocab_size"]
        write_json(folder / "dataset.json", description)
        (folder / "vocabulary.model").write_bytes(current.vocabulary.model)

    store.ensure("datasets/old", write_old)
    assert Dataset(store, "datasets/old").requested_vocab_size == data.vocab_size
    assert find_exported_dataset(data, store).key == "datasets/old"


def test_a_spool_keeps_placeholders_and_serves_interleaved_iterators():
    rows = [(MALFORMED, MERGED, 0), *((str(line), "", line) for line in range(2500))]
    spooled = spool(rows)
    assert list(zip(spooled, spooled, strict=True)) == list(zip(rows, rows, strict=True))
    source, target, _ = next(iter(spooled))
    assert source is MALFORMED and target is MERGED


def test_a_spool_holds_little_of_its_items_in_memory():
    tracemalloc.start()
    try:
        spooled = spool(f"{number:01000}" for number in range(40_000))
        assert sum(map(len, spooled)) == 40_000_000
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 25_000_000


def test_a_full_temporary_folder_is_named(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", fail)
    with pytest.raises(InputError, match=r"No space left on device\. Set TMPDIR"):
        spool(PAIRS)
