"""The plugins in examples/, against their definitions."""

import math

import pytest
import torch

from tests.support import EXAMPLES, NO_TEACHER, plugins, tiny_space
from trainers.config.registry import load_registry
from trainers.decoding.nat import DecodingContext
from trainers.metrics.bootstrap import CorpusStatistics
from trainers.model.transformer import Transformer
from trainers.objectives.context import LossContext
from trainers.plugins import Plugin
from trainers.training.batches import BatchLoader
from trainers.training.cross_entropy import loss_and_gradients


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_the_docs_show_each_example_as_it_is(path):
    assert len(path.read_text().splitlines()) <= 80
    assert path.read_text() in (EXAMPLES.parent / "docs" / "extending.md").read_text()


def test_cosine_pacing(tmp_path):
    curriculum = {"pacing": "cosine", "window": 1, "at_steps": 0, "sat_steps": 999, "nat_steps": 0}
    space = tiny_space(tmp_path, plugins(tmp_path, "cosine") | {"curriculum": curriculum})
    schedule = space.typical.training_spec.schedule
    for step in range(999):
        stage = math.floor(4 * (1 - math.cos(math.pi * step / 999)) / 2 + 1e-9)
        assert schedule.at(step).ks == (2 ** (stage + 1),)


def cmlm(folder, dataset, **settings):
    changes = {"curriculum": {"objective": "cmlm", **settings}, "model.dropout": 0.0}
    training_spec = tiny_space(
        folder, plugins(folder, "cmlm") | NO_TEACHER | changes
    ).typical.training_spec
    (batch,) = BatchLoader(dataset.corpus, training_spec).at(0, ["N"])
    return training_spec.objective, Transformer(training_spec.model, len(dataset.vocabulary)), batch


def test_cmlm_with_every_token_masked_is_cross_entropy(tmp_path, dataset):
    objective, model, batch = cmlm(tmp_path, dataset, least_masked=1.0)
    context = LossContext(model, batch, [None, None], loss_and_gradients, torch.tensor(0.1))
    context.add_cross_entropy(context.decode(context.inputs), context.target)
    torch.testing.assert_close(objective.loss(context), context.losses[0])


def test_cmlm_is_shown_just_the_tokens_that_carry_no_loss(tmp_path, dataset):
    objective, model, batch = cmlm(tmp_path, dataset)
    context = LossContext(model, batch, [None, None], loss_and_gradients, torch.tensor(0.0))
    decode, passes = context.decode, []
    context.decode = lambda inputs: passes.append((inputs, decode(inputs))) or passes[-1][1]
    loss, ((inputs, states),) = objective.loss(context), passes
    masked = torch.autograd.grad(loss, states)[0].abs().sum(2) > 0
    assert masked.any(1).all() and 0.3 < masked.sum() / context.loss_mask.sum() < 0.8
    expected = torch.where(masked[:, :-1], context.inputs[:, 1:], batch.target[:, :-1])
    assert torch.equal(inputs[:, 1:], expected)


def test_mask_predict_predicts_linearly_fewer_tokens(tmp_path, dataset):
    objective, model, batch = cmlm(tmp_path, dataset)
    memory = model.encode(batch.source)
    context = DecodingContext(model, batch.source.inputs, memory, 1.0, candidates=3, iterations=4)
    counts = []
    context.logits = lambda states: counts.append(len(states)) or model.logits(states)
    with torch.inference_mode():
        assert len(objective.decode(context)) == 3 * len(batch.target)
    assert counts == [(context.lengths * left // 4).sum() for left in (4, 3, 2, 1)]


@pytest.mark.downloads
def test_bertscore_prefers_a_paraphrase_to_shared_words():
    metric = load_registry((Plugin.read(EXAMPLES / "bertscore.py"),)).metrics["bertscore"]
    reference = "A child is running along the beach."

    def score(translation):
        return CorpusStatistics(metric, "13a", [""], [translation], [[reference]]).score()

    assert score(reference) == pytest.approx(100, abs=0.01)
    assert score("A kid is jogging along the shore.") > score("the the is is A A.") > score("") == 0
