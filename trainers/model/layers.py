"""Pre-norm Transformer layers, with their dropout and rotary position embeddings.

Masks are additive: 0 where a key is visible, and -inf where it is not.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.model.config import ModelConfig

ROTARY_BASE = 200
"""The usual 10,000 is for documents. Within a sentence, most of its features would hardly turn."""
KeysValues = tuple[Tensor, Tensor]  # each [batch, heads, length, d_head]
INITIAL_GAIN = 1.5


class DropoutKeys(NamedTuple):
    """Dropout as a pure function of random keys that come with the batch.

    An element is dropped when the product of its token's key and its feature's key, wrapped to 32
    bits, falls below a threshold: multiply-shift hashing. That costs one multiplication where a
    generator costs dozens, fuses into its neighbours, leaves no state to checkpoint, and drops the
    same elements on any device, compiled or not, however a batch is split among processes.
    """

    token_keys: Tensor  # [batch, length, 1], int32
    feature_keys: Tensor  # [sites, d_model], int32 and odd
    threshold: Tensor  # int32 scalar; a tensor, so that another rate needs no new compilation
    scale: Tensor

    def sites(self, first: int, count: int) -> "DropoutKeys":
        """The keys of `count` of the places that drop, for the layer that has them."""
        return self._replace(feature_keys=self.feature_keys[first : first + count].clone())


def apply_dropout(x: Tensor, dropout: DropoutKeys | None, site: int) -> Tensor:
    if dropout is None:
        return x
    keep = dropout.token_keys * dropout.feature_keys[site] >= dropout.threshold
    return x * keep * dropout.scale


class Rotation(NamedTuple):
    """The angles of rotary position embeddings (Su et al. 2021), as cosines and sines."""

    cos: Tensor  # [length, d_head / 2]
    sin: Tensor

    @classmethod
    def by(cls, angle: Tensor) -> Self:
        return cls(angle.cos(), angle.sin())


def apply_rotary(x: Tensor, rotation: Rotation) -> Tensor:
    """Each feature of the first half turns with its partner in the second. [..., length, d_head]"""
    if torch.compiler.is_exporting():  # as one operation, since each costs a converted model time
        tables = (part.expand(x.size(0), -1, -1) for part in rotation)
        return torch.onnx.ops.rotary_embedding(x, *tables)
    (first, second), (cos, sin) = x.unflatten(-1, (2, -1)).unbind(-2), rotation
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def frequencies(width: int, base: int) -> Tensor:
    return base ** -(torch.arange(0, width, 2) / width)


class Memory(NamedTuple):
    """The encoder's output."""

    states: Tensor  # [sentences, length, d_model]
    mask: Tensor  # [sentences, 1, 1, length]

    def select(self, sentences: Tensor) -> "Memory":
        return Memory(self.states[sentences], self.mask[sentences])


@dataclass
class LayerCache:
    """What a decoder layer remembers from one decoding step to the next."""

    source: KeysValues | None = None
    target: KeysValues | None = None

    def extend(self, keys: Tensor, values: Tensor) -> KeysValues:
        if self.target is not None:
            keys = torch.cat([self.target[0], keys], dim=2)
            values = torch.cat([self.target[1], values], dim=2)
        self.target = keys, values
        return self.target

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Keep these rows of the target and, if any have left, these sentences of the source."""
        if self.target is not None:
            self.target = self.target[0].index_select(0, rows), self.target[1].index_select(0, rows)
        if self.source is not None and sentences is not None:
            self.source = self.source[0][sentences], self.source[1][sentences]


def at_least_fp32(x: Tensor) -> Tensor:
    """The tensor in fp32, or as it is if its precision is higher."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def initialise_linear(module: nn.Module, generator: torch.Generator) -> None:
    """Draw the weights of all the linear layers in it."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            bound = layer.in_features**-0.5
            nn.init.uniform_(layer.weight, -bound, bound, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """[batch, length, parts * d_model] as `parts` tensors of [batch, heads, length, d_head]."""
    return tuple(part.transpose(1, 2) for part in x.unflatten(2, (parts, heads, -1)).unbind(2))


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Scaled dot-product attention, with the heads joined again. [batch, length, d_model]"""
    if queries.is_cpu and queries.requires_grad and mask is not None:
        # On sentences this short, the CPU's fused kernel has a backward pass many times slower.
        with torch.autocast("cpu", enabled=False):
            scores = at_least_fp32(queries) @ at_least_fp32(keys).mT * queries.size(-1) ** -0.5
            mixed = (scores + mask).softmax(-1) @ at_least_fp32(values)
    else:
        if mask is not None and torch.compiler.is_exporting():
            mask = mask.expand(-1, -1, queries.size(2), -1)  # onnxruntime does not broadcast it
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


