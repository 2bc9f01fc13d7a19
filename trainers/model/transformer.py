"""The Transformer of Vaswani et al. (2017), with one embedding for both sides and the output.

Its decoder predicts a group of k tokens per step, for any k. `trainers.model.tasks` has the masks.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from trainers.data.dataset import Dataset
from trainers.data.sources.base import Source, SourceBatch
from trainers.data.vocabulary import EOS, PAD
from trainers.errors import TrainingError
from trainers.model.config import (
    LENGTH_PREDICTOR,
    OUTPUT_SIZE_BUFFER,
    PROJECTION_PREFIX,
    ModelConfig,
    TunedWeights,
)
from trainers.model.layers import (
    ROTARY_BASE,
    DecoderLayer,
    DropoutKeys,
    EncoderLayer,
    LayerCache,
    Memory,
    Rotation,
    apply_dropout,
    frequencies,
    initialise_linear,
)
from trainers.model.lexicon import Lexicon
from trainers.model.packing import Packing, pack, unpack
from trainers.model.tasks import causal_k_mask

START_TOKEN = EOS
"""What a portable model reads first at k = 1. Any other reads the source's first token."""
FROZEN_PREFIXES = {"all": (), "encoder": ("decoder",), "embeddings": ("encoder", "decoder")}
"""The prefixes of the parameters to freeze, by which weights are fine-tuned."""


