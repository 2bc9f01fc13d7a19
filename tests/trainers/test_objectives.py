"""Each objective against its definition."""

import itertools
import math
from collections import defaultdict

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tiny_recipe
from trainers.curriculum.objective import Objective
from trainers.data.tokens import BLANK, END, PAD
from trainers.decoding.ctc import prefix_search
from trainers.decoding.one_pass import MOST_ADAPTIVE, copy_states, refined, write
from trainers.model.tasks import rewriting_input
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES, Lesson
from trainers.objectives.glancing import glances
from trainers.objectives.lattice import Lattice
from trainers.objectives.refinement import corrupted
from trainers.runtime import Runtime
from trainers.training.batches import Batches
from trainers.training.loss import loss_and_gradients
from trainers.training.step import Stepper

RECIPE = tiny_recipe({"model.dropout": 0.0})


def collapsed(path):
    return [token for token, _ in itertools.groupby(path) if token != BLANK]


def alignments(log_probabilities):
    """Every path through [frames, vocabulary], with its log-probability."""
    rows = log_probabilities.tolist()
    for path in itertools.product(range(len(rows[0])), repeat=len(rows)):
        yield path, sum(row[token] for row, token in zip(rows, path, strict=True))


def random_frames(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, 3, generator=generator, dtype=torch.float64).log_softmax(1)


@given(st.lists(st.integers(1, 2), max_size=3), st.integers(0, 2), st.integers(0, 999))
def test_the_lattice_sums_and_searches_as_enumeration_does(tokens, spare, seed):
    repeats = sum(a == b for a, b in itertools.pairwise(tokens))
    count = max(len(tokens) + repeats + spare, 1)
    frames = random_frames(8, seed)  # those past `count` are padding
    paths = {p: score for p, score in alignments(frames[:count]) if collapsed(p) == tokens}
    total = math.log(sum(map(math.exp, paths.values())))

    row = torch.tensor([[*tokens, 2, 2, 2, 2][:4]])
    lattice = Lattice(row, torch.tensor([len(tokens)]), (torch.arange(8) < count)[None])
    scores = frames[:, lattice.labels[0]][None]
    found, shares = lattice.posterior(scores)
    assert found.item() == pytest.approx(total)
    assert tuple(lattice.best(scores)[0, :count].tolist()) == max(paths, key=paths.get)
    for frame, token in itertools.product(range(count), range(3)):
        share = sum(math.exp(score - total) for p, score in paths.items() if p[frame] == token)
        assert shares[0, frame, lattice.labels[0] == token].sum().item() == pytest.approx(share)


@given(st.integers(1, 4), st.integers(0, 999))
def test_prefix_search_ranks_outputs_as_enumeration_does(count, seed):
    frames, outputs = random_frames(count, seed), defaultdict(float)
    for path, score in alignments(frames):
        outputs[tuple(collapsed(path))] += math.exp(score)
    found = prefix_search([list(enumerate(row)) for row in frames.exp().tolist()], 99)
    assert list(map(tuple, found)) == sorted(outputs, key=outputs.get, reverse=True)


def taught(dataset, objective, model=None):
    """One batch of the task N: its lesson, and what went into and came out of each pass."""
    model = model or Transformer(RECIPE.model, len(dataset.vocabulary))
    batches = Batches(dataset.corpus, RECIPE.model, RECIPE.training, objective)
    (batch,) = batches.at(0, ["N"])
    lesson = Lesson(model, batch, [None, None], loss_and_gradients, torch.tensor(0.0))
    decode, lesson.passes, lesson.unfit = lesson.decode, [], batches.unfit

    def watched(inputs):
        lesson.passes.append((inputs, states := decode(inputs)))
        return states

    lesson.decode = watched
    OBJECTIVES[objective.name](lesson, objective)
    return lesson


def gradients(lesson, by):
    tensors, given_gradients = zip(*lesson.gradients, strict=True)
    return torch.autograd.grad(tensors, by, given_gradients, retain_graph=True)


@pytest.mark.parametrize("upsample", [2.0, 1.1])
def test_ctc_has_torchs_loss_and_gradient_and_counts_the_pairs_that_do_not_fit(dataset, upsample):
    lesson = taught(dataset, Objective("ctc", upsample=upsample))
    batch, ((_, states),) = lesson.batch, lesson.passes
    logits = (states @ lesson.embedding.T).log_softmax(2).transpose(0, 1)
    arguments = logits, batch.target, batch.k, (batch.target != PAD).sum(1) - 1, BLANK
    assert lesson.unfit == F.ctc_loss(*arguments, "none").isinf().sum() < len(batch.k)
    assert bool(lesson.unfit) == (upsample < 2)

    expected = F.ctc_loss(*arguments, "sum", zero_infinity=True)
    torch.testing.assert_close(sum(lesson.losses), expected)
    by = [states, lesson.embedding]
    ours, torchs = gradients(lesson, by), torch.autograd.grad(expected, by)
    torch.testing.assert_close(ours, torchs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "upsample"), [("glancing", 0), ("ctc_glancing", 2)])
