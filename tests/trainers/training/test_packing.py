"""Packing skips the padding, and changes nothing but the rounding."""

from functools import partial

import pytest
import torch

from tests.support import tiny_recipe
from trainers.model.layers import attend
from trainers.model.packing import TOKEN_MULTIPLE, Packing, pack, unpack
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.training.batches import BatchLoader
from trainers.training.cross_entropy import CHUNK_TOKENS, loss_and_gradients, loss_in_chunks
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

EAGER = Runtime(torch.device("cpu"), "fp32", compiled=False)


def test_unpacking_restores_the_masked_positions_and_the_gradients_are_right():
    mask = torch.arange(30) < torch.tensor([30, 1, 12, 7, 20])[:, None]
    packing = Packing.from_mask(mask)
    x = torch.randn(5, 30, 2, dtype=torch.float64, requires_grad=True)
    packed = pack(x, packing)
    assert packed.shape == (1, 2 * TOKEN_MULTIPLE, 2)
    assert torch.equal(unpack(packed, packing)[mask], x[mask])
    assert torch.autograd.gradcheck(partial(pack, packing=packing), x, fast_mode=True)
    assert torch.autograd.gradcheck(partial(unpack, packing=packing), packed, fast_mode=True)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_packed_step_has_the_padded_steps_loss_and_gradient(dataset, monkeypatch, objective):
    monkeypatch.setattr(Runtime, "benefits_from_packing", True)
    monkeypatch.setattr("trainers.model.packing.TOKEN_MULTIPLE", 2)
    changes = {"curriculum.objective": objective, "model.dropout": 0.2, "model.zero_start": False}

    def step(packing):
        recipe = tiny_recipe(changes | {"training.packing": packing, "training.batch_tokens": 512})
        spec = TrainingSpec.for_student(recipe)
        model = Transformer(spec.model, len(dataset.vocabulary))
        num_positions = []
        for layer in (model.encoder[0], model.decoder[0]):
            layer.register_forward_hook(lambda *call: num_positions.append(call[2][..., 0].numel()))
        batches = BatchLoader(dataset.corpus, spec).at(20, [1, 4, "N"])
        loss = Stepper(model, spec.training, EAGER, spec.objective).compute_gradients(batches)
        return (loss, [parameter.grad for parameter in model.parameters()]), sum(num_positions)

    (packed, num_packed), (padded, num_padded) = step(True), step(False)
    torch.testing.assert_close(packed, padded)
    assert num_packed < num_padded


def test_attention_without_upcasting_stays_in_bf16_and_is_close_to_fp32():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(3, 2, 4, 9, 16, generator=generator).bfloat16().requires_grad_()
    mask = torch.full((9, 9), -torch.inf).triu(1)
    weights = torch.randn(2, 9, 64, generator=generator)

    def output_and_gradient(upcast):
        output = attend(*inputs, mask, upcast)
        return output, torch.autograd.grad((output * weights).sum(), inputs)[0]

    exact = output_and_gradient(upcast=True)
    rounded = output_and_gradient(upcast=False)
    assert (exact[0].dtype, rounded[0].dtype) == (torch.float32, torch.bfloat16)
    torch.testing.assert_close(rounded, exact, check_dtype=False, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("num_tokens", [5, CHUNK_TOKENS, 2 * CHUNK_TOKENS + 1])
def test_the_loss_in_chunks_is_the_whole_batchs(num_tokens):
    generator = torch.Generator().manual_seed(0)
    inputs = (
        torch.randn(num_tokens, 8, generator=generator, dtype=torch.float64),
        torch.randn(50, 8, generator=generator, dtype=torch.float64),
        torch.randint(50, [num_tokens], generator=generator),
        torch.rand(num_tokens, generator=generator, dtype=torch.float64),
        torch.tensor(0.1),
    )
    chunked = loss_in_chunks(partial(loss_and_gradients, reuse_exp=True), *inputs)
    torch.testing.assert_close(chunked, loss_and_gradients(*inputs))
