"""Noisy parallel decoding (Gu et al. 2018; Liu et al. 2020, 4.1). One candidate is one pass."""

from abc import abstractmethod
from collections.abc import Container, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.methods import NAT
from trainers.decoding.nat import DecodingContext, logits_chunk_size
from trainers.decoding.repeats import merge_repeated_tokens
from trainers.decoding.sequences import Tokens, pad_batch, truncate_at_eos
from trainers.decoding.text import Scored, TextTranslator
from trainers.model.layers import Memory
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.plugins import bad_return_error, plugin_errors


class Teacher(TextTranslator):
    @abstractmethod
    def rescore(self, sources: Sequence[Tokens], written: list[Tokens]) -> list[float]:
        """The log-probability per token of each candidate. Each source has as many."""


def noisy_parallel_decode(
    context: DecodingContext,
    method: NAT,
    teacher: Teacher,
    sources: Sequence[Tokens],
    mergeable: Container[int],
) -> list[list[Scored[Tokens]]]:
    """Write each sentence in several ways, and put first the one that the teacher likes best."""
    written = decode_candidates(context, method, mergeable)
    return rank_candidates(written, teacher.rescore(sources, written), len(sources))


def decode_candidates(
    context: DecodingContext, method: NAT, mergeable: Container[int]
) -> list[Tokens]:
    with plugin_errors(method.decoder):
        written = method.decoder(context)
    if not isinstance(written, list) or len(written) != len(context.source) * context.candidates:
        raise bad_return_error(method.decoder, "should return a list of tokens for each row")
    if not method.dedup:
        return written
    sources, count = [*map(truncate_at_eos, context.source.tolist())], context.candidates
    return [
        merge_repeated_tokens(own, sources[row // count], mergeable)
        for row, own in enumerate(written)
    ]


def score_hypotheses(
    model: Transformer, source: Tensor, memory: Memory, written: list[Tokens], k: int = 1
) -> Tensor:
    """Each candidate's log-probability per token, the end token included, at k tokens a step."""
    target = pad_batch([[*tokens, EOS] for tokens in written], source.device)
    target = F.pad(target, (0, -target.size(1) % k), value=PAD)  # whole groups, as in decoding
    ks, mask = torch.full_like(target[:, 0], k), target != PAD
    sources = source.repeat_interleave(len(written) // len(source), 0)
    inputs = decoder_input(sources, target, ks, torch.zeros_like(mask[:, 0]))
    states = model.decode(inputs, ks, memory)
    rows = logits_chunk_size(model, states)
    parts = zip(states[mask].split(rows), target[mask][:, None].split(rows), strict=True)
    scores = torch.zeros(target.shape, device=source.device)
    scores[mask] = torch.cat(
        [model.logits(x).log_softmax(1, dtype=torch.float32).gather(1, y)[:, 0] for x, y in parts]
    )
    return scores.sum(1) / mask.sum(1)


def rank_candidates(
    written: list[Tokens], scores: list[float], sentences: int
) -> list[list[Scored[Tokens]]]:
    """Each sentence's candidates. Among equals, the earlier comes first."""
    scored, count = [*zip(written, scores, strict=True)], len(written) // sentences
    rows = (scored[start : start + count] for start in range(0, len(scored), count))
    return [sorted(row, key=lambda candidate: -candidate[1]) for row in rows]
