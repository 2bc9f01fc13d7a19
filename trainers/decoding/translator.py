"""Any way of decoding, with torch."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from trainers.decoding.search import beam_search, sat_decode
from trainers.decoding.sequences import Tokens, length_limit, pad_batch, truncate_at_eos
from trainers.decoding.text import Scored
from trainers.model.layers import Memory
from trainers.model.transformer import Transformer


@dataclass
class Translator(Teacher):
    model: Transformer
    vocabulary: Vocabulary
    length_ratio: float
    max_length: int
    teacher: Teacher | None = None
    batch_size: int | None = None
    mergeable: frozenset[int] = frozenset()
    """The tokens whose repeats `dedup` merges."""
    source: Source = TEXT_SOURCE
    length_limit_override: tuple[float, int] | None = None
    """In the place of the usual `length_limit`."""

    @torch.inference_mode()
    def rescore(self, sources: Sequence[Tokens], written: list[Tokens]) -> list[float]:
        return score_hypotheses(self.model, *self._encoded(sources), written).tolist()

    @torch.inference_mode()
    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        if isinstance(method, NAT) and method.candidates > 1:
            return [candidates[0][0] for candidates in self._decode_scored(sources, method)]
        return self._write(*self._encoded(sources), method, whole_beam=False)

    @torch.inference_mode()
    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        source, memory = self._encoded(sources)
        if isinstance(method, NAT) and method.candidates > 1:
            assert self.teacher
            context = self._context(source, memory, method)
            return noisy_parallel_decode(context, method, self.teacher, sources, self.mergeable)
        written = self._write(source, memory, method, whole_beam=True)
        if isinstance(method, NAT):
            scores = method.confidence(self._context(source, memory, method))
        else:
            k = method.k if isinstance(method, SAT) else 1
            scores = score_hypotheses(self.model, source, memory, written, k)
        return rank_candidates(written, scores.tolist(), len(sources))

    def _encoded(self, sources: Sequence[Tokens]) -> tuple[Tensor, Memory]:
        """Run the encoder. Return the ids that the decoder copies, and the encoder's output."""
        ids = pad_batch(sources, torch.device("cpu")).numpy()
        batch = self.source.batch(ids, self.source.positions(ids))
        batch = batch.map(lambda tensor: tensor.to(self.model.device))
        return self.model.source_tokens(batch), self.model.encode(batch)

    def _write(
        self, source: Tensor, memory: Memory, method: Method, whole_beam: bool
    ) -> list[Tokens]:
        """As many for each sentence, one sentence after the other."""
        match method:
            case NAT():
                return decode_candidates(
                    self._context(source, memory, method), method, self.mergeable
                )
            case SAT(k, dedup):
                written = sat_decode(self.model, source, memory, k, self._limits(source))
                pairs = zip(written, map(truncate_at_eos, source.tolist()), strict=True)
                return (
                    [merge_repeated_tokens(*own, self.mergeable) for own in pairs]
                    if dedup
                    else written
                )
            case Beam(1):
                return sat_decode(self.model, source, memory, 1, self._limits(source))
            case Beam(size):
                keep = size if whole_beam else 1
                return beam_search(self.model, source, memory, size, self._limits(source), keep)

    def _context(self, source: Tensor, memory: Memory, method: NAT) -> DecodingContext:
        return DecodingContext(
            self.model,
            source,
            memory,
            self.length_ratio,
            method.candidates,
            method.iterations,
            method.settings,
        )

    def _limits(self, source: Tensor) -> Tensor:
        per_token, spare = self.length_limit_override or length_limit(self.length_ratio)
        return ((source != PAD).sum(1) * per_token).long() + spare

    def _batch_tokens(self, method: Method) -> int:
        """Source tokens a batch: enough to fill a GPU, or few enough for a CPU's cache."""
        budget = 2048 if self.model.device.type == "cpu" else 32_768
        return budget // method.candidates if isinstance(method, NAT) else budget
