"""Each objective against its definition."""

import itertools
import math
from collections import defaultdict

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.support import NO_TEACHER, tiny_recipe
from trainers.config.decoding import nat_method
from trainers.config.sections import MAX_ADAPTIVE_ITERATIONS
from trainers.data.vocabulary import BLANK, EOS, PAD
from trainers.decoding.nat import DecodingContext, greedy_tokens
from trainers.model.tasks import refinement_input
from trainers.model.transformer import Transformer
from trainers.objectives import CTC, CrossEntropy, CTCGlancing, Glancing, Refinement
from trainers.objectives.context import LossContext
from trainers.objectives.ctc.modeling import Lattice, prefix_search
from trainers.objectives.refinement.modeling import corrupt_target, refine
from trainers.pipeline.pipeline import Pipeline
from trainers.training.batches import BatchLoader
from trainers.training.cross_entropy import loss_and_gradients
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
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
    assert tuple(lattice.best_alignment(scores)[0, :count].tolist()) == max(paths, key=paths.get)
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


def at_n(objective, **changes):
    """The training spec of a student with this objective."""
    curriculum = {"objective": objective.name, **objective.model_dump()}
    return TrainingSpec.for_student(
        tiny_recipe({"model.dropout": 0.0, "curriculum": curriculum} | changes)
    )


def taught(dataset, objective):
    """One batch of the task N: its context, and what went into and came out of each pass."""
    model, batches = (
        Transformer(RECIPE.model, len(dataset.vocabulary)),
        BatchLoader(dataset.corpus, at_n(objective)),
    )
    (batch,) = batches.at(0, ["N"])
    context = LossContext(model, batch, [None, None], loss_and_gradients, torch.tensor(0.0))
    decode, context.passes, context.unfit = context.decode, [], batch.num_unfit

    def watched(inputs):
        context.passes.append((inputs, states := decode(inputs)))
        return states

    context.decode = watched
    context.batch = batch
    objective.loss(context)
    return context


def gradients(context, by):
    tensors, given_gradients = zip(*context.gradients, strict=True)
    return torch.autograd.grad(tensors, by, given_gradients, retain_graph=True)


@pytest.mark.parametrize("upsample", [2.0, 1.1])
def test_ctc_has_torchs_loss_and_gradient_and_counts_the_pairs_that_do_not_fit(dataset, upsample):
    context = taught(dataset, CTC(upsample=upsample))
    batch, ((_, states),) = context.batch, context.passes
    logits = (states @ context.embedding.T).log_softmax(2).transpose(0, 1)
    arguments = logits, batch.target, batch.k, (batch.target != PAD).sum(1) - 1, BLANK
    assert context.unfit == F.ctc_loss(*arguments, "none").isinf().sum() < len(batch.k)
    assert bool(context.unfit) == (upsample < 2)

    expected = F.ctc_loss(*arguments, "sum", zero_infinity=True)
    torch.testing.assert_close(sum(context.losses), expected)
    by = [states, context.embedding]
    ours, torchs = gradients(context, by), torch.autograd.grad(expected, by)
    torch.testing.assert_close(ours, torchs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [Glancing, CTCGlancing])
