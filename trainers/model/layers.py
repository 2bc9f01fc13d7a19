"""Pre-norm Transformer layers, with their dropout and rotary position embeddings.

Masks are additive: 0 where a key is visible, and -inf where it is not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.model.config import ModelConfig
from trainers.model.packing import Packing, pack, unpack

ROTARY_BASE = 200
"""The base of the rotary frequencies. The usual 10,000 suits documents: over the length of a
sentence, most features would hardly rotate."""
KeysValues = tuple[Tensor, Tensor]  # each [batch, heads, length, d_head]
INITIAL_GAIN = 1.5
"""The initial value of the learnt scales under QK normalisation."""


class DropoutKeys(NamedTuple):
    """Dropout as a pure function of random keys that come with the batch.

    An element is dropped when the product of its token's key and its feature's key, wrapped to 32
    bits, falls below a threshold: multiply-shift hashing. That costs one multiplication where a
    generator costs dozens, fuses into its neighbours, leaves no state to checkpoint, and drops the
    same elements on any device, compiled or not, however a batch is split among processes.

    A site is one point in the network where dropout is applied. Each has its own feature keys.
    """

    token_keys: Tensor  # [batch, length, 1], int32
    feature_keys: Tensor  # [sites, d_model], int32 and odd
    threshold: Tensor  # int32 scalar; a tensor, so that another rate needs no new compilation
    scale: Tensor  # scalar; 1 / (1 - rate)

    def for_sites(self, start: int, count: int) -> "DropoutKeys":
        """Return the keys of `count` consecutive sites, such as those of one layer."""
        return self._replace(feature_keys=self.feature_keys[start : start + count].clone())

    def packed(self, packing: Packing | None) -> "DropoutKeys":
        """Return the keys that drop the same elements of a packed sequence."""
        return self._replace(token_keys=pack(self.token_keys, packing))


def apply_dropout(x: Tensor, dropout: DropoutKeys | None, site: int) -> Tensor:
    """Drop elements of x [batch, length, d_model] with that site's keys. None disables dropout."""
    if dropout is None:
        return x
    keep_mask = dropout.token_keys * dropout.feature_keys[site] >= dropout.threshold
    return x * keep_mask * dropout.scale


class Rotation(NamedTuple):
    """The angles of rotary position embeddings (Su et al. 2021), as cosines and sines."""

    cos: Tensor  # [length, d_head / 2]
    sin: Tensor


def apply_rotary(x: Tensor, rotation: Rotation) -> Tensor:
    """Rotate x [batch, heads, length, d_head], pairing feature i with feature i + d_head / 2."""
    if torch.compiler.is_exporting():  # one ONNX operator is faster than several
        tables = (table.expand(x.size(0), -1, -1) for table in rotation)
        return torch.onnx.ops.rotary_embedding(x, *tables)
    x1, x2 = x.unflatten(-1, (2, -1)).unbind(-2)
    cos, sin = rotation
    return torch.cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin], -1).to(x.dtype)


def frequencies(dim: int, base: int) -> Tensor:
    """Return the angular frequencies of sinusoidal or rotary position embeddings. [dim / 2]"""
    return base ** -(torch.arange(0, dim, 2) / dim)


class Memory(NamedTuple):
    """The encoder's output."""

    states: Tensor  # [sentences, length, d_model]
    mask: Tensor  # [sentences, 1, 1, length]

    def select(self, sentence_indices: Tensor) -> "Memory":
        return Memory(self.states[sentence_indices], self.mask[sentence_indices])


@dataclass
class LayerCache:
    """A decoder layer's key-value cache for incremental decoding."""

    source: KeysValues | None = None
    """The cross-attention's keys and values, with a row per sentence."""
    target: KeysValues | None = None
    """The self-attention's keys and values so far, with a row per hypothesis."""

    def extend(self, keys: Tensor, values: Tensor) -> KeysValues:
        """Append new positions to the self-attention cache, and return all of it."""
        if self.target is not None:
            keys = torch.cat([self.target[0], keys], dim=2)
            values = torch.cat([self.target[1], values], dim=2)
        self.target = keys, values
        return self.target

    def reorder(self, hypothesis_indices: Tensor, sentence_indices: Tensor | None) -> None:
        """Keep these hypotheses and these sentences, in this order. None keeps every sentence."""
        if self.target is not None:
            keys, values = (tensor.index_select(0, hypothesis_indices) for tensor in self.target)
            self.target = keys, values
        if self.source is not None and sentence_indices is not None:
            self.source = self.source[0][sentence_indices], self.source[1][sentence_indices]


