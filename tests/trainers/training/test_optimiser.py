import pytest
import torch

from tests.support import tiny_recipe
from trainers.model.transformer import Transformer
from trainers.training.optimiser import Optimiser
from trainers.training.runtime import Runtime

PLAIN = Runtime(torch.device("cpu"), "fp32", compiled=False)


def with_optimiser(changes):
    recipe = tiny_recipe({"model.layers": 2} | changes)
    weights = dict(Transformer(recipe.model, 50).named_parameters())
    optimiser = Optimiser(weights, recipe.training, PLAIN, capturable=False)
    optimiser.learning_rate.fill_(recipe.training.learning_rate)
    return weights, optimiser


def draw_gradients(weights, seed):
    generator = torch.Generator().manual_seed(seed)
    for own in weights.values():
        own.grad = torch.randn(own.shape, generator=generator)


def copied(tensors):
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


@pytest.mark.parametrize("decay", [0, 0.5])
def test_the_layers_matrices_move_as_under_torchs_muon_and_the_rest_as_under_adamw(decay):
    weights, optimiser = with_optimiser({"training.weight_decay": decay})
    first, plain = copied(weights), copied(weights)
    matrices = [name for name, own in plain.items() if own.dim() == 2 and "embedding" not in name]
    others = [own for name, own in plain.items() if name not in matrices]
    peers = (
        torch.optim.Muon([plain[name] for name in matrices], 0.02, weight_decay=decay),
        torch.optim.AdamW(others, 0.02, (0.9, 0.98), 1e-9, weight_decay=decay),
    )
    for seed in range(3):
        draw_gradients(weights, seed), draw_gradients(plain, seed)
        for stepped in (optimiser, *peers):
            stepped.step()
    for name, expected in plain.items():
        gap = (weights[name] - expected).norm() / (first[name] - expected).norm()
        assert gap < (0.05 if name in matrices else 1e-4), name  # torch's is in bf16


@pytest.mark.parametrize("overflowing", ["embedding.weight", "decoder.0.attention.output.weight"])
def test_an_overflow_anywhere_in_fp16_skips_the_whole_step(overflowing):
    weights, optimiser = with_optimiser({"training.weight_decay": 0.5})
    scaler = torch.amp.GradScaler("cpu", init_scale=2)
    scaler.scale(torch.ones(()))

    def is_changed_by(value):
        draw_gradients(weights, 0)
        weights[overflowing].grad[0, 0] = value
        before = copied(weights | optimiser.state_tensors())
        scaler.unscale_(optimiser)
        scaler.step(optimiser)
        scaler.update()
        after = weights | optimiser.state_tensors()
        return {not torch.equal(before[name], after[name]) for name in before}

    assert [is_changed_by(value) for value in (1, torch.inf, 1)] == [{True}, {False}, {True}]
