"""The output layer covers only the target side's tokens and the bytes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import data_in, tiny_recipe
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.model.transformer import dataset_transformer
from trainers.store import open_store

SOURCES, TARGETS = zip(*demo_pairs("valid"), strict=True)


@pytest.fixture(scope="module")
def ordered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordered")
    return prepare(load_text(data_in(folder)), open_store(folder / "store"))


def test_source_only_tokens_are_read_but_never_output(ordered):
    vocabulary = ordered.vocabulary
    assert len(vocabulary) == 560 > vocabulary.output_size
    assert max(map(max, vocabulary.encode(SOURCES))) > vocabulary.output_size
    assert vocabulary.encode_targets(TARGETS) == vocabulary.encode(TARGETS)
    model = dataset_transformer(tiny_recipe().model, ordered)
    assert model.logits(model.embedding.weight[:1]).shape == (1, vocabulary.output_size)


@given(st.lists(st.sampled_from([*SOURCES[0].split(), *TARGETS[0].split(), "語", "▁"])))
def test_any_target_can_still_be_output(ordered, words):
    vocabulary = ordered.vocabulary
    (tokens,) = vocabulary.encode_targets([" ".join(words)])
    assert max(tokens) < vocabulary.output_size
    assert vocabulary.decode([tokens]) == [" ".join(words)]


def test_a_piece_that_is_rare_in_the_targets_is_spelt_with_others(
    ordered, tmp_path, store, monkeypatch
):
    monkeypatch.setattr("trainers.data.vocabulary.MIN_OUTPUT_FREQUENCY", 0.005)
    dataset = prepare(load_text(data_in(tmp_path)), store)
    assert dataset.vocabulary.output_size < ordered.vocabulary.output_size
    assert dataset.corpus.target_tokens > ordered.corpus.target_tokens
    encoded = dataset.vocabulary.encode_targets(TARGETS)
    assert max(map(max, encoded)) < dataset.vocabulary.output_size
    assert dataset.vocabulary.decode(encoded) == list(TARGETS)


def test_without_the_setting_every_token_is_an_output(tmp_path, store):
    vocabulary = prepare(load_text(data_in(tmp_path, target_output=False)), store).vocabulary
    assert vocabulary.output_size == len(vocabulary)
