"""CTC in torch: its alignments (Graves et al. 2006), its losses and its decoders.

torch's own CTC takes its lengths on the host, which would stall a GPU, and needs the whole
vocabulary's log-probabilities. `Lattice` needs only the scores of each sentence's own tokens.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import BLANK, EOS, PAD
from trainers.decoding.nat import DecodingContext, length_mask, logits_chunk_size, nat_inputs
from trainers.decoding.search import fast_argmax, fast_topk
from trainers.decoding.sequences import Tokens, collapse_repeats, truncate_at_eos
from trainers.objectives.context import LossContext

LOG_ZERO = -torch.inf
BIGRAM_WEIGHT = 5
"""For each target bigram. An F1 has a far smaller gradient than the loss that it follows."""
TOKENS_PER_FRAME, UNLIKELY = 4, 0.02
Frame = Iterable[tuple[int, float]]
"""Tokens, with their probabilities."""


class Lattice:
    """A row's states are its tokens with a blank before, between and after them.

    `tokens` is [rows, width], of which `lengths` count; `mask` is [rows, frames], true for each
    row's first frames. Scores are [rows, frames, states].
    """

    def __init__(self, tokens: Tensor, lengths: Tensor, mask: Tensor) -> None:
        self.labels = tokens.new_full((len(tokens), 2 * tokens.size(1) + 1), BLANK)
        self.labels[:, 1::2] = tokens
        states = torch.arange(self.labels.size(1), device=tokens.device)
        self._first, self._last = (
            _only(states == at[:, None]) for at in (0 * lengths, 2 * lengths)
        )
        # The blank between two tokens may be skipped, unless they are equal.
        self._skip = _only(self.labels != F.pad(self.labels, (2, 0), value=BLANK)[:, :-2])
        self._mask = mask

    def posterior(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the sum over all alignments, and each state's share of it at each frame."""
        scores = self._ended(scores)
        # The backward sweep is the forward one on the lattice turned round. They run as one batch.
        before, after = _sweep(
            torch.cat([scores, scores.flip(1, 2)]),
            torch.cat([self._first, self._last.flip(1)]),
            torch.cat([self._skip, self._skip.roll(-2, 1).flip(1)]),
            torch.logaddexp,
        ).chunk(2)
        through = before + scores + after.flip(1, 2)
        return through[:, 0].logsumexp(1), through[:, :-1].softmax(2)

    def best(self, scores: Tensor) -> Tensor:
        """The token or blank at each frame of the best alignment. [rows, frames]"""
        scores = self._ended(scores)
        best = _sweep(scores, self._first, self._skip, torch.maximum) + scores
        moves = torch.stack(_ways_in(best[:, :-1], self._skip[:, None]), dim=-1)
        state, path = self._last.argmax(1), []
        rows = torch.arange(len(state), device=state.device)
        for frame in reversed(moves.unbind(1)):
            path.append(state := state - frame[rows, state].argmax(1))
        return self.labels.gather(1, torch.stack(path[::-1], dim=1))

    def _ended(self, scores: Tensor) -> Tensor:
        """Past a row's end, and for one frame more, only its last blank can be."""
        mask = F.pad(self._mask, (0, 1))[:, :, None]
        return torch.where(mask, F.pad(scores, (0, 0, 0, 1)), self._last[:, None])


