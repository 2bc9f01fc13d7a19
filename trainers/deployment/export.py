"""A Transformer as two ONNX graphs. The decoder's width depends on what the encoder has found."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from torch.export import Dim

from trainers.config.recipe import Recipe
from trainers.data.tokens import END
from trainers.decoding.nat import DecodingContext
from trainers.deployment.translate import DECODER, ENCODER, ENCODER_OUTPUTS
from trainers.model.layers import Memory
from trainers.model.transformer import Transformer, source_mask
from trainers.objectives import Objective

OPSET = 23
"""The first with attention as one operation."""


class Encoder(nn.Module):
    def __init__(self, model: Transformer, objective: Objective, length_ratio: float) -> None:
        super().__init__()
        self.model, self._objective, self._length_ratio = model, objective, length_ratio

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        context = DecodingContext(self.model, source, self._length_ratio)
        return context.memory.states, self._objective.copies(context)


class Decoder(nn.Module):
    def __init__(self, model: Transformer, recipe: Recipe) -> None:
        super().__init__()
        self.model, self._objective = model, recipe.curriculum.chosen_objective()
        self._settings = recipe.nat_decoding().settings
        # A matrix of its own, since the quantiser passes over one that is the embeddings turned.
        self.output = nn.Buffer(model.embedding.weight.T.contiguous())

    def forward(
        self, inputs: Tensor, lengths: Tensor, memory: Tensor, source: Tensor
    ) -> dict[str, Tensor]:
        encoded = Memory(memory, source_mask(source))
        context = DecodingContext(self.model, source, 1, memory=encoded, settings=self._settings)
        states = self.model.decode(inputs, lengths, encoded)
        logits = states @ self.output
        others = self._objective.converted_outputs(context, states, logits, lengths)
        return {"logits": logits, **others}


def export_graphs(
    model: Transformer, recipe: Recipe, length_ratio: float, folder: Path, int8: bool
) -> None:
    # The examples' sizes all differ and are above 1, or the graphs would be fixed to them.
    source, inputs = torch.full((2, 5), END), torch.full((2, 7), END)
    encoder = Encoder(
        model.requires_grad_(False), recipe.curriculum.chosen_objective(), length_ratio
    )
    memory, lengths = encoder(source)[0], torch.full((2,), 7)
    examples = {"inputs": inputs, "lengths": lengths, "memory": memory, "source": source}
    _export(encoder, {"source": source}, ENCODER_OUTPUTS, folder / ENCODER, int8)
    decoder = Decoder(model, recipe)
    _export(decoder, examples, [*decoder(**examples)], folder / DECODER, int8)


def _export(
    module: nn.Module, examples: dict[str, Tensor], outputs: list[str], path: Path, int8: bool
) -> None:
    rows, source_width, width = Dim("rows"), Dim("source_width"), Dim("width")
    axes = {"inputs": {0: rows, 1: width}, "lengths": {0: rows}}
    with _quiet():
        program = torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            input_names=[*examples],
            output_names=outputs,
            dynamic_shapes=[axes.get(name, {0: rows, 1: source_width}) for name in examples],
            opset_version=OPSET,
            verbose=False,
        )
        assert program
        for node in program.model.graph:
            node.metadata_props.clear()  # which has the paths of this machine
        program.save(path, external_data=False)
        if int8:
            # Seven bits, because CPUs without VNNI overflow on eight.
            quantize_dynamic(path, path, ["MatMul"], per_channel=True, reduce_range=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Both libraries give advice that is of no use to whoever converts a model."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
