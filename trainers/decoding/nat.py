"""Non-autoregressive (NAT) decoding: every token at once, from a copy of the source."""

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

MAX_CPU_LOGITS = 1 << 20
"""The most logits to compute at once on CPU, so that they are used while still in its cache."""


class DecodingContext:
    """An encoded batch of sentences, with the operations that an objective's decoder may use.

    There is a row for each candidate of each sentence, and a sentence's rows are consecutive.
    Noisy parallel decoding (NPD) has several candidates per sentence, and other decoding has one.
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

        `length_ratio` is the expected number of target tokens per source token. `settings` has
        the keys that objectives add to a recipe's `decoding`, which become attributes.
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
        """Return a context with this many lengths per sentence, as for a length beam."""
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
        """The target length of each row, EOS included. [rows]

        Around a predicted length M, NPD's 2B + 1 candidates have the lengths M - B … M + B.
        """
        if self.model.config.length_predictor:
            predicted = self.model.predicted_lengths(self.memory, self.source)
        else:
            predicted = (self.source != PAD).sum(1) * self._length_ratio
        offsets = torch.arange(self.candidates, device=predicted.device) - self.candidates // 2
        return (predicted.round().long()[:, None] + offsets).clamp(min=1).flatten()

    @cached_property
    def inputs(self) -> Tensor:
        """The copied source, as in training. [rows, width]"""
        return nat_inputs(self.source, self.lengths, self.model.config.copy_mode == "uniform")

    @property
    def copies(self) -> Tensor:
        """The number of times that each source token occurs in `inputs`. [rows, source width]"""
        uniform_copy = self.model.config.copy_mode == "uniform"
        return copy_counts(self._source_per_row, self.lengths, uniform_copy)

    @cached_property
    def mask(self) -> Tensor:
        """A mask of the positions within each row's length. [rows, width]"""
        return length_mask(self.lengths, self.inputs.size(1))

    def decode(self, inputs: Tensor) -> Tensor:
        """Return the decoder's hidden states for these tokens. [rows, width, d_model]"""
        return self.model.decode(inputs, self.lengths, self.memory)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.logits(states)

    def one_pass(self) -> Tensor:
        """Return the best token at each position, given the copied source. [rows, width]"""
        return greedy_tokens(self.model, self.decode(self.inputs), self.lengths)

    def write(self, copies: Tensor) -> list[Tokens]:
        """Decode each row in one pass, from its source tokens repeated `copies` times."""
        tokens = greedy_tokens(self.model, self._states_from_copies(copies), copies.sum(1))
        return [truncate_at_eos(row) for row in tokens.tolist()]

    def confidence(
        self, copies: Tensor, adjust: Callable[[Tensor], Tensor] = lambda logits: logits
    ) -> Tensor:
        """Return the mean log-probability of the best tokens of one pass. [rows]

        The pass reads each source token `copies` times, and `adjust` transforms its logits.
        """
        logits = adjust(self.logits(self._states_from_copies(copies)))
        lengths = copies.sum(1)
        log_probs = logits.log_softmax(2).amax(2) * length_mask(lengths, logits.size(1))
        return log_probs.sum(1) / lengths

    def sentences(self, tokens: Tensor) -> list[Tokens]:
        """Return each row of `tokens` [rows, width] as a list, up to its EOS or its length."""
        return [truncate_at_eos(row) for row in tokens.masked_fill(~self.mask, EOS).tolist()]

    @property
    def _source_per_row(self) -> Tensor:
        if self.candidates > 1:
            return self.source.repeat_interleave(self.candidates, 0)
        return self.source

    def _states_from_copies(self, copies: Tensor) -> Tensor:
        """Run the decoder on each source token repeated `copies` times. [rows, width, d_model]"""
        lengths = copies.sum(1)
        inputs = repeated_source(self._source_per_row, copies, int(lengths.max()))
        return self.model.decode(inputs, lengths, self.memory)


def nat_inputs(source: Tensor, lengths: Tensor, uniform_copy: bool) -> Tensor:
    """Return the source copied to each of the target `lengths` [rows]. [rows, width]

    Each sentence may have several consecutive rows. With `uniform_copy`, its tokens are spread
    evenly over the length, and otherwise they are copied one by one.
    """
    source_per_row = source.repeat_interleave(len(lengths) // len(source), 0)
    is_uniform = torch.full_like(lengths, uniform_copy, dtype=torch.bool)
    return copied_source(source_per_row, lengths, is_uniform, int(lengths.max()))


def length_mask(lengths: Tensor, width: int) -> Tensor:
    """Return a mask that is True at the first `lengths` positions of each row. [rows, width]"""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def greedy_tokens(model: Transformer, states: Tensor, lengths: Tensor) -> Tensor:
    """Return the best token for each hidden state, and EOS past a row's length. [rows, width]"""
    mask = length_mask(lengths, states.size(1))
    tokens = torch.full_like(mask, EOS, dtype=torch.int64)
    chunks = states[mask].split(logits_chunk_size(model, states))
    tokens[mask] = torch.cat([fast_argmax(model.logits(chunk)) for chunk in chunks])
    return tokens


def logits_chunk_size(model: Transformer, states: Tensor) -> int:
    """Return the number of positions whose logits to compute at once on the states' device."""
    return max(MAX_CPU_LOGITS // model.output_size, 128) if states.is_cpu else 8192
