"""Decoding a model that was trained with CTC: there is no length to guess."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from trainers.data.vocabulary import BLANK
from trainers.decoding.nat import DecodingContext, length_mask, logit_rows, nat_inputs
from trainers.decoding.selection import best_token, best_tokens
from trainers.decoding.sequences import Tokens, until_end, without_repeats

TOKENS_PER_FRAME, UNLIKELY = 4, 0.02
Frame = Iterable[tuple[int, float]]
"""Tokens, with their probabilities."""


def ctc_decode(context: DecodingContext, frames: Tensor) -> list[Tokens]:
    """The best path, or with several candidates, the hypotheses of a prefix search."""
    model, count = context.model, context.candidates
    states = model.decode(nat_inputs(context.source, frames, stretch=True), frames, context.memory)
    mask = length_mask(frames, states.size(1))
    parts = states[mask].split(logit_rows(model, states))
    logits = (penalised(context, model.logits(part)) for part in parts)
    if count == 1:
        paths = torch.full_like(mask, BLANK, dtype=torch.int64)
        paths[mask] = torch.cat(list(map(best_token, logits)))
        return [until_end(without_repeats(path)) for path in paths.tolist()]
    likely: list[Frame] = []
    for part in logits:
        shares, tokens = best_tokens(part.softmax(1), TOKENS_PER_FRAME)
        for row in zip(tokens.tolist(), shares.tolist(), strict=True):
            likely.append([(t, p) for t, p in zip(*row, strict=True) if p >= UNLIKELY * row[1][0]])
    written = []
    for end, length in zip(frames.cumsum(0).tolist(), frames.tolist(), strict=True):
        found = prefix_search(likely[end - length : end], count)
        written += [until_end(found[min(rank, len(found) - 1)]) for rank in range(count)]
    return written


def penalised(context: DecodingContext, logits: Tensor) -> Tensor:
    """Where the model is unsure of the word, the blank beats each one, and the output is short."""
    logits[..., BLANK] -= context.blank_penalty
    return logits


def prefix_search(sentence: Iterable[Frame], width: int) -> list[Tokens]:
    """The likeliest outputs, each summed over its alignments, by beam search. Best first."""
    # For each output so far: its probability when the last frame is a blank, and when it is not.
    beam: dict[tuple[int, ...], list[float]] = {(): [1, 0]}
    for frame in sentence:
        grown: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0, 0])
        for output, (after_blank, after_token) in beam.items():
            for token, probability in frame:
                if token == BLANK:
                    grown[output][0] += (after_blank + after_token) * probability
                elif output and token == output[-1]:
                    grown[output][1] += after_token * probability
                    grown[(*output, token)][1] += after_blank * probability
                else:
                    grown[(*output, token)][1] += (after_blank + after_token) * probability
        best = heapq.nlargest(width, grown.items(), key=lambda item: math.fsum(item[1]))
        scale = sum(best[0][1])  # or a long sentence would underflow
        beam = {output: [p / scale for p in ends] for output, ends in best if any(ends)}
    return [list(output) for output in beam]
