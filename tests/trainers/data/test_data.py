from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import data_in, tiny_recipe, write_table
from trainers.data.corpus import SOURCE, TARGET
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.lines import read_lines
from trainers.data.loading import load_text
from trainers.data.order import BatchOrder, permute_indices
from trainers.data.settings import DataConfig
from trainers.data.vocabulary import train_adjusted_vocabulary, train_vocabulary
from trainers.errors import InputError
from trainers.inputs import check_length_settings
from trainers.metrics.scoring import Scorer


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n")))
@example("▁ a▁\r\t 你好 こんにちは 안녕")
def test_text_comes_back_as_it_went_in(dataset, text):
    assert dataset.vocabulary.decode(dataset.vocabulary.encode([text])) == [text]


def test_only_training_loses_pairs(tmp_path, store):
    data = data_in(tmp_path, max_length=40)
    for split in ("train", "valid", "test"):
        for language, extra in (("xx", "\n" + "ta " * 50 + f"{split}\n"), ("yy", "el\nel\n")):
            path = tmp_path / f"{split}.{language}"
            path.write_text(path.read_text() + extra)
    dataset = prepare(load_text(data), store)
    assert dataset.splits["train"]["pairs"] == len(dataset.corpus) == 400
    assert dataset.splits["train"]["dropped"] == {"empty": 1, "too_long": 1}
    assert len(dataset.held_out("valid")[0]) == len(dataset.held_out("test")[0]) == 32


@pytest.mark.parametrize("size", [100, 9000])
def test_a_vocabulary_size_that_cannot_work_gets_one_that_does(tmp_path, store, size):
    with pytest.raises(InputError, match=r"Use at (least|most) \d+") as error:
        prepare(load_text(data_in(tmp_path, vocab_size=size)), store)
    advised = int(str(error.value).split()[-1].rstrip("."))
    assert (
        len(prepare(load_text(data_in(tmp_path, vocab_size=advised)), store).vocabulary) == advised
    )


def test_the_default_vocabulary_shrinks_to_the_most_that_a_small_corpus_fills(tmp_path, store):
    files = data_in(tmp_path).model_dump(exclude={"vocab_size"})
    size = len(prepare(load_text(DataConfig(**files)), store).vocabulary)
    with pytest.raises(InputError, match=f"Use at most {size}"):
        prepare(load_text(DataConfig(**files, vocab_size=size + 1)), store)


def test_the_default_vocabulary_grows_for_a_script_with_more_characters(tmp_path, store):
    characters = "".join(map(chr, range(0x4E00, 0x4E00 + 4000)))
    pairs = [(f"ta {start}", characters[start : start + 8]) for start in range(0, 4000, 4)]
    data = DataConfig(source="xx", target="yy", train=write_table(tmp_path / "a.tsv", pairs))
    vocabulary = prepare(load_text(data), store).vocabulary
    assert len(vocabulary) > 259 + 3900
    assert len(vocabulary.encode_one(characters[:8])) <= 10  # as bytes, it would have 24


def test_a_size_that_the_text_fills_is_not_adjusted():
    sentences = [side for pair in islice(demo_pairs("train"), 200) for side in pair]
    assert train_adjusted_vocabulary(sentences, 400) == train_vocabulary(sentences, 400)


def test_changed_text_is_refused_by_its_digest(tmp_path):
    with pytest.raises(InputError, match="not what the recipe was exported with"):
        load_text(data_in(tmp_path, digests={"valid": "0"}))


def test_the_encoded_corpus_is_the_text(dataset):
    for index, pair in enumerate(list(demo_pairs("train"))[:50]):
        sides = [dataset.corpus.sentence(index, side) for side in (SOURCE, TARGET)]
        assert tuple(dataset.vocabulary.decode(sides)) == pair


def test_the_demos_splits_share_no_sentence():
    sources = [source for split in ("train", "valid", "test") for source, _ in demo_pairs(split)]
    assert len(set(sources)) == len(sources) == 6600


@given(size=st.integers(1, 3000), seed=st.integers(0, 2**40))
def test_shuffled_is_a_permutation(size, seed):
    assert sorted(permute_indices(np.arange(size), size, seed)) == list(range(size))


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
    assert round(Scorer(list(zip(references)), tokenizer).bleu(written), 2) == published


@pytest.mark.parametrize(
    ("target", "tokenizer", "first"),
    [("zh-TW", "zh", "一"), ("ja", "char", "ぁ"), ("ko", "char", "가")],
)
def test_east_asian_text_is_kept_scored_and_measured_as_it_is(
    tmp_path, store, caplog, target, tokenizer, first
):
    """Each word becomes one character, with no spaces, so that targets have far fewer tokens."""
    pairs = [
        (source, "".join(chr(ord(first) + sum(word.encode()) % 40) for word in text.split()[::2]))
        for source, text in islice(demo_pairs("train"), 300)
    ]
    table = write_table(tmp_path / f"en-{target}.tsv", pairs)
    data = DataConfig(source="en", target=target, train=table, vocab_size=400)
    dataset = prepare(load_text(data), store)
    references = [reference for (reference,) in dataset.held_out("valid")[1]]
    assert dataset.vocabulary.decode(dataset.vocabulary.encode(references)) == references
    scores = Scorer(list(zip(references)), dataset.bleu_tokenizer).scores(
        [text[1:] for text in references]
    )
    assert f"tok:{tokenizer}|" in scores["signature"] and scores["bleu"] > 50

    assert dataset.length_ratio("auto") < 0.7
    caplog.clear()
    check_length_settings([tiny_recipe()], dataset)
    assert not caplog.text
    check_length_settings([tiny_recipe({"decoding.length_ratio": 1})], dataset)
    assert "Set it to auto" in caplog.text


def test_without_valid_pairs_are_held_out_evenly_and_leave_no_copy_in_training(tmp_path):
    pairs = sorted(islice(demo_pairs("train"), 2000), key=lambda pair: len(pair[0]))
    table = write_table(tmp_path / "a.tsv", pairs + pairs)
    text = load_text(DataConfig(source="xx", target="yy", train=table))
    valid, training = text.held_out["valid"], set(text.training())
    assert len(valid) == 100 and not training & set(valid) and training | set(valid) == set(pairs)
    assert 35 < sum(pair in valid for pair in pairs[:1000]) < 65
    assert text.splits["train"]["dropped"] == {"held_out": 200} and not text.notes.warnings


def test_an_interrupt_while_the_vocabulary_is_learnt_is_not_blamed_on_the_corpus():
    def sentences():
        yield from ("Ein Hund", "A dog")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_vocabulary(sentences(), 300)


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("tokenizer", "sentence"),
    [("ja-mecab", "犬が公園を走っています。"), ("ko-mecab", "개가 공원에서 달리고 있습니다.")],
)
def test_mecab_parts_words(tokenizer, sentence):
    scores = Scorer([[sentence]], tokenizer).scores([sentence[1:]])
    assert f"tok:{tokenizer}" in scores["signature"] and 50 < scores["bleu"] < 100


@pytest.mark.skipif(find_spec("ipadic") is not None, reason="the extra is installed")
def test_mecab_without_its_extra_is_refused_before_any_training(tmp_path):
    with pytest.raises(InputError, match=r"data.bleu_tokenizer: .* the extra \[ja\]"):
        load_text(data_in(tmp_path, bleu_tokenizer="ja-mecab"))
