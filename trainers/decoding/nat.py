"""The task k = N: every token at once."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trainers.caching import cached_property
from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.search import fast_argmax
from trainers.decoding.sequences import Tokens, truncate_at_eos
from trainers.model.layers import Memory
from trainers.model.tasks import copied_source, copy_counts, repeated_source
from trainers.model.transformer import Transformer

# On CPU the logits are made a few rows at a time, so that they are used while still in the cache.
CPU_LOGITS = 1 << 20


class DecodingContext:
    """A batch of sentences, encoded: what an objective's decoder has to work with.

    There is a row for each candidate of each sentence, one sentence after the other.
    """

    def __init__(
        self,
        model: Transformer,
        source: Tensor,
        memory: Memory,
        length_ratio: float,
        candidates: int = 1,
        iterations: int = 1,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        """`source` is from `model.source_tokens`, and `memory` from `model.encode`.

        `settings` has the keys that objectives add to `decoding`. They become attributes.
        """
        self.model = model
        self.source = source
        self.memory = memory
        self.candidates = candidates
        self.iterations = iterations
        self._length_ratio = length_ratio
        self._settings = settings
        vars(self).update(settings or {})

    if TYPE_CHECKING:

        def __getattr__(self, setting: str) -> Any: ...

    def with_candidates(self, candidates: int) -> "DecodingContext":
        """The same sentences at another number of lengths, for a decoder that chooses by itself."""
        return DecodingContext(
            self.model,
            self.source,
            self.memory,
            self._length_ratio,
            candidates,
            self.iterations,
            self._settings,
        )

    @cached_property
    def lengths(self) -> Tensor:
        """NPD's M - B … M + B, end token included, where `candidates` is 2B + 1. [rows]"""
        if self.model.config.length_predictor:
            middle = self.model.predicted_lengths(self.memory, self.source)
        else:
            middle = (self.source != PAD).sum(1) * self._length_ratio
        offsets = torch.arange(self.candidates, device=middle.device) - self.candidates // 2
        return (middle.round().long()[:, None] + offsets).clamp(min=1).flatten()

    @cached_property
    def inputs(self) -> Tensor:
        """The copied source, as in training. [rows, width]"""
        return nat_inputs(self.source, self.lengths, self.model.config.copy_mode == "uniform")

    @property
    def copies(self) -> Tensor:
        """How often `inputs` has each source token. [rows, source width]"""
        return copy_counts(self._sources, self.lengths, self.model.config.copy_mode == "uniform")

    @cached_property
    def mask(self) -> Tensor:
        """The positions within each row's length. [rows, width]"""
        return length_mask(self.lengths, self.inputs.size(1))

    def decode(self, inputs: Tensor) -> Tensor:
        """The decoder's states for these tokens. [rows, width, d_model]"""
        return self.model.decode(inputs, self.lengths, self.memory)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.logits(states)

    def one_pass(self) -> Tensor:
        """The best token at each position, given the copied source. [rows, width]"""
        return greedy_tokens(self.model, self.decode(self.inputs), self.lengths)

    def write(self, copies: Tensor) -> list[Tokens]:
        """Each row's sentence in one pass, from the source with each token copied so often."""
        states, lengths = self._states(copies), copies.sum(1)
        return [truncate_at_eos(row) for row in greedy_tokens(self.model, states, lengths).tolist()]

    def confidence(
        self, copies: Tensor, adjust: Callable[[Tensor], Tensor] = lambda x: x
    ) -> Tensor:
        """The mean log-probability of the tokens of such a pass, with its logits adjusted."""
        logits, lengths = adjust(self.logits(self._states(copies))), copies.sum(1)
        best = logits.log_softmax(2).amax(2) * length_mask(lengths, logits.size(1))
        return best.sum(1) / lengths

    def sentences(self, tokens: Tensor) -> list[Tokens]:
        """Each row up to its end token, or to its length."""
        return [truncate_at_eos(row) for row in tokens.masked_fill(~self.mask, EOS).tolist()]

    @property
    def _sources(self) -> Tensor:
        """The source of each row."""
        source, count = self.source, self.candidates
        return source.repeat_interleave(count, 0) if count > 1 else source

    def _states(self, copies: Tensor) -> Tensor:
        lengths = copies.sum(1)
        inputs = repeated_source(self._sources, copies, int(lengths.max()))
        return self.model.decode(inputs, lengths, self.memory)


def nat_inputs(source: Tensor, lengths: Tensor, uniform_copy: bool) -> Tensor:
    """The copied source. `lengths` may have several for each sentence."""
    sources = source.repeat_interleave(len(lengths) // len(source), 0)
    stretched = torch.full_like(lengths, uniform_copy, dtype=torch.bool)
    return copied_source(sources, lengths, stretched, int(lengths.max()))


def length_mask(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def greedy_tokens(model: Transformer, states: Tensor, lengths: Tensor) -> Tensor:
    """The best token at each position within a row's length. [rows, width]"""
    mask = length_mask(lengths, states.size(1))
    output = torch.full_like(mask, EOS, dtype=torch.int64)
    parts = states[mask].split(logits_chunk_size(model, states))
    output[mask] = torch.cat([fast_argmax(model.logits(part)) for part in parts])
    return output


def logits_chunk_size(model: Transformer, states: Tensor) -> int:
    return max(CPU_LOGITS // model.embedding.num_embeddings, 128) if states.is_cpu else 8192
