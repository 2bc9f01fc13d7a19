"""A Transformer as two ONNX graphs. The decoder's width depends on what the encoder has found."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from torch.export import Dim

from trainers.config.decoding import nat_method
from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import N
from trainers.data.sources.base import SourceBatch
from trainers.data.vocabulary import EOS
from trainers.decoding.nat import DecodingContext
from trainers.deployment.translate import DECODER_FILE, ENCODER_FILE, ENCODER_OUTPUTS
from trainers.model.layers import DecoderLayer, KeysValues, LayerCache, Memory
from trainers.model.transformer import Transformer, source_mask
from trainers.objectives import Objective

OPSET = 23
"""The first with attention as one operation."""

Example = tuple[Tensor, dict[int, Dim]]
"""An input, and those of its axes that may have any size."""


class Encoder(nn.Module):
    def __init__(self, model: Transformer, objective: Objective, length_ratio: float) -> None:
        super().__init__()
        self.model, self._objective, self._length_ratio = model, objective, length_ratio

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.model.encode(SourceBatch.from_tokens(source))
        context = DecodingContext(self.model, source, memory, self._length_ratio)
        return memory.states, self._objective.copies(context)


class Decoder(nn.Module):
    def __init__(self, model: Transformer, recipe: Recipe) -> None:
        super().__init__()
        self.model, self._objective = model, recipe.curriculum.chosen_objective()
        self._settings = nat_method(recipe).settings
        self.output = _output_matrix(model)

    def forward(
        self, inputs: Tensor, lengths: Tensor, memory: Tensor, source: Tensor
    ) -> dict[str, Tensor]:
        encoded = Memory(memory, source_mask(SourceBatch.from_tokens(source)))
        context = DecodingContext(self.model, source, encoded, 1, settings=self._settings)
        states = self.model.decode(inputs, lengths, encoded)
        logits = states @ self.output
        others = self._objective.converted_outputs(context, states, logits, lengths)
        return {"logits": logits, **others}


class GroupEncoder(nn.Module):
    """At a finite k, the memory is each decoder layer's keys and values of the source."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> Tensor:
        memory = self.model.encode(SourceBatch.from_tokens(source))
        layers = cast(Iterable[DecoderLayer], self.model.decoder)
        return _stacked(layer.source_attention.keys_and_values(memory) for layer in layers)


class GroupDecoder(nn.Module):
    """One group of k tokens. The cache has the keys and values of the groups before it."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model, self.output = model, _output_matrix(model)

    def forward(
        self, group: Tensor, cache: Tensor, memory: Tensor, source: Tensor
    ) -> tuple[Tensor, Tensor]:
        layers = [*map(LayerCache, _unstacked(memory), _unstacked(cache))]
        encoded = Memory(memory, source_mask(SourceBatch.from_tokens(source)))
        states = self.model.decode_group(group, cache.size(3), encoded, layers)
        return states @ self.output, _stacked(layer.target for layer in layers if layer.target)


def export_graphs(
    model: Transformer, recipe: Recipe, length_ratio: float, folder: Path, int8: bool
) -> None:
    # The examples' sizes all differ and are above 1, or the graphs would be fixed to them.
    source, k = torch.full((3, 5), EOS), recipe.decoding.k
    model.requires_grad_(False)
    rows, width = Dim("rows"), Dim("width")
    sources: Example = source, {0: rows, 1: (source_width := Dim("source_width"))}
    encoder: nn.Module
    decoder: nn.Module
    examples: dict[str, Example]
    if k == N:
        encoder = Encoder(model, recipe.curriculum.chosen_objective(), length_ratio)
        examples = {
            "inputs": (torch.full((3, 7), EOS), {0: rows, 1: width}),
            "lengths": (torch.full((3,), 7), {0: rows}),
            "memory": (encoder(source)[0], sources[1]),
            "source": sources,
        }
        decoder, encoded = Decoder(model, recipe), ENCODER_OUTPUTS
        decoded = [*decoder(*(tensor for tensor, _ in examples.values()))]
    else:
        encoder, decoder = GroupEncoder(model), GroupDecoder(model)
        memory, encoded, decoded = encoder(source), ["memory"], ["logits", "new_cache"]
        examples = {
            "group": (torch.full((3, k), EOS), {0: rows}),
            "cache": (torch.cat([memory, memory], 3), {0: rows, 3: width}),
            "memory": (memory, {0: rows, 3: source_width}),
            "source": sources,
        }
    _export(encoder, {"source": sources}, encoded, folder / ENCODER_FILE, int8)
    _export(decoder, examples, decoded, folder / DECODER_FILE, int8)


def _output_matrix(model: Transformer) -> Tensor:
    """A matrix of its own, since the quantiser passes over one that is the embeddings turned."""
    return nn.Buffer(model.embedding.weight.T.contiguous())


def _stacked(layers: Iterable[KeysValues]) -> Tensor:
    """[rows, 2 * layers, heads, length, d_head]"""
    return torch.stack([part for layer in layers for part in layer], 1)


def _unstacked(stacked: Tensor) -> list[KeysValues]:
    parts = stacked.unbind(1)
    return [*zip(parts[::2], parts[1::2], strict=True)]


def _export(
    module: nn.Module, examples: dict[str, Example], outputs: list[str], path: Path, int8: bool
) -> None:
    with _quiet():
        program = torch.onnx.export(
            module.eval(),
            tuple(tensor for tensor, _ in examples.values()),
            input_names=[*examples],
            output_names=outputs,
            dynamic_shapes=[axes for _, axes in examples.values()],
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