def at_least_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def initialise_linear(module: nn.Module, generator: torch.Generator) -> None:
    """Initialise each linear layer: weights uniform within ±1 / sqrt(fan_in), and biases zero."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            bound = layer.in_features**-0.5
            nn.init.uniform_(layer.weight, -bound, bound, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def split_heads(x: Tensor, count: int, heads: int) -> tuple[Tensor, ...]:
    """Split [batch, length, count * d_model] into `count` of [batch, heads, length, d_head]."""
    return tuple(part.transpose(1, 2) for part in x.unflatten(2, (count, heads, -1)).unbind(2))


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, upcast: bool
) -> Tensor:
    """Return scaled dot-product attention with its heads concatenated. [batch, length, d_model]

    In training on a CPU, `upcast` computes the two products in fp32 even under autocast.
    """
    if queries.is_cpu and queries.requires_grad and mask is not None:
        # On sentences this short, the CPU's fused kernel has a backward pass many times slower.
        if upcast:
            queries, keys, values = map(at_least_fp32, (queries, keys, values))
        with torch.autocast("cpu", enabled=False):
            scores = at_least_fp32(queries @ keys.mT) * queries.size(-1) ** -0.5
            attended = (scores + mask).softmax(-1).to(values.dtype) @ values
    else:
        if mask is not None and torch.compiler.is_exporting():
            mask = mask.expand(-1, -1, queries.size(2), -1)  # onnxruntime does not broadcast it
        attended = F.scaled_dot_product_attention(queries, keys, values, mask)
    return attended.transpose(1, 2).flatten(2)


def relu(x: Tensor) -> Tensor:
    """Apply ReLU, in a form that saves no mask for the backward pass when it is compiled.

    Compiled, `F.relu` saves one, which on CPU takes a fifth of the layer's time to write and read.
    """
    is_compiled = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return (x + x.abs()) / 2 if is_compiled else F.relu(x)


def rms_normalise(x: Tensor) -> Tensor:
    """Scale the last dimension to a root mean square of 1: RMSNorm without a weight."""
    return (x * (at_least_fp32(x).square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class Attention(nn.Module):
    """The base of both attention sublayers: the pre-norm, and optional QK normalisation.

    With `qk_norm`, a head's scores are cosines times a learnt gain (Henry et al. 2020). Portable
    layers have a gain for each feature, as CTranslate2 does, and the others one for each head.
    """

    def __init__(self, config: ModelConfig, num_gains: int) -> None:
        super().__init__()
        self.heads = config.heads
        self.is_portable = config.portable
        self.norm = nn.LayerNorm(config.d_model)
        self.gain = nn.Parameter(torch.full([num_gains], INITIAL_GAIN)) if config.qk_norm else None

    def _normalise_queries(self, x: Tensor) -> Tensor:
        if self.gain is None:
            return x
        gain = self.gain if self.is_portable else self.gain[:, None, None]
        return rms_normalise(x) * gain.to(x.dtype)

    def _normalise_keys(self, x: Tensor) -> Tensor:
        return x if self.gain is None else rms_normalise(x)


class SelfAttention(Attention):
    """Pre-norm multi-head self-attention, without the residual connection."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, config.gain_sizes[0])
        self.query_key_value = nn.Linear(config.d_model, 3 * config.d_model, bias=False)
        self.output = nn.Linear(config.d_model, config.d_model, bias=False)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        rotation: Rotation | None,
        cache: LayerCache | None = None,
        packing: Packing | None = None,
    ) -> Tensor:
        projected = unpack(self.query_key_value(self.norm(x)), packing)
        queries, keys, values = split_heads(projected, 3, self.heads)
        queries = self._normalise_queries(queries)
        keys = self._normalise_keys(keys)
        if rotation is not None:
            queries = apply_rotary(queries, rotation)
            keys = apply_rotary(keys, rotation)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        attended = attend(queries, keys, values, mask, upcast=packing is None)
        return self.output(pack(attended, packing))


class SourceAttention(Attention):
    """Pre-norm cross-attention to the encoder's output, without the residual connection."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, config.gain_sizes[1])
        self.query = nn.Linear(config.d_model, config.d_model, bias=False)
        self.key_value = nn.Linear(config.d_model, 2 * config.d_model, bias=False)
        self.output = nn.Linear(config.d_model, config.d_model, bias=False)

    def keys_and_values(self, memory: Memory) -> KeysValues:
        keys, values = split_heads(self.key_value(memory.states), 2, self.heads)
        return self._normalise_keys(keys), values

    def forward(
        self, x: Tensor, memory: Memory, cache: LayerCache | None, packing: Packing | None
    ) -> Tensor:
        """Attend from x [rows, length, d_model] to the memory. The result has x's shape.

        `x` may have several rows per sentence, such as a beam's hypotheses, which share its keys.
        """
        if cache is not None and cache.source is not None:
            keys, values = cache.source
        else:
            keys, values = self.keys_and_values(memory)
            if cache is not None:
                cache.source = keys, values
        projected = unpack(self.query(self.norm(x)), packing)
        if projected.size(0) != keys.size(0):
            projected = projected.view(keys.size(0), -1, x.size(2))
        if self.is_portable:  # CTranslate2 normalises these queries before it splits the heads
            (queries,) = split_heads(self._normalise_queries(projected), 1, self.heads)
        else:
            queries = self._normalise_queries(*split_heads(projected, 1, self.heads))
        attended = attend(queries, keys, values, memory.mask, upcast=packing is None)
        return self.output(pack(attended, packing)).view(x.shape)


class FeedForward(nn.Module):
    """The pre-norm position-wise feed-forward sublayer, without the residual connection."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.d_model)
        self.expand = nn.Linear(config.d_model, config.d_hidden)
        self.output = nn.Linear(config.d_hidden, config.d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(relu(self.expand(self.norm(x))))


class EncoderLayer(nn.Module):
    """Self-attention and feed-forward, each with dropout and a residual connection."""

    DROPOUT_SITES = 2

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        rotation: Rotation | None,
        dropout: DropoutKeys | None,
        packing: Packing | None = None,
    ) -> Tensor:
        x = x + apply_dropout(self.attention(x, mask, rotation, None, packing), dropout, 0)
        return x + apply_dropout(self.feed_forward(x), dropout, 1)


class DecoderLayer(nn.Module):
    """Self-attention, cross-attention and feed-forward, each with dropout and a residual."""

    DROPOUT_SITES = 3

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.source_attention = SourceAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        rotation: Rotation | None,
        memory: Memory,
        dropout: DropoutKeys | None,
        cache: LayerCache | None,
        packing: Packing | None = None,
    ) -> Tensor:
        x = x + apply_dropout(self.attention(x, mask, rotation, cache, packing), dropout, 0)
        x = x + apply_dropout(self.source_attention(x, memory, cache, packing), dropout, 1)
        return x + apply_dropout(self.feed_forward(x), dropout, 2)