def _sweep(
    scores: Tensor, start: Tensor, skip: Tensor, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """For each frame and state, the paths that lead there, without that frame's own score."""
    reached, frames = start, []
    for frame in scores.unbind(1):
        stay, step, leap = _ways_in(reached, skip)
        frames.append(combine(combine(stay, step), leap))
        reached = frames[-1] + frame
    return torch.stack(frames, dim=1)


def _ways_in(reached: Tensor, skip: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scores of arriving from the same state, from the one before, and from two before."""
    shifted = F.pad(reached, (2, 0), value=LOG_ZERO)
    return reached, shifted[..., 1:-1], shifted[..., :-2] + skip


def _only(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, LOG_ZERO)


def add_ctc_loss(context: LossContext) -> None:
    lattice, states = _lattice(context), context.decode(context.inputs)
    _add_ctc(context, lattice, states, _scores(context, lattice, states), context.loss_mask)


def add_glancing_ctc_loss(
    context: LossContext, glances: Callable[[LossContext, Tensor, Tensor], Tensor]
) -> None:
    """The glances are from the first pass's best alignment, and every alignment must keep them."""
    lattice = _lattice(context)
    with torch.no_grad():
        first_pass = context.first_pass()
        aligned = lattice.best(_scores(context, lattice, first_pass))
        shown = glances(context, first_pass, aligned)
    states = context.decode(torch.where(shown, aligned, context.inputs))
    certain = torch.where(lattice.labels[:, None] == aligned[:, :, None], 0.0, LOG_ZERO)
    scores = torch.where(shown[:, :, None], certain, _scores(context, lattice, states))
    _add_ctc(context, lattice, states, scores, context.loss_mask & ~shown)


def _lattice(context: LossContext) -> Lattice:
    """The lattice of the targets, less their end token. A row with no loss gets no tokens."""
    target = context.target[:, : context.source.size(1)]
    return Lattice(
        target, ((target != PAD).sum(1) - 1) * context.loss_mask.any(1), context.loss_mask
    )


def _scores(context: LossContext, lattice: Lattice, states: Tensor) -> Tensor:
    with torch.autocast(states.device.type, enabled=False):
        return states.float() @ torch.embedding(context.embedding, lattice.labels).mT


def _add_ctc(
    context: LossContext, lattice: Lattice, states: Tensor, scores: Tensor, free: Tensor
) -> None:
    """Every alignment has the same softmax normalisers. So the loss is the cross-entropy of any
    one label a frame, which the fused code computes, plus a correction on the logits alone."""
    with torch.no_grad():
        total, shares = lattice.posterior(scores)
        likeliest = shares.argmax(2, keepdim=True)
        counted = torch.where(free, scores.gather(2, likeliest)[:, :, 0], 0)
        gradient = (torch.zeros_like(shares).scatter_(2, likeliest, 1) - shares) * free[:, :, None]
    context.add_cross_entropy(states, lattice.labels.gather(1, likeliest[:, :, 0]), weight=free)
    sharp = 1 - context.label_smoothing
    context.add_with_gradients(sharp * (counted.sum() - total.sum()), (scores, sharp * gradient))


def bigram_loss(context: LossContext) -> Tensor:
    """Return the order-free bigram matching loss of Shao and Feng (2022), for fine-tuning.

    CTC's own loss punishes a right phrase in the wrong place. This one is 1 - F1 between the
    target's bigrams and those that the model is expected to produce.
    """
    logits, mask = context.logits(context.decode(context.inputs)), context.loss_mask
    target = context.target[:, : context.source.size(1)]
    target = torch.where(target == EOS, PAD, target)
    with torch.autocast(logits.device.type, enabled=False):
        probabilities = logits.softmax(2, dtype=torch.float32)
        expected = expected_bigrams(probabilities, mask, target)
        written = (expected_length(probabilities, mask) - 1).clamp(min=0)
    is_bigram = target[:, 1:] != PAD
    bigrams = target[:, :-1] * logits.size(2) + target[:, 1:]
    counts, total = (bigrams[:, :, None] == bigrams[:, None]).sum(2), is_bigram.sum(1)
    matched = (torch.minimum(expected, counts) / counts * is_bigram).sum(1)
    f1 = 2 * matched / (written + total).clamp(min=1)
    return BIGRAM_WEIGHT * ((1 - f1) * total * mask.any(1)).sum()


def expected_bigrams(probabilities: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    """How often the output has each of the target's bigrams. [rows, target width - 1]

    Two frames make a bigram if only blanks lie between them, and equal tokens need at least one.
    """
    frames = torch.arange(mask.size(1), device=mask.device)
    blanks = probabilities[:, :, BLANK].clamp(min=1e-9).log().cumsum(1)
    between = F.pad(blanks, (1, 0))[:, None, :-1] - blanks[:, :, None]
    joined = torch.where(frames[:, None] < frames, between, -torch.inf).exp()
    tokens = probabilities.gather(2, target[:, None].expand(-1, len(frames), -1)) * mask[:, :, None]
    first, second = tokens[:, :, :-1], tokens[:, :, 1:]
    merged = (first[:, :-1] * second[:, 1:]).sum(1) * (target[:, :-1] == target[:, 1:])
    return ((joined.mT @ first) * second).sum(1) - merged


def expected_length(probabilities: Tensor, mask: Tensor) -> Tensor:
    """The frames that are neither blank nor equal to the one before. [rows]"""
    blank = probabilities[:, :, BLANK]
    equal = (probabilities[:, :-1] * probabilities[:, 1:]).sum(2) - blank[:, :-1] * blank[:, 1:]
    return ((1 - blank - F.pad(equal, (1, 0))) * mask).sum(1)


def ctc_decode(context: DecodingContext, frames: Tensor) -> list[Tokens]:
    """The best path, or with several candidates, the hypotheses of a prefix search."""
    model, count = context.model, context.candidates
    states = model.decode(
        nat_inputs(context.source, frames, uniform_copy=True), frames, context.memory
    )
    mask = length_mask(frames, states.size(1))
    parts = states[mask].split(logits_chunk_size(model, states))
    logits = (apply_blank_penalty(context, model.logits(part)) for part in parts)
    if count == 1:
        paths = torch.full_like(mask, BLANK, dtype=torch.int64)
        paths[mask] = torch.cat(list(map(fast_argmax, logits)))
        return [truncate_at_eos(collapse_repeats(path)) for path in paths.tolist()]
    likely: list[Frame] = []
    for part in logits:
        shares, tokens = fast_topk(part.softmax(1), TOKENS_PER_FRAME)
        for row in zip(tokens.tolist(), shares.tolist(), strict=True):
            likely.append([(t, p) for t, p in zip(*row, strict=True) if p >= UNLIKELY * row[1][0]])
    written = []
    for end, length in zip(frames.cumsum(0).tolist(), frames.tolist(), strict=True):
        found = prefix_search(likely[end - length : end], count)
        written += [truncate_at_eos(found[min(rank, len(found) - 1)]) for rank in range(count)]
    return written


def apply_blank_penalty(context: DecodingContext, logits: Tensor) -> Tensor:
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
