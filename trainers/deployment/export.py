"""Exporting a Transformer to ONNX, as an encoder graph and a decoder graph.

There are two because the decoder's input length depends on the encoder's output. A model decodes k
tokens per step: the NAT graphs serve k = N, the whole sentence, and the SAT graphs a finite k.
"""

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
from trainers.data.vocabulary import EOS, Vocabulary
from trainers.decoding.nat import DecodingContext
from trainers.deployment.converted import Runtime
from trainers.deployment.translate import DECODER_FILE, ENCODER_FILE, ENCODER_OUTPUTS
from trainers.model.layers import DecoderLayer, KeysValues, LayerCache, Memory
from trainers.model.transformer import Transformer, source_mask
from trainers.objectives import Objective

OPSET = 23
"""The first ONNX opset that has an attention operator."""

ExampleInput = tuple[Tensor, dict[int, Dim]]
"""A tensor to trace a graph with, and its dynamic axes."""


class NATEncoder(nn.Module):
    """The encoder for k = N. It also gives the number of copies of each token to decode from."""

    def __init__(self, model: Transformer, objective: Objective, length_ratio: float) -> None:
        super().__init__()
        self.model = model
        self._objective = objective
        self._length_ratio = length_ratio

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.model.encode(SourceBatch.from_tokens(source))
        context = DecodingContext(self.model, source, memory, self._length_ratio)
        return memory.states, self._objective.copies(context)


class NATDecoder(nn.Module):
    """The decoder for k = N. It gives the logits and the objective's extra outputs, by name."""

    def __init__(self, model: Transformer, recipe: Recipe) -> None:
        super().__init__()
        self.model = model
        self._objective = recipe.curriculum.chosen_objective()
        self._settings = nat_method(recipe).settings
        self.output = _output_projection(model)

    def forward(
        self, inputs: Tensor, lengths: Tensor, encoder_states: Tensor, source: Tensor
    ) -> dict[str, Tensor]:
        memory = Memory(encoder_states, source_mask(SourceBatch.from_tokens(source)))
        context = DecodingContext(self.model, source, memory, 1, settings=self._settings)
        states = self.model.decode(inputs, lengths, memory)
        logits = states @ self.output
        extra_outputs = self._objective.converted_outputs(context, states, logits, lengths)
        return {"logits": logits, **extra_outputs}


class SATEncoder(nn.Module):
    """The encoder for a finite k. It gives each decoder layer's cross-attention keys and values."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> Tensor:
        memory = self.model.encode(SourceBatch.from_tokens(source))
        layers = cast(Iterable[DecoderLayer], self.model.decoder)
        return _stack_cache(layer.source_attention.keys_and_values(memory) for layer in layers)


class SATDecoder(nn.Module):
    """One incremental step for a finite k. It gives a group's logits, and the extended cache."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model
        self.output = _output_projection(model)

    def forward(
        self, group: Tensor, target_cache: Tensor, source_cache: Tensor, source: Tensor
    ) -> tuple[Tensor, Tensor]:
        cache = list(map(LayerCache, _unstack_cache(source_cache), _unstack_cache(target_cache)))
        # Only the memory's mask is read, since its keys and values are all in the cache.
        memory = Memory(source_cache, source_mask(SourceBatch.from_tokens(source)))
        states = self.model.decode_group(group, target_cache.size(3), memory, cache)
        return states @ self.output, _stack_cache(layer.target for layer in cache if layer.target)


def export_network(
    model: Transformer,
    recipe: Recipe,
    vocabulary: Vocabulary,
    length_ratio: float,
    folder: Path,
    runtime: Runtime,
    int8: bool,
) -> None:
    """Write the files that `runtime` needs to run the model, quantised if `int8`."""
    if runtime == "onnx":
        export_graphs(model, recipe, length_ratio, folder, int8)
    else:
        from trainers.deployment.ctranslate2_export import export_ctranslate2

        export_ctranslate2(model, vocabulary.pieces(), folder, int8)


def export_graphs(
    model: Transformer, recipe: Recipe, length_ratio: float, folder: Path, int8: bool
) -> None:
    """Write both graphs for the recipe's k into `folder`, quantised if `int8`."""
    model.requires_grad_(False)
    rows = Dim("rows")
    width = Dim("width")
    source_width = Dim("source_width")
    # The examples' sizes all differ and are above 1, or the graphs would be specialised to them.
    source = torch.full((3, 5), EOS)
    source_axes = {0: rows, 1: source_width}
    encoder: nn.Module
    decoder: nn.Module
    decoder_inputs: dict[str, ExampleInput]
    if recipe.decoding.k == N:
        encoder = NATEncoder(model, recipe.curriculum.chosen_objective(), length_ratio)
        decoder = NATDecoder(model, recipe)
        decoder_inputs = {
            "inputs": (torch.full((3, 7), EOS), {0: rows, 1: width}),
            "lengths": (torch.full((3,), 7), {0: rows}),
            "memory": (encoder(source)[0], source_axes),
            "source": (source, source_axes),
        }
        encoder_outputs = ENCODER_OUTPUTS
        decoder_outputs = list(decoder(*(tensor for tensor, _ in decoder_inputs.values())))
    else:
        encoder = SATEncoder(model)
        decoder = SATDecoder(model)
        source_cache = encoder(source)
        decoder_inputs = {
            "group": (torch.full((3, recipe.decoding.k), EOS), {0: rows}),
            "cache": (torch.cat([source_cache, source_cache], 3), {0: rows, 3: width}),
            "memory": (source_cache, {0: rows, 3: source_width}),
            "source": (source, source_axes),
        }
        encoder_outputs = ["memory"]
        decoder_outputs = ["logits", "new_cache"]
    encoder_inputs = {"source": (source, source_axes)}
    _export(encoder, encoder_inputs, encoder_outputs, folder / ENCODER_FILE, int8)
    _export(decoder, decoder_inputs, decoder_outputs, folder / DECODER_FILE, int8)


def _output_projection(model: Transformer) -> Tensor:
    """Return a transposed copy of the tied embeddings. The quantiser would skip a mere view."""
    return nn.Buffer(model.output_embedding.T.contiguous())


def _stack_cache(layers: Iterable[KeysValues]) -> Tensor:
    """Stack each layer's keys and values. [rows, 2 * layers, heads, length, d_head]"""
    return torch.stack([tensor for layer in layers for tensor in layer], 1)


def _unstack_cache(stacked: Tensor) -> list[KeysValues]:
    tensors = stacked.unbind(1)
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def _export(
    module: nn.Module,
    inputs: dict[str, ExampleInput],
    output_names: list[str],
    path: Path,
    int8: bool,
) -> None:
    """Trace the module on the named inputs, and save its graph, quantised if `int8`."""
    with _suppress_warnings():
        program = torch.onnx.export(
            module.eval(),
            tuple(tensor for tensor, _ in inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=[axes for _, axes in inputs.values()],
            opset_version=OPSET,
            verbose=False,
        )
        assert program
        for node in program.model.graph:
            node.metadata_props.clear()  # they hold stack traces with local paths
        program.save(path, external_data=False)
        if int8:
            # Seven bits, because CPUs without VNNI overflow on eight.
            quantize_dynamic(path, path, ["MatMul"], per_channel=True, reduce_range=True)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence the exporter and the quantiser, whose advice is of no use to our users."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