class Transformer(nn.Module):
    """An encoder-decoder for text, with an optional length predictor, lexicon and extra head."""

    def __init__(self, config: ModelConfig, vocab_size: int, seed: int = 0) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(vocab_size, config.d_model)
        self.output_size = vocab_size
        encoder_layers, decoder_layers = config.depths
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(decoder_layers))
        self.encoder_norm = nn.LayerNorm(config.d_model)
        self.decoder_norm = nn.LayerNorm(config.d_model)
        self.frequency = nn.Buffer(frequencies(config.d_model, 10_000), persistent=False)
        self.rotary_frequency = nn.Buffer(frequencies(config.d_head, ROTARY_BASE), persistent=False)
        self.lexicon: Lexicon | None = None
        generator = torch.Generator().manual_seed(seed)
        self._initialise(generator)
        self.head = config.new_head(generator)
        if config.length_predictor:
            predictor = nn.Linear(config.d_model, 1)
            self.add_module(LENGTH_PREDICTOR, predictor)
            for parameter in predictor.parameters():
                nn.init.zeros_(parameter)

    def _initialise(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.embedding.weight, std=self.config.d_model**-0.5, generator=generator)
        initialise_linear(self, generator)
        if self.config.zero_start:  # each layer starts as the identity
            for layer in (*self.encoder, *self.decoder):
                for sublayer in layer.children():
                    nn.init.zeros_(sublayer.get_parameter("output.weight"))

    def limit_output(self, output_size: int) -> None:
        """Make the output layer cover only the first `output_size` tokens."""
        if output_size < self.embedding.num_embeddings:
            self.output_size = output_size
            self.register_buffer(OUTPUT_SIZE_BUFFER, torch.tensor(output_size))

    @property
    def output_embedding(self) -> Tensor:
        """The output layer's weights, which are tied to the embedding. [output_size, d_model]"""
        weight = self.embedding.weight
        return weight[: self.output_size] if self.output_size < len(weight) else weight

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load all of the model's weights, and any lexicon that is stored with them."""
        self.lexicon = Lexicon.from_state_dict(weights)
        if OUTPUT_SIZE_BUFFER in weights:
            self.limit_output(int(weights[OUTPUT_SIZE_BUFFER]))
        self.load_state_dict(weights)

    def warm_start(self, weights: Mapping[str, Tensor]) -> None:
        """Load another model's weights, to train on from them.

        Only three differences are allowed. The other's decoder may be deeper, and then gives its
        first layers. The objective's head and the length predictor are each loaded if both models
        have the same one, and otherwise keep their initial values. Any other raises TrainingError.
        """
        self.lexicon = Lexicon.from_state_dict(weights)
        initial = self.state_dict()
        loaded = {
            name: tensor
            for name, tensor in weights.items()
            if not name.startswith("decoder.") or int(name.split(".")[1]) < len(self.decoder)
        }
        for prefix in ("head.", f"{LENGTH_PREDICTOR}."):
            if _shapes(loaded, prefix) != _shapes(initial, prefix):
                loaded = {n: tensor for n, tensor in loaded.items() if not n.startswith(prefix)}
                loaded |= {n: tensor for n, tensor in initial.items() if n.startswith(prefix)}
        mismatched = _shapes(loaded).items() ^ _shapes(initial).items()
        if mismatched:
            name, _ = min(mismatched)
            raise TrainingError(
                f"The weights to start from do not fit the model: they differ in {name}. Give the "
                "model the sizes and layers that they were trained with."
            )
        self.load_state_dict(loaded)

    def freeze_except(self, tune: TunedWeights) -> None:
        """Freeze the stacks that `tune` leaves out.

        A length predictor and an objective's head start from scratch, so they are always trained.
        """
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(not name.startswith(FROZEN_PREFIXES[tune]))

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def encode(
        self,
        source: SourceBatch,
        *,
        dropout: DropoutKeys | None = None,
        language: Tensor | int = 0,
        packing: Packing | None = None,
    ) -> Memory:
        """Run the encoder. `language` is 0 for the main corpus, and from 1 for auxiliary ones."""
        embedded = self._embed_source(source.inputs, language)
        mask = source_mask(source)
        x = apply_dropout(self._add_positions(embedded, 0, is_parallel=False), dropout, 0)
        rotation = self._rotation(0, embedded.size(1))
        x = pack(x, packing)
        dropout = dropout and dropout.packed(packing)
        for index, layer in enumerate(self.encoder):
            layer_dropout = _layer_dropout(dropout, index, EncoderLayer.DROPOUT_SITES)
            x = layer(x, mask, rotation, layer_dropout, packing)
        return Memory(unpack(self.encoder_norm(x), packing), mask)

    def source_tokens(self, source: SourceBatch) -> Tensor:
        """Return the source as ids that can be copied into the decoder. [rows, source width]"""
        return source.inputs

    def decode(
        self,
        inputs: Tensor,
        k: Tensor,
        memory: Memory,
        dropout: DropoutKeys | None = None,
        packing: Packing | None = None,
    ) -> Tensor:
        """Run the decoder on all positions at once, under the causal-k mask.

        `inputs` is [rows, width] and `k` is [rows]. Returns hidden states [rows, width, d_model].
        A `packing` must hold whole groups, and the states are zero at the positions that it omits.
        """
        mask = additive_mask(causal_k_mask(k, inputs.size(1)))[:, None]
        if self.config.portable:
            is_start = (k[:, None] == 1) & (self._positions(0, inputs.size(1)).T == 0)
            inputs = inputs.masked_fill(is_start, START_TOKEN)
        x = self._add_positions(self._embed_inputs(inputs, memory), 0, k[:, None, None] > 1)
        x = apply_dropout(x, dropout, 0)
        rotation = self._rotation(0, inputs.size(1))
        x = pack(x, packing)
        dropout = dropout and dropout.packed(packing)
        for index, layer in enumerate(self.decoder):
            layer_dropout = _layer_dropout(dropout, index, DecoderLayer.DROPOUT_SITES)
            x = layer(x, mask, rotation, memory, layer_dropout, None, packing)
        return unpack(self.decoder_norm(x), packing)

    def decode_group(
        self, inputs: Tensor, start: int, memory: Memory, cache: Sequence[LayerCache]
    ) -> Tensor:
        """Run one incremental step on `inputs` [rows, k], whose first position is `start`.

        The group sees itself and the cache, which it extends. Returns [rows, k, d_model].
        """
        if self.config.portable and inputs.size(1) == 1:
            inputs = inputs.masked_fill(self._positions(start, 1) == 0, START_TOKEN)
        x = self._add_positions(self._embed_inputs(inputs, memory), start, inputs.size(1) > 1)
        rotation = self._rotation(start, inputs.size(1))
        for layer, layer_cache in zip(self.decoder, cache, strict=True):
            x = layer(x, None, rotation, memory, None, layer_cache)
        return self.decoder_norm(x)

    def predicted_lengths(self, memory: Memory, source: Tensor) -> Tensor:
        """Predict each target's length, as a sum over its source's tokens. [sentences]

        Before training, each source token contributes 1.
        """
        predictor = self.get_submodule(LENGTH_PREDICTOR)
        with torch.autocast(self.device.type, enabled=False):
            per_token = 1 + predictor(memory.states.float())[:, :, 0] * self.config.d_model**-0.5
        return (per_token * (memory.mask[:, 0, 0] == 0)).sum(1)

    def new_cache(self) -> list[LayerCache]:
        """Return an empty key-value cache for `decode_group`."""
        return [LayerCache() for _ in self.decoder]

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.output_embedding)

    def dummy_source(self, rows: int, width: int) -> SourceBatch:
        """Return a batch of this shape whose content does not matter."""
        return SourceBatch.from_tokens(torch.full((rows, width), EOS))

    def _embed_source(self, inputs: Tensor, language: Tensor | int) -> Tensor:
        if self.lexicon is None:
            return self.embedding(inputs)
        return self.lexicon(inputs, language, self.embedding)

    def _embed_inputs(self, inputs: Tensor, memory: Memory) -> Tensor:
        return self.embedding(inputs)

    def _add_positions(self, embedded: Tensor, start: int, is_parallel: Tensor | bool) -> Tensor:
        """Scale embeddings [rows, width, d_model] by sqrt(d_model), and add the sinusoids.

        CTranslate2 cannot use them beside rotary positions. So a portable model has them only in
        the rows that are decoded in parallel, [rows, 1, 1], whose inputs alone may be all alike.
        """
        sinusoids = self.sinusoids(start, embedded.size(1))
        if self.config.portable and self.config.rotary:
            sinusoids = sinusoids * is_parallel
        return sinusoids.add(embedded, alpha=self.config.d_model**0.5)

    def sinusoids(self, start: int, length: int) -> Tensor:
        """Return the sinusoidal position embeddings from position `start`. [length, d_model]"""
        angles = self._positions(start, length) * self.frequency
        return torch.cat([angles.sin(), angles.cos()], dim=1)

    def _rotation(self, start: int, length: int) -> Rotation | None:
        """Return the rotary embeddings' tables from position `start`, if the model uses them."""
        if not self.config.rotary:
            return None
        angles = self._positions(start, length) * self.rotary_frequency
        return Rotation(angles.cos(), angles.sin())

    def _positions(self, start: int, length: int) -> Tensor:
        return torch.arange(start, start + length, device=self.device)[:, None]


