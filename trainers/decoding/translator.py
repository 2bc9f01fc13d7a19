"""The translator that runs a torch model, with any decoding method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import torch
from torch import Tensor

from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.vocabulary import PAD, Vocabulary
from trainers.decoding.methods import NAT, SAT, Beam, Method
from trainers.decoding.nat import DecodingContext
from trainers.decoding.npd import (
    Teacher,
    decode_candidates,
    noisy_parallel_decode,
    rank_candidates,
    score_hypotheses,
)
from trainers.decoding.repeats import merge_repeated_tokens
from trainers.decoding.search import beam_search, finalising_beam_search, sat_decode
from trainers.decoding.sequences import Tokens, length_limit, pad_batch, truncate_at_eos
from trainers.decoding.text import Scored
from trainers.model.layers import Memory
from trainers.model.transformer import Transformer


@dataclass
class Translator(Teacher):
    """A translator for one of our Transformers. It can also rescore, as another's teacher."""

    model: Transformer
    vocabulary: Vocabulary
    length_ratio: float
    """The expected number of target tokens per source token."""
    max_length: int
    teacher: Teacher | None = None
    """The model that reranks the candidates of noisy parallel decoding (NPD)."""
    batch_size: int | None = None
    mergeable: frozenset[int] = frozenset()
    """The tokens whose repeats `dedup` merges."""
    source: Source = TEXT_SOURCE
    length_limit_override: tuple[float, int] | None = None
    """(a, b) for a maximum output length of a * source length + b, instead of the default."""

    @torch.inference_mode()
    def rescore(self, sources: Sequence[Tokens], hypotheses: list[Tokens]) -> list[float]:
        return score_hypotheses(self.model, *self._run_encoder(sources), hypotheses).tolist()

    @torch.inference_mode()
    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        if self._uses_finalising_search(method) or (
            isinstance(method, NAT) and method.candidates > 1
        ):
            return [candidates[0][0] for candidates in self._decode_scored(sources, method)]
        return self._generate(*self._run_encoder(sources), method, whole_beam=False)

    @torch.inference_mode()
    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        source, memory = self._run_encoder(sources)
        if self._uses_finalising_search(method):
            max_lengths = self._max_lengths(source)
            return finalising_beam_search(self.model, source, memory, method.size, max_lengths)
        if isinstance(method, NAT) and method.candidates > 1:
            assert self.teacher
            context = self._nat_context(source, memory, method)
            return noisy_parallel_decode(context, method, self.teacher, sources, self.mergeable)
        hypotheses = self._generate(source, memory, method, whole_beam=True)
        if isinstance(method, NAT):
            scores = method.confidence(self._nat_context(source, memory, method))
        else:
            k = method.k if isinstance(method, SAT) else 1
            scores = score_hypotheses(self.model, source, memory, hypotheses, k)
        return rank_candidates(hypotheses, scores.tolist(), len(sources))

    def _uses_finalising_search(self, method: Method) -> TypeGuard[Beam]:
        """Return whether `method` is a beam search that must match CTranslate2's."""
        return isinstance(method, Beam) and method.size > 1 and self.model.config.portable

    def _run_encoder(self, sources: Sequence[Tokens]) -> tuple[Tensor, Memory]:
        """Return the ids that the decoder copies, and the encoder's output."""
        ids = pad_batch(sources, torch.device("cpu")).numpy()
        batch = self.source.batch(ids, self.source.positions(ids))
        batch = batch.map(lambda tensor: tensor.to(self.model.device))
        return self.model.source_tokens(batch), self.model.encode(batch)

    def _generate(
        self, source: Tensor, memory: Memory, method: Method, whole_beam: bool
    ) -> list[Tokens]:
        """Decode an encoded batch into equally many consecutive hypotheses per sentence.

        Beam search returns its whole beam if `whole_beam`, and otherwise only the best.
        """
        match method:
            case NAT():
                context = self._nat_context(source, memory, method)
                return decode_candidates(context, method, self.mergeable)
            case SAT(k, dedup):
                hypotheses = sat_decode(self.model, source, memory, k, self._max_lengths(source))
                if not dedup:
                    return hypotheses
                return [
                    merge_repeated_tokens(hypothesis, truncate_at_eos(source_row), self.mergeable)
                    for hypothesis, source_row in zip(hypotheses, source.tolist(), strict=True)
                ]
            case Beam(1):
                return sat_decode(self.model, source, memory, 1, self._max_lengths(source))
            case Beam(size):
                nbest = size if whole_beam else 1
                max_lengths = self._max_lengths(source)
                return beam_search(self.model, source, memory, size, max_lengths, nbest)

    def _nat_context(self, source: Tensor, memory: Memory, method: NAT) -> DecodingContext:
        return DecodingContext(
            self.model,
            source,
            memory,
            self.length_ratio,
            method.candidates,
            method.iterations,
            method.settings,
        )

    def _max_lengths(self, source: Tensor) -> Tensor:
        """Return the most tokens to decode for each sentence. [sentences]"""
        scale, offset = self.length_limit_override or length_limit(self.length_ratio)
        return ((source != PAD).sum(1) * scale).long() + offset

    def _batch_tokens(self, method: Method) -> int:
        """Return the source tokens per batch: enough for a GPU, or few enough for a CPU's cache."""
        budget = 2048 if self.model.device.type == "cpu" else 32_768
        return budget // method.candidates if isinstance(method, NAT) else budget
