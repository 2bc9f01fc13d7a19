import gzip

import numpy as np
import pytest
import torch

from curriculum_search.plan import plan_warnings
from curriculum_search.space.corpus import check_text
from tests.support import (
    NO_TEACHER,
    final_weights,
    low_resource,
    tiny_space,
    with_lexicon,
    write_vec,
)
from trainers import environment
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.sources.base import SourceBatch
from trainers.data.words import read_vec, stored_sentences
from trainers.decoding.sequences import pad_batch
from trainers.errors import InputError
from trainers.lexicon import seed_dictionary, universal_lexicon, words_of
from trainers.model.lexicon import SUBWORD_WEIGHT
from trainers.model.transformer import load_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store

CPU = torch.device("cpu")
SOURCES = ("xx", "aa", "bb")
PAIRS = [(words_of(source), words_of(target)) for source, target in demo_pairs("train")]
VEC = "3 2\npes 0.5 -1\nPes 9 9\nkočka 1e-1 2 \n"


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A dataset with vectors in which each of a few source words lies on its translation."""
    folder = tmp_path_factory.mktemp("vectors")
    dictionary = dict(sorted(seed_dictionary(PAIRS[:300]).items())[:30])
    vectors = dict(zip(dictionary.values(), np.eye(30), strict=False))
    write_vec(folder / "yy.vec", vectors)
    write_vec(folder / "xx.vec", {word: vectors[other] for word, other in dictionary.items()})
    write_vec(folder / "other.vec", {"zzz": np.ones(30)})
    paths = {"xx": "xx.vec", "yy": "yy.vec", "aa": "other.vec", "bb": "other.vec"}
    changes = with_lexicon(folder) | {"data.monolingual": None, "data.vectors": paths}
    text = check_text(tiny_space(folder, changes))
    dataset = prepare(text, open_store(folder / "store"))
    return dataset, universal_lexicon(dataset, SOURCES, "yy"), dictionary


def test_the_weights_sum_to_one(given):
    weights = given[1].weights
    assert torch.allclose(weights.sum(1), torch.ones(len(weights))) and weights.min() >= 0


def test_a_word_is_its_translation_plus_a_part_of_its_own_in_its_language_alone(given):
    dataset, lexicon, dictionary = given
    encode, embedding = dataset.vocabulary.encode, torch.nn.Embedding(len(dataset.vocabulary), 8)
    for word, translation in dictionary.items():
        start, length = len(encode(["qq,"])[0]) - 1, len(encode([word])[0]) - 1
        source = pad_batch(encode([f"qq, {word}.", "a longer sentence than that one"]), CPU)
        expected = embedding(source)
        assert torch.equal(lexicon(source, 1, embedding), expected)
        mixture = embedding(torch.tensor(encode([translation])[0][:-1])).mean(0)
        place = 0, slice(start, start + length)
        expected[place] = mixture + SUBWORD_WEIGHT * expected[place]
        assert torch.allclose(lexicon(source, 0, embedding), expected, atol=1e-3)


def test_the_dictionary_is_drawn_from_pairs():
    pairs = [
        "pes běží|a dog runs",
        "pes spí|a dog sleeps",
        "kočka spí|a cat sleeps",
        "kočka běží|a cat runs",
    ]
    found = seed_dictionary(tuple(map(str.split, pair.split("|"))) for pair in pairs)
    assert found == {"pes": "dog", "kočka": "cat", "spí": "sleeps", "běží": "runs"}


def test_monolingual_text_loses_validation_and_test_sentences(tmp_path, store):
    changes = with_lexicon(tmp_path)
    valid, test = (next(iter(demo_pairs(split)))[0] for split in ("valid", "test"))
    (tmp_path / "mono.txt").write_text(f"{valid}\nta ki\n\n“{test.title()} .”\n")
    text = check_text(tiny_space(tmp_path, changes | {"data.monolingual.xx": "mono.txt"}))
    assert [*stored_sentences(prepare(text, store).folder, "xx")] == ["ta ki\n"]
    assert "1 sentences, without 2 of validation or test" in text.notes.infos[-1]
    with pytest.raises(InputError, match=r"data\.monolingual: xx has no sentences that are not"):
        check_text(tiny_space(tmp_path, changes | {"data.monolingual.xx": "valid"}))


@pytest.mark.parametrize("method", ["multitask", "meta"])
def test_the_lexicon_stays_fixed_from_pretraining_to_the_averaged_student(tmp_path, store, method):
    changes = with_lexicon(tmp_path) | NO_TEACHER | {"pretrain.method": method}
    space = tiny_space(tmp_path, changes | {"decoding.average": 2})
    pipeline = Pipeline(space.fixed_recipe(), prepare(check_text(space), store), store)
    student = load_transformer(final_weights(pipeline), space.fixed_recipe().student_model, CPU)
    again = universal_lexicon(pipeline.workspace.dataset, SOURCES, "yy").state_dict()
    assert all(torch.equal(own, again[name]) for name, own in student.lexicon.state_dict().items())
    source = pad_batch(pipeline.workspace.dataset.vocabulary.encode([" ".join(PAIRS[0][0])]), CPU)
    assert not torch.equal(
        *(student.encode(SourceBatch.from_tokens(source), language=n).states for n in (0, 1))
    )


def test_without_the_key_a_recipe_keeps_its_names_and_a_space_its_definition(tmp_path, store):
    changes = with_lexicon(tmp_path) | NO_TEACHER
    universal = tiny_space(tmp_path, changes)
    plain = tiny_space(tmp_path, changes | {"pretrain.lexicon": "subwords"})
    none = tiny_space(tmp_path, changes | {"pretrain.method": "none"})
    setups = [
        [a.name for a in space.typical.graph.prerequisites] for space in (universal, plain, none)
    ]
    assert setups == [["lexicon", "pretrain"], ["pretrain"], []]
    without = tiny_space(tmp_path, low_resource(tmp_path) | NO_TEACHER)
    keys = {
        Workspace(prepare(check_text(space), store), store).key(
            space.typical.graph.prerequisites[0]
        )
        for space in (plain, without)
    }
    assert len(keys) == 1
    assert universal.definition() | {"pretrain.lexicon": "subwords"} == plain.definition()
    assert not plan_warnings(universal)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.monolingual": None}, r"needs aligned word vectors .* \{xx: PATH\}"),
        ({"data.vectors": {"xx": "a.vec"}}, "give vectors or monolingual"),
        ({"data.monolingual": None, "data.vectors": {"xx": "a.vec"}}, "no file for aa, bb, yy"),
        ({"data.monolingual.zz": "train.xx"}, "no corpus is from zz"),
        ({"data.monolingual.xx": "nowhere"}, r"data\.monolingual: .*nowhere"),
        ({"data.monolingual.xx": "pairs.tsv"}, r"pairs\.tsv is a table"),
        ({}, r"pip install '\.\[lexicon\]'"),
    ],
)
def test_what_a_lexicon_lacks_is_named(tmp_path, monkeypatch, changes, message):
    (tmp_path / "pairs.tsv").write_text("ta ki\tko ma\n")
    if not changes:
        monkeypatch.setattr(environment, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=message):
        check_text(tiny_space(tmp_path, with_lexicon(tmp_path) | changes))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.vec", VEC.encode()),
        ("windows.vec", f"\ufeff{VEC}\n".replace("\n", "\r\n").encode()),
        ("glove.txt", VEC.partition("\n")[2].replace(" ", "\t").encode()),
        ("packed.vec.gz", gzip.compress(VEC.encode(), mtime=0)),
    ],
)
def test_vectors_are_read_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    words, vectors = read_vec(tmp_path / name)
    assert words == ["pes", "kočka"] and np.allclose(vectors, [[0.5, -1], [0.1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VEC[:-4], "line 4: it has 1 numbers, where a vector has 2"),
        (VEC.replace("9 9", "9 9 9"), "line 3: it has 3 numbers"),
        (VEC.partition("kočka")[0], "line 3: it ends after 2 words, but its first line says 3"),
        (VEC.replace("0.5", "0,5"), "line 2: it is not a word and then numbers"),
        (VEC.replace("0.5", "nan"), "line 2: it is not a word and then numbers"),
        ("", "holds no word vectors"),
    ],
)
def test_a_bad_vector_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "cs.vec").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_vec(tmp_path / "cs.vec")