def test_a_glance_shows_the_reference_for_half_the_errors_and_carries_no_loss(dataset, kind):
    context = taught(dataset, objective := kind(glance_start=0.5, glance_end=0.5))
    (copied, first), (inputs, states) = context.passes
    target = context.batch.target
    if kind is CTCGlancing:
        lattice = Lattice(target, (target != PAD).sum(1) - 1, context.loss_mask)
        wanted = lattice.best_alignment(first @ context.embedding[lattice.labels].mT)
        for path, tokens in zip(wanted.tolist(), target.tolist(), strict=True):
            assert collapsed(path) == tokens[: tokens.index(EOS)]
    else:
        wanted = target
    shown = objective.glances(context, first, wanted)
    errors = ((first @ context.embedding.T).argmax(2) != wanted) & context.loss_mask
    assert shown.sum(1).tolist() == (errors.sum(1) // 2).tolist() and shown.any()
    assert torch.equal(inputs, torch.where(shown, wanted, copied))

    moved = gradients(context, states)[0].abs().sum(2) > 0
    assert torch.equal(moved, context.loss_mask & ~shown)
    if kind is Glancing:
        loss = F.cross_entropy(states[moved] @ context.embedding.T, target[moved], reduction="sum")
        torch.testing.assert_close(sum(context.losses), loss)


@pytest.mark.parametrize("denoising", [0, 1])
def test_each_pass_of_refinement_takes_the_last_output_or_a_corrupted_reference(dataset, denoising):
    context = taught(dataset, Refinement(passes=3, denoising=denoising))
    live, target = context.loss_mask[:, :-1], context.batch.target[:, :-1]
    assert len(context.passes) == 3
    for (_, before), (inputs, _) in itertools.pairwise(context.passes):
        draft = inputs[:, 1:]  # it is given one place to the right
        if denoising:
            assert 0.55 < (draft == target)[live].float().mean() < 0.85
        else:
            assert torch.equal(draft[live], (before[:, :-1] @ context.embedding.T).argmax(2)[live])


def test_corruption_repeats_swaps_and_replaces():
    target = torch.arange(10, 18)[None]
    fate = torch.tensor([[0.05, 0.9, 0.1, 0.9, 0.2, 0.3, 0.1, 0.9]])
    noisy = corrupt_target(target, target < 17, fate, torch.full((1, 8), 0.5), vocab_size=103)
    assert noisy[0, :7].tolist() == [10, 10, 13, 12, 53, 15, 16]


def test_in_a_window_only_the_rows_of_the_task_n_get_the_objective(dataset):
    plain, ctc = (
        BatchLoader(dataset.corpus, at_n(objective)).at(0, [4, "N"])
        for objective in (CrossEntropy(), CTC(upsample=2))
    )
    assert [batch.for_objective for batch in (*plain, *ctc)] == [False, False, True]
    assert torch.equal(ctc[0].source.inputs, plain[0].source.inputs[::2]) and set(
        ctc[0].k.tolist()
    ) == {4}
    assert torch.equal(ctc[1].source.inputs, plain[0].source.inputs[1::2])


@pytest.fixture(scope="module")
def refiner(dataset):
    training_spec = at_n(Refinement(), **{"model.length_predictor": True})
    model, cpu = Transformer(training_spec.model, len(dataset.vocabulary)), torch.device("cpu")
    stepper = Stepper(model, RECIPE.training, Runtime(cpu, "fp32", False), training_spec.objective)
    batches = BatchLoader(dataset.corpus, training_spec)
    for step in range(250):
        stepper(batches.at(step, ["N"]), 0.01)
    larger = at_n(CrossEntropy(), **{"training.batch_tokens": 999})
    (batch,) = BatchLoader(dataset.corpus, larger).at(0, ["N"])
    return model.requires_grad_(False), batch


def test_adaptive_decoding_stops_at_a_fixed_point(refiner):
    model, batch = refiner
    context = DecodingContext(model, batch.source.inputs, model.encode(batch.source), 1.0)
    k = context.lengths = batch.k
    outputs = [context.one_pass()]
    while len(outputs) < MAX_ADAPTIVE_ITERATIONS:
        outputs.append(greedy_tokens(model, context.decode(refinement_input(outputs[-1])), k))
    changing = [int((a != b).any(1).sum()) for a, b in itertools.pairwise(outputs)]
    assert 0 < changing[2] < changing[0]
    context.iterations = 3
    assert torch.equal(refine(context), outputs[2])

    rows, context.iterations = [], MAX_ADAPTIVE_ITERATIONS
    with model.decoder[0].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        assert torch.equal(refine(context), outputs[-1])
    assert rows == [count for count in [len(k), len(k), *changing[:-1]] if count]


def test_the_learned_length_is_closer_than_the_corpuss_ratio(refiner, dataset):
    model, batch = refiner
    by_ratio = batch.source.mask.sum(1) * dataset.corpus.length_ratio
    learned = model.predicted_lengths(model.encode(batch.source), batch.source.inputs)
    assert (learned - batch.k).abs().mean() < 0.9 * (by_ratio - batch.k).abs().mean()


@pytest.mark.parametrize("objective", ["ctc", "ctc_glancing", "glancing"])
def test_dedup_leaves_the_repeats_that_ctc_has_meant(objective):
    recipe = tiny_recipe({"curriculum.objective": objective, "decoding.dedup": True})
    assert nat_method(recipe).dedup == (objective == "glancing")


@pytest.mark.slow
def test_a_blank_penalty_lengthens_ctcs_output_and_trains_nothing_again(dataset, store):
    def written(penalty, objective="ctc"):
        # Enough steps at k = N for the model to learn to write blanks.
        curriculum = {"objective": objective, "at_steps": 0, "sat_steps": 0, "total_steps": 150}
        changes = {"curriculum": curriculum, "decoding.blank_penalty": penalty}
        return Pipeline(tiny_recipe(NO_TEACHER | changes), dataset, store).score()["translations"]

    plain, penalised = (len("".join(written(penalty))) for penalty in (0.0, 5.0))
    assert penalised > 1.5 * plain and len(store.names("models")) == 1
    assert written(5.0, "glancing") == written(0.0, "glancing") and len(store.names("scores")) == 3