def _shapes(weights: Mapping[str, Tensor], prefix: str = "") -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items() if name.startswith(prefix)}


def additive_mask(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, -torch.inf)


def source_mask(source: SourceBatch) -> Tensor:
    """Return the additive attention mask that hides the padding. [rows, 1, 1, positions]"""
    return additive_mask(source.mask)[:, None, None, :]


def num_dropout_sites(config: ModelConfig) -> int:
    """Return enough dropout applications for either stack: its embedding's, then each layer's."""
    return 1 + max(config.depths) * DecoderLayer.DROPOUT_SITES


def _layer_dropout(dropout: DropoutKeys | None, index: int, num_sites: int) -> DropoutKeys | None:
    """Return the dropout keys of the layer at `index`. Each applies dropout `num_sites` times."""
    return None if dropout is None else dropout.for_sites(1 + index * num_sites, num_sites)


class VectorTransformer(Transformer):
    """The Transformer for a source of vectors. With no tokens to copy, it copies encoder states.

    The decoder reads an extended vocabulary, as in See et al. (2017): the id `vocab_size + n`
    stands for the encoder's state at position n. An objective can therefore mix the copy with
    target tokens just as it does for text.
    """

    def __init__(self, config: ModelConfig, vocab_size: int, seed: int, feature_dim: int) -> None:
        super().__init__(config, vocab_size, seed)
        self.projection = nn.Linear(feature_dim, config.d_model)
        initialise_linear(self.projection, torch.Generator().manual_seed(seed + 1))

    def source_tokens(self, source: SourceBatch) -> Tensor:
        state_ids = self.embedding.num_embeddings + source.copy_indices
        return torch.where(source.copy_mask, state_ids, PAD)

    def predicted_lengths(self, memory: Memory, source: Tensor) -> Tensor:
        """Scale the prediction so that an untrained model predicts the length of the copy."""
        encoder_lengths = (memory.mask[:, 0, 0] == 0).sum(1)
        tokens_per_position = (source != PAD).sum(1) / encoder_lengths
        return super().predicted_lengths(memory, source) * tokens_per_position

    def dummy_source(self, rows: int, width: int) -> SourceBatch:
        vectors = torch.ones(rows, width, self.projection.in_features, dtype=torch.float16)
        return super().dummy_source(rows, width)._replace(inputs=vectors)

    def _embed_source(self, inputs: Tensor, language: Tensor | int) -> Tensor:
        """Project the vectors, and normalise them so that their scale does not matter."""
        with torch.autocast(inputs.device.type, enabled=False):  # or large ones overflow in fp16
            projected = self.projection(inputs.float())
        return F.layer_norm(projected, projected.shape[-1:]) * self.config.d_model**-0.5

    def _embed_inputs(self, inputs: Tensor, memory: Memory) -> Tensor:
        """Embed ids of the extended vocabulary. Each source may have several rows of `inputs`."""
        vocab_size = self.embedding.num_embeddings
        is_state = inputs >= vocab_size
        positions = (inputs - vocab_size).clamp(min=0).reshape(len(memory.states), -1, 1)
        states = memory.states.gather(1, positions.expand(-1, -1, self.config.d_model))
        copied = states.view(*inputs.shape, -1) * self.config.d_model**-0.5
        embedded = self.embedding(inputs.masked_fill(is_state, PAD))
        return torch.where(is_state[..., None], copied, embedded)


