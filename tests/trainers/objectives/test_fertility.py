import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from curriculum_search.space.corpus import check_text
from tests.support import NO_TEACHER, encode, final_weights, tiny_recipe, tiny_space
from trainers import environment
from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.nat import DecodingContext, nat_inputs
from trainers.decoding.sequences import pad_batch
from trainers.errors import InputError
from trainers.model.tasks import copy_counts, repeated_source
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.objectives.fertility.modeling import (
    TEMPERATURE,
    aligned_fertilities,
    fertilities_from_links,
    fertility_candidates,
    fertility_scores,
)
from trainers.pipeline.pipeline import Pipeline

CPU = torch.device("cpu")
FERTILITY = {"curriculum.objective": "fertility"}
SENTENCES = [[7, 8, 9, EOS], [10, EOS], [11, 12, 13, 14, 15, 16, EOS]]


@given(st.data(), st.integers(2, 9), st.integers(1, 9))
def test_a_pairs_fertilities_sum_to_its_targets_length(data, source_length, target_length):
    origins = st.none() | st.integers(0, source_length - 2)
    drawn = [data.draw(origins) for _ in range(target_length - 1)]
    links = [(source, target) for target, source in enumerate(drawn) if source is not None]
    found = fertilities_from_links(links, source_length, target_length)
    assert (len(found), sum(found), found[-1]) == (source_length, target_length, 1)
    assert all(found[source] >= drawn.count(source) for source in range(source_length))


def test_a_token_with_no_link_goes_with_the_next_that_has_one():
    # pes běží → the dog is running
    assert fertilities_from_links([(0, 1), (1, 3)], 3, 5) == [2, 2, 1]


def test_the_aligner_finds_which_tokens_are_doubled_and_which_are_dropped(tmp_path):
    sources = [(torch.randperm(30, generator=_seeded(n))[:6] + 10).tolist() for n in range(200)]
    targets = [[t + 100 * n for t in tokens for n in range(1, t % 3 + 1)] for tokens in sources]
    pairs = [([*one, EOS], [*other, EOS]) for one, other in zip(sources, targets, strict=True)]
    write_corpus(tmp_path, pairs)
    found = aligned_fertilities(Corpus(tmp_path))
    right = [
        own[:-1] == [t % 3 for t in tokens] for own, tokens in zip(found, sources, strict=True)
    ]
    # Its sampler cannot be seeded: 200 runs gave 135 to 200. A uniform copy gets 2 right.
    assert sum(right) > 100


def test_the_source_is_copied_by_its_fertilities():
    source, counts = torch.tensor([[7, 8, 9, EOS, PAD]]), torch.tensor([[2, 0, 1, 1, 0]])
    assert repeated_source(source, counts, 4).tolist() == [[7, 7, 9, EOS]]


@given(st.lists(st.integers(1, 20), min_size=3, max_size=3), st.booleans())
def test_the_other_objectives_copies_are_fertilities_too(lengths, stretch):
    source, k = pad_batch(SENTENCES, CPU), torch.tensor(lengths)
    counts = copy_counts(source, k, stretch)
    used = torch.arange(max(lengths)) < k[:, None]
    assert counts.sum(1).tolist() == lengths
    copied = repeated_source(source, counts, max(lengths))
    assert torch.equal(copied[used], nat_inputs(source, k, stretch)[used])


def test_samples_follow_the_distribution_and_the_likeliest_comes_first():
    chances = torch.tensor([0.2, 0.5, 0.3])
    found = fertility_candidates(
        TEMPERATURE * chances.log().expand(1, 2, 3), torch.tensor([[7, EOS]]), 4000
    )
    assert found[0].tolist() == [1, 1] and set(found[:, 1].tolist()) == {1}
    assert torch.allclose(found[:, 0].bincount() / 4000, chances, atol=0.03)


@torch.no_grad()
def test_an_untrained_model_copies_each_token_once():
    model, source = Transformer(tiny_recipe(FERTILITY).student_model, 40), pad_batch(SENTENCES, CPU)
    found = fertility_candidates(fertility_scores(model, encode(model, source)), source, 1)
    assert torch.equal(found, (source != PAD).long())


@torch.no_grad()
def test_sampled_candidates_do_not_depend_on_the_batch():
    model, objective = (
        Transformer(tiny_recipe(FERTILITY).student_model, 40),
        OBJECTIVES["fertility"](),
    )
    model.head.weight.normal_(std=0.3, generator=_seeded(0))
    model.head.bias.mul_(0.2)  # so that the samples differ

    def written(sentences, count):
        source = pad_batch(sentences, CPU)
        context = DecodingContext(model, source, encode(model, source), 1.0, count)
        return objective.decode(context)

    together = written(SENTENCES, 10)
    assert together == [found for sentence in SENTENCES for found in written([sentence], 10)]
    assert together[:4] == written(SENTENCES[:1], 4) and len({*map(tuple, together[:10])}) > 5


def test_a_store_aligns_a_corpus_once_and_its_student_learns_the_lengths(dataset, store):
    curriculum = {"objective": "fertility", "at_steps": 0, "sat_steps": 0, "total_steps": 150}
    recipe = tiny_recipe(NO_TEACHER | {"curriculum": curriculum, "decoding.dedup": False})
    pipeline = Pipeline(recipe, dataset, store)
    final_weights(pipeline)
    (name,) = store.names("alignments")
    corpus = pipeline.graph.student.annotations.open(pipeline.workspace)
    pairs = corpus.longest_first
    counts = corpus.annotations.padded(pairs, SOURCE, corpus.lengths(pairs, SOURCE).max())
    assert (counts.sum(1) == corpus.lengths(pairs, TARGET)).all()

    written = sum(len(line.split()) for line in pipeline.score()["translations"])
    wanted = sum(len(own[0].split()) for own in dataset.held_out("valid")[1])
    assert 0.7 < written / wanted < 1.2
    other = Pipeline(recipe.with_seed(2), dataset, store)
    assert other.workspace.key(other.graph.student.annotations).endswith(name)


def test_only_lengths_around_a_guess_need_an_odd_count(tmp_path):
    assert tiny_recipe(FERTILITY | {"decoding.npd": 100}).decoding.npd == 100
    ranges = {"curriculum.objective": {"choice": ["cross_entropy", "fertility"]}}
    space = tiny_space(tmp_path, ranges | {"decoding.npd": {"choice": [9, 10]}})
    assert len(space.distinct_samples) == 3 and not space.invalid_choices()
    (reason,) = tiny_space(tmp_path, ranges | {"decoding.npd": 10}).invalid_choices().items()
    assert reason[0] == "curriculum.objective: cross_entropy" and "odd" in reason[1]


@pytest.mark.parametrize("changes", [FERTILITY, {"search.baselines": {"Gu et al.": FERTILITY}}])
def test_a_recipe_is_told_what_to_install(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(environment, "find_spec", lambda _: None)
    check_text(tiny_space(tmp_path))
    with pytest.raises(InputError, match=r"fertility needs .*pip install '\.\[fertility\]'"):
        check_text(tiny_space(tmp_path, changes))


def _seeded(seed):
    return torch.Generator().manual_seed(seed)
