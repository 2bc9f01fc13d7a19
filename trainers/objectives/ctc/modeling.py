"""CTC in torch: its alignments (Graves et al. 2006), its losses and its decoders.

torch's own CTC takes its lengths on the host, which would stall a GPU, and needs the whole
vocabulary's log-probabilities. `Lattice` needs only the scores of each sentence's own tokens.

A frame is one position of the decoder, which emits a token or a blank.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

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
"""The bigram loss's weight per target bigram. An F1 has a far smaller gradient than CTC's loss."""
MAX_TOKENS_PER_FRAME = 4
MIN_RELATIVE_PROBABILITY = 0.02
"""Prefix search skips a token whose probability is below this share of its frame's best."""
Frame = Iterable[tuple[int, float]]
"""A frame's likely tokens, with their probabilities."""


class Lattice:
    """The CTC alignment lattices of a batch of targets.

    A row's states are its tokens with a blank before, between and after them. `tokens` is
    [rows, width], of which the first `lengths` count. `frame_mask` is [rows, frames], and False at
    padding. The methods take `scores` [rows, frames, states]: each state's logit at each frame.
    """

    def __init__(self, tokens: Tensor, lengths: Tensor, frame_mask: Tensor) -> None:
        self.labels = tokens.new_full((len(tokens), 2 * tokens.size(1) + 1), BLANK)
        """The token or blank of each state. [rows, states]"""
        self.labels[:, 1::2] = tokens
        states = torch.arange(self.labels.size(1), device=tokens.device)
        # These three are additive masks, [rows, states].
        self._initial = _log_mask(states == torch.zeros_like(lengths)[:, None])
        self._final = _log_mask(states == 2 * lengths[:, None])
        # The blank between two tokens may be skipped, unless they are equal.
        self._skip = _log_mask(self.labels != F.pad(self.labels, (2, 0), value=BLANK)[:, :-2])
        self._frame_mask = frame_mask

    def posterior(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Run the forward-backward algorithm.

        Returns the log of the summed score of all alignments [rows], and the posterior
        probability of each state at each frame [rows, frames, states].
        """
        scores = self._force_final_state(scores)
        # The backward pass is the forward pass on the reversed lattice. They run as one batch.
        alpha, reversed_beta = _forward_scores(
            torch.cat([scores, scores.flip(1, 2)]),
            torch.cat([self._initial, self._final.flip(1)]),
            torch.cat([self._skip, self._skip.roll(-2, 1).flip(1)]),
            torch.logaddexp,
        ).chunk(2)
        joint = alpha + scores + reversed_beta.flip(1, 2)
        return joint[:, 0].logsumexp(1), joint[:, :-1].softmax(2)

    def best_alignment(self, scores: Tensor) -> Tensor:
        """Return the token or blank at each frame of the Viterbi alignment. [rows, frames]"""
        scores = self._force_final_state(scores)
        best_scores = _forward_scores(scores, self._initial, self._skip, torch.maximum) + scores
        # In the last dimension, index n is the score of arriving from n states before.
        incoming = torch.stack(_incoming_scores(best_scores[:, :-1], self._skip[:, None]), dim=-1)
        state = self._final.argmax(1)
        rows = torch.arange(len(state), device=state.device)
        path = []
        for frame_incoming in reversed(incoming.unbind(1)):
            state = state - frame_incoming[rows, state].argmax(1)
            path.append(state)
        return self.labels.gather(1, torch.stack(path[::-1], dim=1))

    def _force_final_state(self, scores: Tensor) -> Tensor:
        """Append a frame, and allow only the final blank there and at the padding frames."""
        frame_mask = F.pad(self._frame_mask, (0, 1))[:, :, None]
        return torch.where(frame_mask, F.pad(scores, (0, 0, 0, 1)), self._final[:, None])


def _forward_scores(
    scores: Tensor, initial: Tensor, skip: Tensor, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return the score of reaching each state at each frame, without that frame's own score.

    `combine` is `logaddexp` for the forward algorithm, and `maximum` for Viterbi's.
    """
    previous = initial
    per_frame = []
    for frame_scores in scores.unbind(1):
        from_same, from_previous, from_skipped = _incoming_scores(previous, skip)
        per_frame.append(combine(combine(from_same, from_previous), from_skipped))
        previous = per_frame[-1] + frame_scores
    return torch.stack(per_frame, dim=1)


def _incoming_scores(previous: Tensor, skip: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores of arriving from the same state, the one before, and two before.

    `previous` is the last frame's scores, and `skip` the additive mask of the third transition.
    """
    shifted = F.pad(previous, (2, 0), value=LOG_ZERO)
    return previous, shifted[..., 1:-1], shifted[..., :-2] + skip


def _log_mask(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, LOG_ZERO)


def add_ctc_loss(context: LossContext) -> None:
    lattice = _target_lattice(context)
    hidden = context.decode(context.inputs)
    scores = _label_logits(context, lattice, hidden)
    _add_lattice_loss(context, lattice, hidden, scores, context.loss_mask)


def add_glancing_ctc_loss(
    context: LossContext, sample_glances: Callable[[LossContext, Tensor, Tensor], Tensor]
) -> None:
    """Add the CTC loss with glancing (Qian et al. 2021).

    Some frames of a first pass's best alignment are revealed to the decoder, and only alignments
    that agree with them count.
    """
    lattice = _target_lattice(context)
    with torch.no_grad():
        first_pass = context.first_pass()
        alignment = lattice.best_alignment(_label_logits(context, lattice, first_pass))
        glance_mask = sample_glances(context, first_pass, alignment)
    hidden = context.decode(torch.where(glance_mask, alignment, context.inputs))
    forced = _log_mask(lattice.labels[:, None] == alignment[:, :, None])
    scores = torch.where(glance_mask[:, :, None], forced, _label_logits(context, lattice, hidden))
    _add_lattice_loss(context, lattice, hidden, scores, context.loss_mask & ~glance_mask)


def _target_lattice(context: LossContext) -> Lattice:
    """Return the lattice of the targets without their EOS. A row with no loss gets no tokens."""
    target = context.target[:, : context.source.size(1)]
    lengths = ((target != PAD).sum(1) - 1) * context.loss_mask.any(1)
    return Lattice(target, lengths, context.loss_mask)


def _label_logits(context: LossContext, lattice: Lattice, hidden: Tensor) -> Tensor:
    """Return the fp32 logit of each lattice state's label at each frame. [rows, frames, states]"""
    with torch.autocast(hidden.device.type, enabled=False):
        return hidden.float() @ torch.embedding(context.embedding, lattice.labels).mT


def _add_lattice_loss(
    context: LossContext, lattice: Lattice, hidden: Tensor, scores: Tensor, loss_mask: Tensor
) -> None:
    """Add the negative log-likelihood of all alignments, over the frames of `loss_mask`.

    Every alignment has the same softmax normalisers. So the loss is the cross-entropy of any one
    label per frame, which the fused loss computes, plus a correction on the logits alone.
    """
    with torch.no_grad():
        log_total, posteriors = lattice.posterior(scores)
        best_states = posteriors.argmax(2, keepdim=True)
        best_logits = torch.where(loss_mask, scores.gather(2, best_states)[:, :, 0], 0)
        one_hot = torch.zeros_like(posteriors).scatter_(2, best_states, 1)
        gradient = (one_hot - posteriors) * loss_mask[:, :, None]
    best_labels = lattice.labels.gather(1, best_states[:, :, 0])
    context.add_cross_entropy(hidden, best_labels, weight=loss_mask)
    nll_weight = 1 - context.label_smoothing
    correction = nll_weight * (best_logits.sum() - log_total.sum())
    context.add_with_gradients(correction, (scores, nll_weight * gradient))


def bigram_loss(context: LossContext) -> Tensor:
    """Return the order-free bigram matching loss of Shao and Feng (2022), for fine-tuning.

    CTC's own loss punishes a right phrase in the wrong place. This one is 1 - F1 between the
    target's bigrams and those that the model is expected to produce.
    """
    logits = context.logits(context.decode(context.inputs))
    mask = context.loss_mask
    target = context.target[:, : context.source.size(1)]
    target = torch.where(target == EOS, PAD, target)
    with torch.autocast(logits.device.type, enabled=False):
        probabilities = logits.softmax(2, dtype=torch.float32)
        expected_counts = expected_bigrams(probabilities, mask, target)
        num_output_bigrams = (expected_length(probabilities, mask) - 1).clamp(min=0)
    is_bigram = target[:, 1:] != PAD
    bigram_ids = target[:, :-1] * logits.size(2) + target[:, 1:]
    target_counts = (bigram_ids[:, :, None] == bigram_ids[:, None]).sum(2)
    num_target_bigrams = is_bigram.sum(1)
    num_matched = (torch.minimum(expected_counts, target_counts) / target_counts * is_bigram).sum(1)
    f1 = 2 * num_matched / (num_output_bigrams + num_target_bigrams).clamp(min=1)
    return BIGRAM_WEIGHT * ((1 - f1) * num_target_bigrams * mask.any(1)).sum()


def expected_bigrams(probabilities: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    """Return each target bigram's expected count in the output. [rows, target width - 1]

    `probabilities` is [rows, frames, vocab_size], and `mask` [rows, frames]. Two frames make a
    bigram if only blanks lie between them, and equal tokens need at least one.
    """
    frames = torch.arange(mask.size(1), device=mask.device)
    log_blank_sums = probabilities[:, :, BLANK].clamp(min=1e-9).log().cumsum(1)
    # These two are [rows, from, to], for there being only blanks between two frames.
    log_gap_probs = F.pad(log_blank_sums, (1, 0))[:, None, :-1] - log_blank_sums[:, :, None]
    gap_probs = torch.where(frames[:, None] < frames, log_gap_probs, LOG_ZERO).exp()
    target_per_frame = target[:, None].expand(-1, len(frames), -1)
    token_probs = probabilities.gather(2, target_per_frame) * mask[:, :, None]
    first = token_probs[:, :, :-1]
    second = token_probs[:, :, 1:]
    collapsed = (first[:, :-1] * second[:, 1:]).sum(1) * (target[:, :-1] == target[:, 1:])
    return ((gap_probs.mT @ first) * second).sum(1) - collapsed


def expected_length(probabilities: Tensor, mask: Tensor) -> Tensor:
    """Return the expected number of frames that are neither blank nor a repeat. [rows]"""
    blank = probabilities[:, :, BLANK]
    repeat = (probabilities[:, :-1] * probabilities[:, 1:]).sum(2) - blank[:, :-1] * blank[:, 1:]
    return ((1 - blank - F.pad(repeat, (1, 0))) * mask).sum(1)


def ctc_decode(context: DecodingContext, num_frames: Tensor) -> list[Tokens]:
    """Decode greedily, or by prefix search if the context asks for several candidates.

    `num_frames` is [sentences]. A sentence's candidates are consecutive in the result.
    """
    model = context.model
    inputs = nat_inputs(context.source, num_frames, uniform_copy=True)
    hidden = model.decode(inputs, num_frames, context.memory)
    mask = length_mask(num_frames, hidden.size(1))
    chunks = hidden[mask].split(logits_chunk_size(model, hidden))
    logit_chunks = (apply_blank_penalty(context, model.logits(chunk)) for chunk in chunks)
    if context.candidates == 1:
        alignments = torch.full_like(mask, BLANK, dtype=torch.int64)
        alignments[mask] = torch.cat([fast_argmax(logits) for logits in logit_chunks])
        return [truncate_at_eos(collapse_repeats(row)) for row in alignments.tolist()]
    frames = [frame for logits in logit_chunks for frame in _likely_tokens(logits)]
    hypotheses = []
    for end, length in zip(num_frames.cumsum(0).tolist(), num_frames.tolist(), strict=True):
        nbest = prefix_search(frames[end - length : end], context.candidates)
        nbest += nbest[-1:] * (context.candidates - len(nbest))
        hypotheses += [truncate_at_eos(tokens) for tokens in nbest]
    return hypotheses


def _likely_tokens(logits: Tensor) -> Iterator[Frame]:
    """Yield the tokens worth searching at each frame of `logits` [frames, vocab_size]."""
    top_probs, top_tokens = fast_topk(logits.softmax(1), MAX_TOKENS_PER_FRAME)
    for tokens, probs in zip(top_tokens.tolist(), top_probs.tolist(), strict=True):
        threshold = MIN_RELATIVE_PROBABILITY * probs[0]
        yield [(token, p) for token, p in zip(tokens, probs, strict=True) if p >= threshold]


def apply_blank_penalty(context: DecodingContext, logits: Tensor) -> Tensor:
    """Lower the blank's logit in place, and return the logits.

    Where the model is unsure of the word, the blank beats every one, and the output is too short.
    """
    logits[..., BLANK] -= context.blank_penalty
    return logits


def prefix_search(frames: Iterable[Frame], beam_size: int) -> list[Tokens]:
    """Run CTC prefix beam search, which sums each output over its alignments. Best first."""
    # Each prefix has two probabilities: of its alignments that end in a blank, and of the others.
    beam: dict[tuple[int, ...], list[float]] = {(): [1, 0]}
    for frame in frames:
        candidates: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0, 0])
        for prefix, (p_blank, p_token) in beam.items():
            for token, probability in frame:
                if token == BLANK:
                    candidates[prefix][0] += (p_blank + p_token) * probability
                elif prefix and token == prefix[-1]:
                    candidates[prefix][1] += p_token * probability
                    candidates[(*prefix, token)][1] += p_blank * probability
                else:
                    candidates[(*prefix, token)][1] += (p_blank + p_token) * probability
        best = heapq.nlargest(beam_size, candidates.items(), key=lambda item: math.fsum(item[1]))
        scale = sum(best[0][1])  # without rescaling, a long sentence would underflow
        beam = {prefix: [p / scale for p in probs] for prefix, probs in best if any(probs)}
    return [list(prefix) for prefix in beam]
