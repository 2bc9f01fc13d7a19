"""`doctor`'s checks fail when there is something to find."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from trainers.checks import CheckFailed, decoding, numerics
from trainers.checks.machine import SMALL_CONFIG, torch_build_advice
from trainers.config.recipe import Recipe
from trainers.decoding.methods import NAT, SAT, Beam
from trainers.model import layers
from trainers.training.runtime import compiler

RECIPE = Recipe.model_validate({"data": "demo"} | SMALL_CONFIG)


def spoil_attention(monkeypatch, when):
    """One head of the four returns nothing, as a faulty kernel might."""
    attend = layers.attend

    def spoilt(*tensors, upcast):
        mixed = attend(*tensors, upcast)
        return mixed * (torch.arange(mixed.size(2)) >= 16) if when(mixed) else mixed

    monkeypatch.setattr(layers, "attend", spoilt)


@pytest.mark.parametrize("method", [NAT(), NAT(3), SAT(2), Beam(2)])
def test_a_device_that_decodes_wrongly_is_found(dataset, monkeypatch, method):
    monkeypatch.setattr(decoding, "NUM_SENTENCES", 5)
    sample = decoding.text_inputs(dataset)
    assert "0 of 5" in decoding.check_decoding(
        RECIPE, dataset, sample, method, numerics.REFERENCE_RUNTIME
    )
    spoil_attention(monkeypatch, lambda mixed: len(mixed) > 3)
    with pytest.raises(CheckFailed, match="translations differ"):
        decoding.check_decoding(RECIPE, dataset, sample, method, numerics.REFERENCE_RUNTIME)


def test_so_is_one_that_does_so_only_in_half_precision(dataset, monkeypatch):
    runtime = replace(numerics.REFERENCE_RUNTIME, precision="bf16")
    sample = decoding.text_inputs(dataset)
    assert "in bf16" in decoding.check_decoding(RECIPE, dataset, sample, NAT(), runtime)
    spoil_attention(monkeypatch, lambda mixed: mixed.dtype == torch.bfloat16)
    with pytest.raises(CheckFailed, match="in bf16"):
        decoding.check_decoding(RECIPE, dataset, sample, NAT(), runtime)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it relies on having no GPU to capture on")
def test_decoding_that_falls_back_from_graphs_does_not_pass(dataset):
    sample = decoding.text_inputs(dataset)
    with pytest.raises(CheckFailed):
        decoding.check_graphed_decoding(
            RECIPE, dataset, sample, NAT(), replace(numerics.REFERENCE_RUNTIME, graphed=True)
        )


@pytest.mark.parametrize(
    "gradients_agree",
    [
        partial(
            numerics.check_optional_loss_gradients,
            curriculum_settings={"objective": "ctc", "bigram_share": 1.0},
        ),
        numerics.check_vector_gradients,
    ],
)
def test_wrong_gradients_of_bigrams_or_vectors_are_found(monkeypatch, gradients_agree):
    runtime = replace(numerics.REFERENCE_RUNTIME, precision="bf16")
    assert "gradients are within" in gradients_agree(RECIPE, runtime)
    spoil_attention(monkeypatch, lambda _: torch.is_autocast_enabled("cpu"))
    with pytest.raises(CheckFailed, match="gradients"):
        gradients_agree(RECIPE, runtime)


@pytest.mark.slow
def test_compiled_layers_with_wrong_numbers_are_found(dataset, monkeypatch):
    monkeypatch.setattr(compiler, "_failed", False)
    monkeypatch.setattr("torch._TorchCompileInductorWrapper.__call__", lambda _, graph, __: graph)
    spoil_attention(monkeypatch, lambda _: torch.compiler.is_compiling())
    try:
        with pytest.raises(CheckFailed, match="gradients"):
            numerics.check_compiled_layers(
                RECIPE, dataset, replace(numerics.REFERENCE_RUNTIME, compiled=True)
            )
    finally:
        torch.compiler.reset()


def test_without_eflomal_fertility_is_said_to_be_unchecked(dataset, monkeypatch):
    monkeypatch.setattr("trainers.environment.find_spec", lambda _: None)
    monkeypatch.setattr(numerics, "OBJECTIVES", {"fertility": numerics.OBJECTIVES["fertility"]})
    checks = numerics.numerics_checks(RECIPE, RECIPE, dataset, numerics.REFERENCE_RUNTIME)
    for name in ("alignments", "objective fertility"):
        line = str(next(checks))
        assert line.startswith(f"skipped {name}") and "'.[fertility]'" in line


@pytest.mark.parametrize(("cuda", "other"), [("13.0", "cu126"), ("12.6", "cu130"), (None, "cu126")])
def test_the_remedy_for_an_unusable_gpu_names_another_build(cuda, other):
    assert f"{other} build" in torch_build_advice(cuda)


@pytest.mark.parametrize("cuda", ["13.0", None])
def test_the_remedy_for_an_old_driver_pins_the_tested_torch(cuda):
    constraints = (Path(__file__).parents[3] / "constraints.txt").read_text().split()
    (pin,) = (line for line in constraints if line.startswith("torch=="))
    assert f"cu126 build of {pin}" in torch_build_advice(cuda)
