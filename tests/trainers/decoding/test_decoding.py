import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import encode, tiny_recipe
from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.methods import NAT, SAT, Beam
from trainers.decoding.search import beam_search, fast_topk, sat_decode
from trainers.decoding.sequences import length_limit, truncate_at_eos
from trainers.decoding.translator import Translator
from trainers.model.capture import replay_single_sentences
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.training.batches import BatchLoader
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper


@pytest.fixture(scope="module")
def model(dataset):
    """Trained enough, on every task, to write varied sentences that end."""
    recipe = tiny_recipe({"model.d_model": 32, "model.layers": 2, "training.batch_tokens": 256})
    model = Transformer(recipe.model, len(dataset.vocabulary))
    stepper = Stepper(model, recipe.training, Runtime(torch.device("cpu"), "fp32", compiled=False))
    batches = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe))
    for step in range(80):
        stepper(batches.at(step, [1, 3, "N"]), 0.01)
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def sentences(dataset):
    return dataset.held_out("valid")[0][:24]


def uncached_logits(model, source, target, k):
    k, stretch = torch.tensor([k]), torch.tensor([False])
    inputs = decoder_input(source, torch.tensor([target]), k, stretch)
    return model.logits(model.decode(inputs, k, encode(model, source)))[0]


def score(model, source, target):
    log_probabilities = uncached_logits(model, source, target, 1).log_softmax(1)
    return log_probabilities[range(len(target)), target].mean().item()


@pytest.mark.parametrize("k", [1, 3])
def test_cached_decoding_equals_uncached(model, dataset, sentences, k):
    for tokens in dataset.vocabulary.encode(sentences[:8]):
        source, written = torch.tensor([tokens]), []
        while EOS not in written and len(written) < 24:
            written += (
                uncached_logits(model, source, written + [PAD] * k, k)[-k:].argmax(1).tolist()
            )
        assert truncate_at_eos(written)
        assert sat_decode(model, source, encode(model, source), k, torch.tensor([24])) == [
            truncate_at_eos(written)
        ]


def self_taught(model, dataset, ratio):
    settings = model, dataset.vocabulary, ratio, 256
    return Translator(*settings, teacher=Translator(*settings))


def test_a_beam_of_one_is_greedy(model, dataset, sentences):
    for tokens in dataset.vocabulary.encode(sentences[:8]):
        source, limit = torch.tensor([tokens]), torch.tensor([30])
        assert beam_search(model, source, encode(model, source), 1, limit) == sat_decode(
            model, source, encode(model, source), 1, limit
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_wide_enough_finds_the_best_of_all_sentences(seed):
    model = Transformer(tiny_recipe().model, vocab_size=12, seed=seed).requires_grad_(False)
    source = torch.tensor([[5, 7, 9, EOS]])
    everything = [[EOS], *([a, b] for a, b in itertools.product(range(12), repeat=2) if a != EOS)]
    best = max(everything, key=lambda target: score(model, source, target))
    assert beam_search(model, source, encode(model, source), 12, torch.tensor([2])) == [
        truncate_at_eos(best)
    ]


@pytest.mark.parametrize("method", [NAT(), NAT(5, True), SAT(1), SAT(3), Beam(3)])
def test_padding_and_neighbours_change_no_translation(model, dataset, sentences, method):
    translator = self_taught(model, dataset, 1.2)
    lines = [*sentences, "", " ".join(sentences[:4])]
    together = translator.translate(lines, method)
    assert together == [translator.translate([line], method)[0] for line in lines]
    assert len(set(together)) > 5
    assert together[-2] == ""


@pytest.mark.parametrize("b", [0, 1, 4])
def test_npd_scores_2b_plus_1_lengths_from_the_source_alone(model, dataset, sentences, b):
    source = torch.tensor(dataset.vocabulary.encode([max(sentences, key=len)]))
    middle, calls = round(1.5 * source.size(1)), []
    hook = model.decoder[0].register_forward_pre_hook(lambda _, inputs: calls.append(inputs[1]))
    (chosen,) = self_taught(model, dataset, 1.5).translate_tokens(source.tolist(), NAT(2 * b + 1))
    hook.remove()

    lengths = list(range(middle - b, middle + b + 1))
    assert (calls[0][:, 0, 0] == 0).sum(1).tolist() == lengths  # what position 0 may see
    assert [len(mask) for mask in calls] == [2 * b + 1] * (2 if b else 1)  # one batch each
    candidates = [
        truncate_at_eos(uncached_logits(model, source, [PAD] * n, n).argmax(1).tolist())
        for n in lengths
    ]
    assert chosen == max(candidates, key=lambda tokens: score(model, source, [*tokens, EOS]))


@pytest.mark.parametrize("method", [NAT(), NAT(5, True), SAT(1), SAT(3), Beam(3)])
def test_the_best_few_begin_with_the_translation_and_fall_in_score(
    model, dataset, sentences, method
):
    translator, lines = self_taught(model, dataset, 1.2), [*sentences[:8], ""]
    *found, empty = translator.translate_nbest(lines, method, 3)
    assert [few[0][0] for few in found] == translator.translate(lines, method)[:-1]
    assert all(0 > few[0][1] >= few[1][1] >= few[2][1] for few in found) and empty == [("", 0)] * 3
    has_several = method in (NAT(5, True), Beam(3))
    assert any(len(set(few)) > 1 for few in found) == has_several
    translator.batch_size = 1
    alone = [few[0][1] for few in translator.translate_nbest(lines[:-1], method, 1)]
    assert alone == pytest.approx([few[0][1] for few in found], abs=1e-4)


def test_a_beams_score_is_the_log_probability_per_token(model, dataset, sentences):
    translator = self_taught(model, dataset, 1.2)
    (source,) = translator.preprocess(sentences[0]).inputs
    ((_, found),) = translator.translate_nbest(sentences[:1], Beam(3), 1)[0]
    (tokens,) = translator.translate_tokens([source], Beam(3))
    scale, offset = length_limit(1.2)
    if len(tokens) < int(scale * len(source)) + offset:  # it ended, and was not cut off
        tokens.append(EOS)
    assert found == pytest.approx(float(score(model, torch.tensor([source]), tokens)), 1e-4)


def test_where_a_graph_cannot_be_captured_single_sentences_decode_as_before(
    model, dataset, sentences, caplog
):
    replay_single_sentences(replaying := copy.deepcopy(model))
    one, other = (self_taught(own, dataset, 1.2) for own in (model, replaying))
    for line in sentences[:2] * 3:
        assert one.translate([line], NAT(3)) == other.translate([line], NAT(3))
    assert torch.cuda.is_available() or "A CUDA graph failed" in caplog.text


def test_dedup_merges_neighbours_only(model, dataset, sentences):
    translator = Translator(model, dataset.vocabulary, 1.2, 256, mergeable=range(1000))
    sources = dataset.vocabulary.encode(sentences)
    plain, merged = (translator.translate_tokens(sources, NAT(1, d)) for d in (False, True))
    assert plain != merged
    assert merged == [[t for i, t in enumerate(s) if not i or t != s[i - 1]] for s in plain]


@given(vocab_size=st.integers(5, 700), count=st.integers(1, 5))
def test_best_tokens_is_topk(vocab_size, count):
    logits = torch.randn(20, vocab_size, generator=torch.Generator().manual_seed(vocab_size))
    torch.testing.assert_close(fast_topk(logits, count), tuple(logits.topk(count)))
