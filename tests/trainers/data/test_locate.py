"""Corpora in several files: shards, and a file for each language."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from tests.support import write_table
from tests.trainers.data.small_corpora import PAIRS, TOY, read
from trainers.data.pairs import read_split
from trainers.data.settings import DataConfig
from trainers.errors import InputError


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.fixture
def dataset(tmp_path):
    """As Hugging Face publishes one, in a folder whose name would be a glob."""
    shards = {f"train-0000{n}-of-00003": PAIRS[3 * n : 3 * n + 3] for n in range(3)}
    for name, pairs in (shards | {"validation-00000-of-00001": PAIRS[9:]}).items():
        records = [{"translation": {"de": a, "en": b}} for a, b in pairs]
        write_records(tmp_path / "[v1]" / f"{name}.parquet", records)
    for name in ("README.md", ".gitattributes", "dataset_info.json"):
        (tmp_path / "[v1]" / name).write_text("No corpus")
    return tmp_path / "[v1]"


def test_a_folder_gives_each_split_its_own_shards(dataset):
    data = DataConfig(source="de", target="en", train=dataset, valid=dataset, test=dataset)
    assert read(dataset) == PAIRS[:9]
    assert [row[:2] for row in read_split(data, "valid")] == PAIRS[9:]
    with pytest.raises(InputError, match=r"holds train-.*, validation-.* with a glob"):
        list(read_split(data, "test"))


def test_a_folder_must_have_all_its_shards_and_a_glob_need_not(dataset):
    assert read(dataset / "train-*") == PAIRS[:9]
    (dataset / "train-00001-of-00003.parquet").unlink()
    with pytest.raises(InputError, match="holds 2 shards, but their names say 3"):
        read(dataset)
    assert read(dataset.parent / "**" / "train-*.parquet") == PAIRS[:3] + PAIRS[6:9]
    with pytest.raises(InputError, match=r"neither the file .*\*\.tmx"):
        read(dataset / "*.tmx")


def test_shards_of_plain_text_are_paired_in_the_order_of_their_numbers(tmp_path):
    for number, (german, english) in enumerate(PAIRS):
        for code, sentence in {"de": german, "en": english, "fr": "Non."}.items():
            (tmp_path / f"part{number}.{code}").write_text(sentence)
    assert read(tmp_path) == read(tmp_path / "part*") == PAIRS
    assert read({"source": tmp_path / "*.de", "target": tmp_path / "*.en"}) == PAIRS
    with pytest.raises(InputError, match="stand for 12 and 10 files"):
        read({"source": tmp_path / "*.de", "target": tmp_path / "part?.en"})


def test_one_corpus_in_two_forms_is_not_read_twice(tmp_path):
    with pytest.raises(InputError, match="holds no corpus"):
        read(tmp_path)
    for name in ("train.tsv", "train.clean.tsv"):
        write_table(tmp_path / name, PAIRS)
    with pytest.raises(InputError, match=r"holds train\.clean\.tsv, train\.tsv"):
        read(tmp_path)


RECORDS = {
    "flores": lambda n, code, text: {"id": n, "text": text, "topic": f"a topic {n}"},
    "language": lambda n, code, text: {"note": f"a note {n}", code: text},
    "only text": lambda n, code, text: {"key": f"{code}-{n}", "body": text},
    "unclear": lambda n, code, text: {"title": text, "body": text},
}


def write_sides(folder, record, suffix=".jsonl"):
    return {
        side: write_records(
            folder / f"{code}_Latn{suffix}",
            [record(n, code, pair[place]) for n, pair in enumerate(PAIRS)],
        )
        for place, (side, code) in enumerate([("source", "deu"), ("target", "eng")])
    }


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("layout", ["flores", "language", "only text"])
def test_each_language_may_have_its_own_records(tmp_path, layout, suffix):
    sides = write_sides(tmp_path, RECORDS[layout], suffix)
    assert read(sides) == read(sides, columns=["en", "de"]) == read(tmp_path) == PAIRS


def test_records_that_do_not_pair_up_or_have_no_clear_text_are_refused(tmp_path):
    sides = write_sides(tmp_path, RECORDS["flores"])
    sides["target"].write_text("\n".join(reversed(sides["target"].read_text().splitlines())))
    with pytest.raises(InputError, match=r"line 1 has id 0, where .* has id 11"):
        read(sides)
    with pytest.raises(InputError, match="has title, body, and it is unclear which"):
        read(write_sides(tmp_path, RECORDS["unclear"]))


@pytest.mark.parametrize(("pairs", "names"), [(PAIRS, ("a", "b")), (TOY, ("a.de", "a.en"))])
def test_two_files_given_the_wrong_way_round_are_refused(tmp_path, pairs, names):
    german, english = (
        write_table(tmp_path / name, [[pair[place]] for pair in pairs])
        for place, name in enumerate(names)
    )
    assert read({"source": german, "target": english}) == pairs
    with pytest.raises(InputError, match=r"given as the source, but seems to be en.* Swap them"):
        read({"source": english, "target": german})