def test_a_glance_shows_the_reference_for_half_the_errors_and_carries_no_loss(
    dataset, name, upsample
):
    lesson = taught(dataset, Objective(name, upsample=upsample, glance_start=0.5, glance_end=0.5))
    (copied, first), (inputs, states) = lesson.passes
    target = lesson.batch.target
    if upsample:
        lattice = Lattice(target, (target != PAD).sum(1) - 1, lesson.live)
        wanted = lattice.best(first @ lesson.embedding[lattice.labels].mT)
        for path, tokens in zip(wanted.tolist(), target.tolist(), strict=True):
            assert collapsed(path) == tokens[: tokens.index(END)]
    else:
        wanted = target
    shown = glances(lesson, first, wanted)
    errors = ((first @ lesson.embedding.T).argmax(2) != wanted) & lesson.live
    assert shown.sum(1).tolist() == (errors.sum(1) // 2).tolist() and shown.any()
    assert torch.equal(inputs, torch.where(shown, wanted, copied))

    moved = gradients(lesson, states)[0].abs().sum(2) > 0
    assert torch.equal(moved, lesson.live & ~shown)
    if not upsample:
        loss = F.cross_entropy(states[moved] @ lesson.embedding.T, target[moved], reduction="sum")
        torch.testing.assert_close(sum(lesson.losses), loss)


@pytest.mark.parametrize("denoising", [0, 1])
def test_each_pass_of_refinement_takes_the_last_output_or_a_corrupted_reference(dataset, denoising):
    lesson = taught(dataset, Objective("refinement", passes=3, denoising=denoising))
    live, target = lesson.live[:, :-1], lesson.batch.target[:, :-1]
    assert len(lesson.passes) == 3
    for (_, before), (inputs, _) in itertools.pairwise(lesson.passes):
        draft = inputs[:, 1:]  # it is given one place to the right
        if denoising:
            assert 0.55 < (draft == target)[live].float().mean() < 0.85
        else:
            assert torch.equal(draft[live], (before[:, :-1] @ lesson.embedding.T).argmax(2)[live])


def test_corruption_repeats_swaps_and_replaces():
    target = torch.arange(10, 18)[None]
    fate = torch.tensor([[0.05, 0.9, 0.1, 0.9, 0.2, 0.3, 0.1, 0.9]])
    noisy = corrupted(target, target < 17, fate, torch.full((1, 8), 0.5), vocab_size=103)
    assert noisy[0, :7].tolist() == [10, 10, 13, 12, 53, 15, 16]


def test_in_a_window_only_the_rows_of_the_task_n_get_the_objective(dataset):
    plain, ctc = (
        Batches(dataset.corpus, RECIPE.model, RECIPE.training, objective).at(0, [4, "N"])
        for objective in (Objective(), Objective("ctc", upsample=2))
    )
    assert [batch.for_objective for batch in (*plain, *ctc)] == [False, False, True]
    assert torch.equal(ctc[0].source, plain[0].source[::2]) and set(ctc[0].k.tolist()) == {4}
    assert torch.equal(ctc[1].source, plain[0].source[1::2])


@pytest.fixture(scope="module")
def refiner(dataset):
    size = RECIPE.model.model_copy(update={"length_predictor": True})
    model, objective = Transformer(size, len(dataset.vocabulary)), Objective("refinement", 2, 0.5)
    stepper = Stepper(
        model, RECIPE.training, Runtime(torch.device("cpu"), "fp32", False), objective
    )
    batches = Batches(dataset.corpus, size, RECIPE.training, objective)
    for step in range(250):
        stepper(batches.at(step, ["N"]), 0.01)
    (batch,) = Batches(
        dataset.corpus, size, RECIPE.training.model_copy(update={"batch_tokens": 999})
    ).at(0, ["N"])
    return model.requires_grad_(False), batch


def test_adaptive_decoding_stops_at_a_fixed_point(refiner):
    model, batch = refiner
    k, memory = batch.k, model.encode(batch.source)
    outputs = [write(model, copy_states(model, batch.source, memory, k, False), k)]
    while len(outputs) < MOST_ADAPTIVE:
        outputs.append(write(model, model.decode(rewriting_input(outputs[-1]), k, memory), k))
    changing = [int((a != b).any(1).sum()) for a, b in itertools.pairwise(outputs)]
    assert 0 < changing[2] < changing[0]
    assert torch.equal(refined(model, outputs[0], memory, k, 3), outputs[2])

    rows = []
    with model.decoder[0].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        assert torch.equal(refined(model, outputs[0], memory, k, "adaptive"), outputs[-1])
    assert rows == [count for count in [len(k), *changing[:-1]] if count]


def test_the_learned_length_is_closer_than_the_corpuss_ratio(refiner, dataset):
    model, batch = refiner
    by_ratio = (batch.source != PAD).sum(1) * dataset.corpus.length_ratio
    learned = model.predicted_lengths(model.encode(batch.source))
    assert (learned - batch.k).abs().mean() < 0.9 * (by_ratio - batch.k).abs().mean()
