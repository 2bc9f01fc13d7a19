import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import small_corpus
from trainers.data.corpus import SOURCE, TARGET
from trainers.data.dataset import check_text, prepare
from trainers.data.demo import demo_pairs
from trainers.data.order import BatchOrder, shuffled
from trainers.data.readers import read_lines, read_pairs
from trainers.errors import InputError
from trainers.recipe import Data
from trainers.scoring import Scorer

PAIRS = [('"Grün" ist gut.', '"Green" is good.'), ("", ""), ("Ein Hund", "A dog")]


def write_sides(folder, source, target):
    (folder / "a.de").write_bytes(source)
    (folder / "a.en").write_bytes(target)
    return folder / "a"


def data_in(folder, **changes):
    values = small_corpus(folder)
    return Data(**values | {s: folder / s for s in ("train", "valid", "test")} | changes)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: text + "\n \n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, save):
    source, target = ("".join(f"{line}\n" for line in side) for side in zip(*PAIRS, strict=True))
    assert (
        list(read_pairs(write_sides(tmp_path, save(source).encode(), target.encode()), "de", "en"))
        == PAIRS
    )
    (tmp_path / "a.tsv").write_bytes(save("".join(f"{a}\t{b}\n" for a, b in PAIRS)).encode())
    assert list(read_pairs(tmp_path / "a.tsv", "de", "en")) == PAIRS


def test_gzip_a_tsv_header_and_json_lines(tmp_path):
    table = "EN\tDE\tcredit\n" + "".join(f"{b}\t{a}\t\n" for a, b in PAIRS)
    rows = "".join(json.dumps({"translation": {"de": a, "en": b}}) + "\n" for a, b in PAIRS)
    for name, text in (("a.tsv.gz", table), ("a.jsonl.gz", rows)):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
        assert list(read_pairs(tmp_path / name, "de", "en")) == PAIRS


def test_only_a_line_feed_ends_a_line(tmp_path):
    sentence = "a\u2028b\x85c\x0cd\te\rf"
    assert list(read_pairs(write_sides(tmp_path, sentence.encode(), b"x"), "de", "en")) == [
        (sentence, "x")
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.de", b"a\nb\nc\n", "a.de has 3 lines, but .*a.en has 2"),
        ("a.de", "a\nü\n".encode("latin-1"), "a.de, line 2: not UTF-8"),
        ("a.tsv", b"a\tb\nc\n", "a.tsv, line 2: expected at least 2 fields"),
        ("a.jsonl", b'{"de": "a", "en": "b"}\n{"de": ', "a.jsonl, line 2"),
        ("a.tsv.gz", gzip.compress(b"a\tb\n" * 99)[:-9], "damaged or cut off"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    prefix = write_sides(tmp_path, b"a\nb\n", b"a\nb\n")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_pairs(prefix if name == "a.de" else tmp_path / name, "de", "en"))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n\r▁")))
def test_text_comes_back_as_it_went_in(dataset, text):
    assert dataset.vocabulary.decode(dataset.vocabulary.encode([text])) == [text]


def test_only_training_loses_pairs(tmp_path, store):
    data = data_in(tmp_path, max_length=40)
    for split in ("train", "valid"):
        for language, extra in (("xx", "\n" + "ta " * 50 + "\n"), ("yy", "el\nel\n")):
            path = tmp_path / f"{split}.{language}"
            path.write_text(path.read_text() + extra)
    dataset = prepare(check_text(data), store)
    assert dataset.splits["train"]["pairs"] == len(dataset.corpus) == 400
    assert dataset.splits["train"]["dropped"] == {"empty": 1, "too_long": 1}
    assert len(dataset.held_out("valid")[0]) == 32


@pytest.mark.parametrize("size", [100, 9000])
def test_a_vocabulary_size_that_cannot_work_gets_one_that_does(tmp_path, store, size):
    with pytest.raises(InputError, match=r"Use at (least|most) \d+") as error:
        prepare(check_text(data_in(tmp_path, vocab_size=size)), store)
    advised = int(str(error.value).split()[-1].rstrip("."))
    assert (
        len(prepare(check_text(data_in(tmp_path, vocab_size=advised)), store).vocabulary) == advised
    )


def test_changed_text_is_refused_by_its_digest(tmp_path):
    with pytest.raises(InputError, match="not the text that this recipe was exported with"):
        check_text(data_in(tmp_path, digests={"valid": "0"}))


def test_the_encoded_corpus_is_the_text(dataset):
    for index, pair in enumerate(list(demo_pairs("train"))[:50]):
        sides = [dataset.corpus.sentence(index, side) for side in (SOURCE, TARGET)]
        assert tuple(dataset.vocabulary.decode(sides)) == pair


def test_the_demos_splits_share_no_sentence():
    sources = [source for split in ("train", "valid", "test") for source, _ in demo_pairs(split)]
    assert len(set(sources)) == len(sources) == 6600


@given(size=st.integers(1, 3000), seed=st.integers(0, 2**40))
def test_shuffled_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, seed)) == list(range(size))


@pytest.mark.parametrize("batch_tokens", [64, 1000, 10**6])
def test_an_epoch_shows_every_pair_within_the_token_limit(dataset, batch_tokens):
    corpus, order = dataset.corpus, BatchOrder(dataset.corpus, batch_tokens, seed=1)
    batches = [order.at(step) for step in range(order.batches_per_epoch)]
    for pairs, width in batches:
        assert len(pairs) * width <= batch_tokens
        assert max(corpus.lengths(pairs, side).max() for side in (SOURCE, TARGET)) <= width
    assert set(np.concatenate([pairs for pairs, _ in batches])) == set(range(len(corpus)))
    assert list(order.at(order.batches_per_epoch)[0]) != list(batches[0][0])


@pytest.mark.parametrize(
    ("system", "reference", "tokenizer", "published"),
    [
        ("ted.sys1.eng", "ted.ref.eng", "none", 22.44),
        ("wmt22.opennmt.de", "wmt22.ref.de", "13a", 35.69),
    ],
)
def test_the_scorer_gives_the_published_scores(corpora, system, reference, tokenizer, published):
    written, references = (
        list(read_lines(corpora / "bleu" / name)) for name in (system, reference)
    )
    assert round(Scorer(references, tokenizer).bleu(written), 2) == published


@pytest.mark.parametrize(
    ("path", "source", "target", "pairs", "dropped"),
    [
        ("multi30k/train", "de", "en", 29_000, {}),
        ("iwslt14-de-en/train-part", "de", "en", 42_417, {"empty": 1}),
        ("tatoeba/eng-deu.tsv.gz", "en", "de", 169_197, {}),
        ("originals/iwslt17.validation.jsonl", "de", "en", 888, {}),
    ],
)
def test_real_corpora_have_their_counts(corpora, path, source, target, pairs, dropped):
    text = check_text(
        Data(source=source, target=target, train=corpora / path, valid=corpora / path)
    )
    assert (text.splits["train"]["pairs"], text.splits["train"]["dropped"]) == (pairs, dropped)
