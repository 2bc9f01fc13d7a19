"""Any way of decoding, over any number of sentences."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trainers.data.tokens import END, PAD
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.beam import beam_search
from trainers.decoding.npd import NAT, noisy_parallel_decode
from trainers.decoding.sat import sat_decode
from trainers.decoding.sequences import Tokens, batches_by_length, padded
from trainers.model.transformer import Transformer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SAT:
    """Semi-autoregressive decoding: k tokens at a time."""

    k: int


@dataclass(frozen=True)
class Beam:
    size: int


Method = NAT | SAT | Beam


@dataclass(frozen=True)
class Translator:
    model: Transformer
    vocabulary: Vocabulary
    length_ratio: float
    max_length: int
    teacher: Transformer | None = None

    def translate(self, lines: Sequence[str], method: Method) -> list[str]:
        """One line for each line. Those over `max_length` tokens are cut to it."""
        return self.detokenise(self.translate_tokens(self.encode(lines), method))

    def encode(self, lines: Sequence[str]) -> list[Tokens]:
        sources = self.vocabulary.encode([line.replace("\n", " ").strip() for line in lines])
        if cut := sum(len(tokens) > self.max_length for tokens in sources):
            log.warning("Cut %d of the lines to data.max_length, %d tokens.", cut, self.max_length)
            sources = [[*tokens[:-1][: self.max_length - 1], END] for tokens in sources]
        return sources

    def detokenise(self, sentences: Sequence[Tokens]) -> list[str]:
        written = self.vocabulary.decode(sentences)
        return [line.replace("\r", " ") for line in written]  # many readers would end a line there

    def translate_tokens(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        results: list[Tokens] = [[] for _ in sources]
        with torch.inference_mode():
            for batch in batches_by_length(sources, self._batch_tokens(method)):
                source = padded([sources[index] for index in batch], self.model.device)
                for index, tokens in zip(batch, self._decode(source, method), strict=True):
                    results[index] = [] if sources[index] == [END] else tokens
        return results

    def _decode(self, source: Tensor, method: Method) -> list[Tokens]:
        match method:
            case NAT():
                return noisy_parallel_decode(
                    self.model, self.teacher, source, method, self.length_ratio
                )
            case SAT(k):
                return sat_decode(self.model, source, k, self._limits(source))
            case Beam(1):
                return sat_decode(self.model, source, 1, self._limits(source))
            case Beam(size):
                return beam_search(self.model, source, size, self._limits(source))

    def _limits(self, source: Tensor) -> Tensor:
        """Where to stop a sentence that never ends: its own length decides, not its batch's."""
        return ((source != PAD).sum(1) * 1.5 * max(self.length_ratio, 1)).long() + 10

    def _batch_tokens(self, method: Method) -> int:
        """Source tokens a batch: enough to fill a GPU, or few enough for a CPU's cache."""
        budget = 2048 if self.model.device.type == "cpu" else 32_768
        return budget // method.candidates if isinstance(method, NAT) else budget
