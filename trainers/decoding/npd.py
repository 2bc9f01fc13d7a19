"""Noisy parallel decoding (Gu et al. 2018; Liu et al. 2020, 4.1). One candidate is one pass."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from trainers.data.tokens import END, PAD
from trainers.decoding.ctc import ctc_decode
from trainers.decoding.one_pass import Iterations, copy_states, logit_rows, refined, write
from trainers.decoding.sequences import Tokens, padded, until_end, without_repeats
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.recipe import Recipe


@dataclass(frozen=True)
class Parallel:
    """All tokens at once: one pass if there is one candidate, and NPD otherwise."""

    candidates: int = 1
    dedup: bool = False
    iterations: Iterations = 1
    upsample: float = 0
    """For a model that was trained with CTC."""

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        upsample = recipe.curriculum.compiled_objective().upsample
        return cls(recipe.decoding.npd, recipe.decoding.dedup, recipe.iterations, upsample)


def noisy_parallel_decode(
    student: Transformer,
    teacher: Transformer | None,
    source: Tensor,
    method: Parallel,
    length_ratio: float,
) -> list[Tokens]:
    """Write each sentence in several ways, and keep the one that the teacher likes best."""
    candidates = method.candidates
    if method.upsample:
        written = ctc_decode(student, source, method.upsample, candidates)
    else:
        written = at_several_lengths(student, source, method, length_ratio)
    if method.dedup:
        written = [without_repeats(tokens) for tokens in written]
    if candidates == 1:
        return written
    assert teacher is not None
    best = teacher_scores(teacher, source, written).view(-1, candidates).argmax(1)
    return [written[row * candidates + choice] for row, choice in enumerate(best.tolist())]


def at_several_lengths(
    model: Transformer, source: Tensor, method: Parallel, length_ratio: float
) -> list[Tokens]:
    """All from one pass of the encoder."""
    memory = model.encode(source)
    if model.size.length_predictor:
        middle = model.predicted_lengths(memory)
    else:
        middle = (source != PAD).sum(1) * length_ratio
    k = candidate_lengths(middle, method.candidates).flatten()
    states = copy_states(model, source, memory, k, model.size.copy_mode == "uniform")
    output = refined(model, write(model, states, k), memory, k, method.iterations)
    return [until_end(row) for row in output.tolist()]


def candidate_lengths(middle: Tensor, candidates: int) -> Tensor:
    """M - B … M + B, end token included, where `candidates` is 2B + 1. [sentences, candidates]"""
    offsets = torch.arange(candidates, device=middle.device) - candidates // 2
    return (middle.round().long()[:, None] + offsets).clamp(min=1)


def teacher_scores(teacher: Transformer, source: Tensor, written: list[Tokens]) -> Tensor:
    """Each candidate's log-probability per token, the end token included."""
    target = padded([[*tokens, END] for tokens in written], source.device)
    k, real = torch.ones_like(target[:, 0]), target != PAD
    sources = source.repeat_interleave(len(written) // len(source), 0)
    inputs = decoder_input(sources, target, k, torch.zeros_like(real[:, 0]))
    states = teacher.decode(inputs, k, teacher.encode(source))
    rows = logit_rows(teacher, states)
    parts = zip(states[real].split(rows), target[real][:, None].split(rows), strict=True)
    scores = torch.zeros(target.shape, device=source.device)
    scores[real] = torch.cat(
        [teacher.logits(x).log_softmax(1, dtype=torch.float32).gather(1, y)[:, 0] for x, y in parts]
    )
    return scores.sum(1) / real.sum(1)
