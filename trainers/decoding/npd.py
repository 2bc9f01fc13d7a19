"""Decoding in one pass, and noisy parallel decoding (Gu et al. 2018; Liu et al. 2020, 4.1)."""

import torch
from torch import Tensor

from trainers.data.tokens import END, PAD
from trainers.decoding.selection import best_token
from trainers.decoding.sequences import Tokens, padded, until_end, without_repeats
from trainers.model.tasks import copied_source, decoder_input
from trainers.model.transformer import Transformer

# On CPU the logits are made a few rows at a time, so that they are used while still in the cache.
CPU_LOGITS = 1 << 20


def noisy_parallel_decode(
    student: Transformer,
    teacher: Transformer | None,
    source: Tensor,
    candidates: int,
    length_ratio: float,
    dedup: bool,
) -> list[Tokens]:
    """Write each sentence at `candidates` lengths, and keep the one that the teacher likes best."""
    written = one_pass(student, source, candidate_lengths(source, candidates, length_ratio))
    if dedup:
        written = [without_repeats(tokens) for tokens in written]
    if candidates == 1:
        return written
    assert teacher is not None
    best = teacher_scores(teacher, source, written).view(-1, candidates).argmax(1)
    return [written[row * candidates + choice] for row, choice in enumerate(best.tolist())]


def candidate_lengths(source: Tensor, candidates: int, length_ratio: float) -> Tensor:
    """M - B … M + B, end token included, where `candidates` is 2B + 1. [sentences, candidates]"""
    middle = ((source != PAD).sum(1, keepdim=True) * length_ratio).round().long()
    return (middle + torch.arange(candidates, device=source.device) - candidates // 2).clamp(min=1)


def one_pass(model: Transformer, source: Tensor, lengths: Tensor) -> list[Tokens]:
    """The task k = N at each of a sentence's `lengths`, from one pass of the encoder."""
    k, width = lengths.flatten(), int(lengths.max())
    stretch = torch.full_like(k, model.size.copy_mode == "uniform", dtype=torch.bool)
    inputs = copied_source(source.repeat_interleave(lengths.size(1), 0), k, stretch, width)
    states = model.decode(inputs, k, model.encode(source))
    real = torch.arange(width, device=source.device) < k[:, None]
    output = torch.full_like(inputs, END)
    parts = states[real].split(_logit_rows(model, states))
    output[real] = torch.cat([best_token(model.logits(part)) for part in parts])
    return [until_end(row) for row in output.tolist()]


def teacher_scores(teacher: Transformer, source: Tensor, written: list[Tokens]) -> Tensor:
    """Each candidate's log-probability per token, the end token included."""
    target = padded([[*tokens, END] for tokens in written], source.device)
    k, real = torch.ones_like(target[:, 0]), target != PAD
    sources = source.repeat_interleave(len(written) // len(source), 0)
    inputs = decoder_input(sources, target, k, torch.zeros_like(real[:, 0]))
    states = teacher.decode(inputs, k, teacher.encode(source))
    rows = _logit_rows(teacher, states)
    parts = zip(states[real].split(rows), target[real][:, None].split(rows), strict=True)
    scores = torch.zeros(target.shape, device=source.device)
    scores[real] = torch.cat(
        [teacher.logits(x).log_softmax(1, dtype=torch.float32).gather(1, y)[:, 0] for x, y in parts]
    )
    return scores.sum(1) / real.sum(1)


def _logit_rows(model: Transformer, states: Tensor) -> int:
    return max(CPU_LOGITS // model.embedding.num_embeddings, 128) if states.is_cpu else 8192