def relu(x: Tensor) -> Tensor:
    # Compiled, F.relu keeps a boolean mask for its gradient, which on CPU takes a fifth of the
    # layer's time to write and read. This is the same function without one.
    is_compiled = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return (x + x.abs()) / 2 if is_compiled else F.relu(x)


def rms_normalise(x: Tensor) -> Tensor:
    return (x * (at_least_fp32(x).square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class Attention(nn.Module):
    """With `qk_norm`, a head's scores are cosines times a learnt gain (Henry et al. 2020)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.d_model)
        self.gain = nn.Parameter(torch.full([self.heads], INITIAL_GAIN)) if config.qk_norm else None

    def _queries(self, x: Tensor) -> Tensor:
        return x if self.gain is None else rms_normalise(x) * self.gain[:, None, None].to(x.dtype)

    def _keys(self, x: Tensor) -> Tensor:
        return x if self.gain is None else rms_normalise(x)


class SelfAttention(Attention):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.query_key_value = nn.Linear(config.d_model, 3 * config.d_model, bias=False)
        self.output = nn.Linear(config.d_model, config.d_model, bias=False)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        rotation: Rotation | None,
        cache: LayerCache | None = None,
    ) -> Tensor:
        queries, keys, values = split_heads(self.query_key_value(self.norm(x)), 3, self.heads)
        queries, keys = self._queries(queries), self._keys(keys)
        if rotation is not None:
            queries, keys = apply_rotary(queries, rotation), apply_rotary(keys, rotation)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        return self.output(attend(queries, keys, values, mask))


class SourceAttention(Attention):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.query = nn.Linear(config.d_model, config.d_model, bias=False)
        self.key_value = nn.Linear(config.d_model, 2 * config.d_model, bias=False)
        self.output = nn.Linear(config.d_model, config.d_model, bias=False)

    def keys_and_values(self, memory: Memory) -> KeysValues:
        keys, values = split_heads(self.key_value(memory.states), 2, self.heads)
        return self._keys(keys), values

    def forward(self, x: Tensor, memory: Memory, cache: LayerCache | None) -> Tensor:
        """`x` may hold several rows per sentence (beams, NPD candidates), which share its keys."""
        if cache is not None and cache.source is not None:
            keys, values = cache.source
        else:
            keys, values = self.keys_and_values(memory)
            if cache is not None:
                cache.source = keys, values
        projected = self.query(self.norm(x))
        if x.size(0) != keys.size(0):
            projected = projected.view(keys.size(0), -1, x.size(2))
        (queries,) = split_heads(projected, 1, self.heads)
        return self.output(attend(self._queries(queries), keys, values, memory.mask)).view(x.shape)


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.d_model)
        self.expand = nn.Linear(config.d_model, config.d_hidden)
        self.output = nn.Linear(config.d_hidden, config.d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(relu(self.expand(self.norm(x))))


class EncoderLayer(nn.Module):
    DROPOUT_SITES = 2

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self, x: Tensor, mask: Tensor, rotation: Rotation | None, dropout: DropoutKeys | None
    ) -> Tensor:
        x = x + apply_dropout(self.attention(x, mask, rotation), dropout, 0)
        return x + apply_dropout(self.feed_forward(x), dropout, 1)


class DecoderLayer(nn.Module):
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
    ) -> Tensor:
        x = x + apply_dropout(self.attention(x, mask, rotation, cache), dropout, 0)
        x = x + apply_dropout(self.source_attention(x, memory, cache), dropout, 1)
        return x + apply_dropout(self.feed_forward(x), dropout, 2)
