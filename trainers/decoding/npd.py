"""Noisy parallel decoding (Gu et al. 2018; Liu et al. 2020, 4.1). One candidate is one pass."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trainers.data.tokens import END, PAD
from trainers.decoding.nat import Decoder, DecodingContext, logit_rows, one_pass
from trainers.decoding.sequences import Tokens, padded, without_repeats
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.plugins import bad_result, plugin_errors


@dataclass(frozen=True)
class NAT:
    """All tokens at once: one pass if there is one candidate, and NPD otherwise."""

    candidates: int = 1
    dedup: bool = False
    iterations: int = 1
    decoder: Decoder = one_pass
    blank_penalty: float = 0


def noisy_parallel_decode(
    student: Transformer,
    teacher: Transformer | None,
    source: Tensor,
    method: NAT,
    length_ratio: float,
) -> list[Tokens]:
    """Write each sentence in several ways, and keep the one that the teacher likes best."""
    candidates = method.candidates
    context = DecodingContext(
        student,
        source,
        length_ratio,
        candidates,
        method.iterations,
        blank_penalty=method.blank_penalty,
    )
    written = _candidates(method.decoder, context)
    if method.dedup:
        written = [without_repeats(tokens) for tokens in written]
    if candidates == 1:
        return written
    assert teacher is not None
    best = teacher_scores(teacher, source, written).view(-1, candidates).argmax(1)
    return [written[row * candidates + choice] for row, choice in enumerate(best.tolist())]


def teacher_scores(teacher: Transformer, source: Tensor, written: list[Tokens]) -> Tensor:
    """Each candidate's log-probability per token, the end token included."""
    target = padded([[*tokens, END] for tokens in written], source.device)
    k, mask = torch.ones_like(target[:, 0]), target != PAD
    sources = source.repeat_interleave(len(written) // len(source), 0)
    inputs = decoder_input(sources, target, k, torch.zeros_like(mask[:, 0]))
    states = teacher.decode(inputs, k, teacher.encode(source))
    rows = logit_rows(teacher, states)
    parts = zip(states[mask].split(rows), target[mask][:, None].split(rows), strict=True)
    scores = torch.zeros(target.shape, device=source.device)
    scores[mask] = torch.cat(
        [teacher.logits(x).log_softmax(1, dtype=torch.float32).gather(1, y)[:, 0] for x, y in parts]
    )
    return scores.sum(1) / mask.sum(1)


def _candidates(decoder: Decoder, context: DecodingContext) -> list[Tokens]:
    with plugin_errors(decoder):
        written = decoder(context)
    if not isinstance(written, list) or len(written) != len(context.source) * context.candidates:
        raise bad_result(decoder, "should return a list of tokens for each row")
    return written