def new_transformer(
    config: ModelConfig,
    vocab_size: int,
    source: Source,
    seed: int = 0,
    output_size: int | None = None,
) -> Transformer:
    """Return an untrained model that reads this kind of source. By default it outputs any token."""
    if source.is_text:
        model = Transformer(config, vocab_size, seed)
    else:
        model = VectorTransformer(config, vocab_size, seed, source.width)
    model.limit_output(output_size or vocab_size)
    return model


def dataset_transformer(config: ModelConfig, dataset: Dataset, seed: int = 0) -> Transformer:
    """Return an untrained model for a dataset's source and vocabulary."""
    vocabulary = dataset.vocabulary
    return new_transformer(config, len(vocabulary), dataset.source, seed, vocabulary.output_size)


def load_transformer(path: Path, config: ModelConfig, device: torch.device) -> Transformer:
    """Load a model from a safetensors file, whose shapes give the sizes that follow the data."""
    weights = load_file(path)
    vocab_size = len(weights["embedding.weight"])
    projection = weights.get(f"{PROJECTION_PREFIX}weight")
    if projection is None:
        model = Transformer(config, vocab_size)
    else:
        model = VectorTransformer(config, vocab_size, seed=0, feature_dim=projection.size(1))
    model.load_weights(weights)
    return model.to(device)
