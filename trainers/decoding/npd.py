"""Noisy parallel decoding, or NPD (Gu et al. 2018; Liu et al. 2020, section 4.1).

The student decodes several candidates per sentence, and the autoregressive teacher reranks them.
A sentence's candidates are consecutive in every list, and every sentence has equally many.
"""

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
    """A translator that can also score another model's hypotheses."""

    @abstractmethod
    def rescore(self, sources: Sequence[Tokens], hypotheses: list[Tokens]) -> list[float]:
        """Return each hypothesis's log-probability per token. Each source has equally many."""


def noisy_parallel_decode(
    context: DecodingContext,
    method: NAT,
    teacher: Teacher,
    sources: Sequence[Tokens],
    mergeable: Container[int],
) -> list[list[Scored[Tokens]]]:
    """Return each sentence's candidates with the teacher's scores, best first."""
    hypotheses = decode_candidates(context, method, mergeable)
    return rank_candidates(hypotheses, teacher.rescore(sources, hypotheses), len(sources))


def decode_candidates(
    context: DecodingContext, method: NAT, mergeable: Container[int]
) -> list[Tokens]:
    """Run the objective's decoder. With `method.dedup`, merge repeats of `mergeable` tokens."""
    with plugin_errors(method.decoder):
        hypotheses = method.decoder(context)
    num_rows = len(context.source) * context.candidates
    if not isinstance(hypotheses, list) or len(hypotheses) != num_rows:
        raise bad_return_error(method.decoder, "should return a list of tokens for each row")
    if not method.dedup:
        return hypotheses
    sources = [truncate_at_eos(source) for source in context.source.tolist()]
    return [
        merge_repeated_tokens(hypothesis, sources[row // context.candidates], mergeable)
        for row, hypothesis in enumerate(hypotheses)
    ]


def score_hypotheses(
    model: Transformer, source: Tensor, memory: Memory, hypotheses: list[Tokens], k: int = 1
) -> Tensor:
    """Return each hypothesis's log-probability per token, EOS included. [hypotheses]

    The model is teacher-forced, and predicts k tokens per step. `source` is [sentences, width].
    """
    target = pad_batch([[*tokens, EOS] for tokens in hypotheses], source.device)
    target = F.pad(target, (0, -target.size(1) % k), value=PAD)  # whole groups, as in decoding
    mask = target != PAD
    k_per_row = torch.full_like(target[:, 0], k)
    source_per_row = source.repeat_interleave(len(hypotheses) // len(source), 0)
    inputs = decoder_input(source_per_row, target, k_per_row, torch.zeros_like(mask[:, 0]))
    states = model.decode(inputs, k_per_row, memory)
    size = logits_chunk_size(model, states)
    chunks = zip(states[mask].split(size), target[mask][:, None].split(size), strict=True)
    log_probs = torch.zeros(target.shape, device=source.device)
    log_probs[mask] = torch.cat(
        [
            model.logits(hidden).log_softmax(1, dtype=torch.float32).gather(1, labels)[:, 0]
            for hidden, labels in chunks
        ]
    )
    return log_probs.sum(1) / mask.sum(1)


def rank_candidates(
    hypotheses: list[Tokens], scores: list[float], num_sentences: int
) -> list[list[Scored[Tokens]]]:
    """Group the scored hypotheses by sentence, best first. Ties keep their order."""
    scored = list(zip(hypotheses, scores, strict=True))
    per_sentence = len(hypotheses) // num_sentences
    return [
        sorted(scored[start : start + per_sentence], key=lambda candidate: -candidate[1])
        for start in range(0, len(scored), per_sentence)
    ]
