import random

import pytest

from curriculum_search.space.corpus import check_text
from curriculum_search.space.space import Space
from tests.support import data_in, low_resource, tiny_space, write_table
from trainers.data.dataset import prepare
from trainers.data.loading import load_text
from trainers.data.pairs import dedup_key
from trainers.data.settings import CorpusConfig, DataConfig
from trainers.data.vocabulary import Vocabulary, train_vocabulary
from trainers.errors import InputError


def sample(folder, **changes):
    return list(load_text(data_in(folder, **changes)).training())


def test_a_sample_has_just_enough_target_words_and_follows_its_seed(tmp_path):
    small, large = (sample(tmp_path, sample_tokens=words) for words in (500, 1500))
    lengths = [len(target.split()) for _, target in small]
    assert 500 <= sum(lengths) < 500 + max(lengths)
    assert set(small) < set(large) < set(sample(tmp_path))
    other = sample(tmp_path, sample_tokens=500, sample_seed=2)
    assert len(set(small) & set(other)) < len(small) / 2


def test_a_sample_does_not_depend_on_the_corpus_order(tmp_path):
    pairs, drawn = sample(tmp_path), sample(tmp_path, sample_tokens=500)
    table = write_table(tmp_path / "sorted.tsv", sorted(pairs))
    assert sample(tmp_path, train=table, sample_tokens=500) == sorted(drawn)


def test_a_target_without_spaces_is_counted_in_characters(tmp_path):
    table = write_table(
        tmp_path / "en-zh.tsv", [(f"number {n}", f"第{n}号句子") for n in range(10, 99)]
    )
    assert (
        len(
            list(
                load_text(
                    DataConfig(source="en", target="zh", train=table, sample_tokens=60)
                ).training()
            )
        )
        == 10
    )


def test_a_sample_larger_than_its_corpus_is_remarked_on(tmp_path):
    assert (
        "the whole of data.train"
        in load_text(data_in(tmp_path, sample_tokens=10**6)).notes.warnings[-1]
    )


def test_auxiliary_corpora_lose_the_sentences_of_the_sample_and_of_validation_and_test(tmp_path):
    data = data_in(tmp_path, sample_tokens=500)
    alone = load_text(data)
    sampled, valid, test = list(alone.training()), *alone.held_out.values()
    own = [(f"source {n}", f"target {n}") for n in range(3)]
    leaks = [
        ("a", sampled[0][1]),
        ("b", f"“{valid[0][1].title()} .”"),
        ("c", test[0][1]),
        (test[1][1], "d"),
    ]
    table = write_table(tmp_path / "corpus.tsv", [*leaks, *own, (valid[1][0], "e")])
    auxiliary = [CorpusConfig(source="aa", target="yy", train=table)]

    text = load_text(data, auxiliary=auxiliary)
    assert list(text.corpora["pretrain.corpora.0"]) == own
    assert text.splits["pretrain.corpora.0"]["dropped"] == {"sampled_or_held_out": 5}
    assert list(
        load_text(data_in(tmp_path), auxiliary=auxiliary).corpora["pretrain.corpora.0"]
    ) == [
        leaks[0],
        *own,
    ]
    with pytest.raises(InputError, match=r"pretrain\.corpora\.0: Each of its pairs"):
        write_table(table, leaks)
        load_text(data, auxiliary=auxiliary)


def test_a_vowel_sign_makes_another_sentence():
    assert dedup_key("वह लड़का है।") == dedup_key("वह लड़का है") != dedup_key("वह लड़की है")


def test_every_method_has_the_same_vocabulary_and_a_changed_corpus_is_refused(tmp_path, store):
    changes = low_resource(tmp_path)
    spaces = [tiny_space(tmp_path, changes | {"pretrain.method": m}) for m in ("none", "meta")]
    (key,) = {check_text(space).key for space in spaces}
    digests = prepare(check_text(spaces[0]), store).digests
    write_table(tmp_path / "bb.tsv", [("one pair", "is left")])
    assert check_text(spaces[0]).key != key
    with pytest.raises(InputError, match=r"pretrain\.corpora: this is not what"):
        check_text(tiny_space(tmp_path, changes | {"data.digests": digests}))


def test_an_auxiliary_corpus_in_another_encoding_is_told_its_own_key(tmp_path):
    (table := tmp_path / "de.tsv").write_bytes("Größe\tsize\n".encode("cp1252"))
    corpus = {"source": "de", "target": "yy", "train": table}
    with pytest.raises(InputError, match=r"pretrain\.corpora\.0: .* that corpus's encoding"):
        load_text(data_in(tmp_path), auxiliary=[CorpusConfig(**corpus)])
    text = load_text(data_in(tmp_path), auxiliary=[CorpusConfig(**corpus, encoding="cp1252")])
    assert list(text.corpora["pretrain.corpora.0"]) == [("Größe", "size")]


@pytest.mark.slow
def test_czech_is_not_drowned_in_the_vocabulary(corpora, tmp_path):
    text = check_text(Space.load("multi30k-low-resource", corpora))
    pairs = [
        *text.training(),
        *(pair for name in text.auxiliary for pair in text.corpora[name]),
    ]
    pooled = (side for pair in random.Random(0).sample(pairs, 20_000) for side in pair)
    czech, tokens = [source for source, _ in text.held_out["valid"]], []
    for sentences in (text.vocabulary_sample(), pooled):
        (tmp_path / "v.model").write_bytes(train_vocabulary(sentences, 4000))
        tokens.append(sum(map(len, Vocabulary(tmp_path / "v.model").encode(czech))))
    assert tokens[0] < 0.75 * tokens[1]
