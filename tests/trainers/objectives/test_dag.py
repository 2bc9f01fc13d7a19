"""The DA-Transformer against enumeration, on graphs small enough to list every path."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

from tests.support import NO_TEACHER, tiny_recipe, tiny_space
from trainers.data.vocabulary import EOS, PAD
from trainers.deployment import translate as script
from trainers.model.transformer import Transformer
from trainers.objectives.context import LossContext
from trainers.objectives.dag.modeling import (
    best_alignment,
    link_scores,
    log_likelihood,
    lookahead,
    repeat_costs,
    viterbi,
)
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.training.batches import BatchLoader
from trainers.training.spec import TrainingSpec

RECIPE = tiny_recipe({"curriculum.objective": "dag"})
VERTICES, TOKENS = torch.tensor([7, 5, 2, 6]), torch.tensor([4, 5, 2, 2])


def graph(seed):
    """Real links between random states, and random scores for a target's tokens."""
    generator = torch.Generator().manual_seed(seed)
    model = Transformer(RECIPE.student_model, vocab_size=9, seed=seed).requires_grad_(False)
    links = link_scores(model, 3 * torch.randn(4, 7, 16, generator=generator), VERTICES)
    return -3 * torch.rand(4, 5, 7, generator=generator), links


def paths(vertices, tokens):
    between = combinations(range(1, vertices - 1), tokens - 2)
    return [(0, *middle, vertices - 1) for middle in between]


def along(links, path):
    return sum(links[step] for step in pairwise(path))


def spelt(emissions, links, path):
    return along(links, path) + sum(emissions[place] for place in enumerate(path))


def test_links_lead_forward_within_the_graph_and_sum_to_one():
    _, links = graph(0)
    for shares, size in zip(links.exp(), VERTICES, strict=True):
        assert shares.tril().sum() == shares[:, size:].sum() == 0
        assert shares.sum(1)[:size].tolist() == pytest.approx([1] * (size - 1) + [0], abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_likelihood_sums_over_every_path_and_the_alignment_is_the_best(seed):
    emissions, links = graph(seed)
    found = log_likelihood(emissions, links, TOKENS, VERTICES)
    aligned = best_alignment(emissions, links, TOKENS, VERTICES)
    for row, sizes in enumerate(zip(VERTICES.tolist(), TOKENS.tolist(), strict=True)):
        scores = {path: spelt(emissions[row], links[row], path) for path in paths(*sizes)}
        torch.testing.assert_close(found[row], torch.stack([*scores.values()]).logsumexp(0))
        assert aligned[row].nonzero().tolist() == [
            *map(list, enumerate(max(scores, key=scores.get)))
        ]


@pytest.mark.parametrize("seed", range(6))
def test_both_decoders_follow_their_definitions_in_torch_and_in_the_script(seed):
    emissions, links = graph(seed)
    gains, sizes = links + emissions[:, :1], VERTICES.tolist()
    found = zip(gains, sizes, lookahead(gains, sizes), viterbi(gains, sizes, 3), strict=True)
    for own, size, greedy, best_three in found:
        for here, there in pairwise([0, *greedy]):
            assert own[here, there] == own[here, here + 1 : size].max()
        by_length = [max(paths(size, n), key=lambda p: along(own, p)) for n in range(2, size + 1)]
        by_length.sort(key=lambda path: -along(own, path) / (len(path) - 1))
        assert [(0, *path) for path in best_three] == (by_length + by_length[-1:] * 2)[:3]
        square = np.asarray(own[:size, :size])
        assert script._lookahead(square) == [0, *greedy] and greedy[-1] == size - 1
        assert script._viterbi(square) == [0, *best_three[0]]


def test_without_glances_the_loss_is_that_of_every_path_that_spells_the_target(dataset):
    settings = {"objective": "dag", "upsample": 1.3, "glance_start": 0.0, "glance_end": 0.0}
    training_spec = TrainingSpec.for_student(tiny_recipe({"curriculum": settings}))
    batches = BatchLoader(dataset.corpus, training_spec)
    (batch,) = min(
        (batches.at(n, ["N"]) for n in range(60)), key=lambda b: b[0].source.inputs.size(1)
    )
    model = Transformer(training_spec.model, len(dataset.vocabulary)).requires_grad_(False)
    context = LossContext(model, batch, [None, None], None, torch.tensor(0.1))
    states, expected = context.first_pass(), []
    rows = (
        model.logits(states).log_softmax(2),
        link_scores(model, states, batch.k),
        batch.target,
        batch.k,
    )
    for log_probabilities, links, target, size in zip(*rows, strict=True):
        emissions = log_probabilities[:, [EOS, *target[target != PAD]]].T
        if every := paths(int(size), len(emissions)):
            expected.append(torch.stack([spelt(emissions, links, p) for p in every]).logsumexp(0))
    assert len(expected) == len(batch.k) - batch.num_unfit > 0
    training_spec.objective.loss(context)
    torch.testing.assert_close(context.losses, [-sum(expected)])


def test_the_strategy_changes_the_translations_and_trains_nothing_again(dataset, store):
    changes = NO_TEACHER | {"curriculum.objective": "dag", "curriculum.total_steps": 120}
    one, other = (
        Pipeline(tiny_recipe(changes | {"decoding.strategy": strategy}), dataset, store)
        for strategy in ("lookahead", "viterbi")
    )
    assert one.score()["translations"] != other.score()["translations"]
    assert len(store.names("models")) == 1
    assert (
        ArtefactGraph(tiny_recipe({"decoding.strategy": "viterbi"})).fingerprint
        == ArtefactGraph(tiny_recipe()).fingerprint
    )
    model = Transformer(RECIPE.student_model, 50)
    assert RECIPE.student_model.num_parameters(50) == sum(p.numel() for p in model.parameters())


def test_its_own_defaults_do_not_change_what_a_study_of_ctc_is(tmp_path):
    def definition(objective, **settings):
        return tiny_space(
            tmp_path, {"curriculum": {"objective": objective, **settings}}
        ).definition()

    assert definition("ctc_glancing", upsample="auto", glance_end=0.3) == definition("ctc_glancing")
    assert definition("dag", glance_end=0.3) != definition("dag")


def test_only_an_unsure_repeat_that_the_source_lacks_costs_a_path():
    tokens = torch.tensor([[5, 5, 6, 6, 7, 7]])
    scores = torch.tensor([[0.95, 0.4, 0.95, 0.95, 0.3, 0.3]]).log()
    costs = repeat_costs(tokens, scores, source=torch.tensor([[5, 7, 7, EOS]]))
    assert costs[0].triu(1).nonzero().tolist() == [[0, 1]]
