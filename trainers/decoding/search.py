"""Left-to-right decoding with a key-value cache: greedy at any finite k, and beam search."""

import torch
from torch import Tensor

from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.sequences import Tokens, truncate_at_eos
from trainers.model.layers import Memory
from trainers.model.tasks import first_group
from trainers.model.transformer import Transformer

TOPK_GROUP_SIZE = 32


def fast_topk(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `logits.topk(count)` for [rows, vocab_size], several times faster on CPU.

    There, `amax` is vectorised but `topk` and `argmax` are not. So this divides the vocabulary
    into strided groups, finds the `count` groups with the highest maxima, and searches only those.
    """
    num_rows, vocab_size = logits.shape
    num_groups = vocab_size // TOPK_GROUP_SIZE
    if not logits.is_cpu or num_groups < count or num_rows < 16:
        return logits.topk(count)
    num_grouped = num_groups * TOPK_GROUP_SIZE
    grouped_logits = logits[:, :num_grouped].unflatten(1, (TOPK_GROUP_SIZE, num_groups))
    best_groups = grouped_logits.amax(1).topk(count).indices
    best_group_ids = best_groups[:, :, None] + num_groups * torch.arange(TOPK_GROUP_SIZE)
    ungrouped_ids = torch.arange(num_grouped, vocab_size).expand(num_rows, -1)
    shortlist = torch.cat([best_group_ids.flatten(1), ungrouped_ids], 1)
    values, indices = logits.gather(1, shortlist).topk(count)
    return values, shortlist.gather(1, indices)


def fast_argmax(logits: Tensor) -> Tensor:
    """Return `logits.argmax(-1)`, several times faster on CPU."""
    return fast_topk(logits.flatten(0, -2), 1)[1].view(logits.shape[:-1])


def sat_decode(
    model: Transformer, source: Tensor, memory: Memory, k: int, max_lengths: Tensor
) -> list[Tokens]:
    """Decode greedily and semi-autoregressively (Wang et al. 2018): k tokens per step.

    `source` is [sentences, width]. A sentence stops at EOS, or at its entry of `max_lengths`.
    """
    cache = model.new_cache()
    max_length = int(max_lengths.max())
    output = source.new_zeros(len(source), max_length + k)
    active = torch.arange(len(source), device=source.device)  # the unfinished sentences' indices
    group = first_group(source, k)
    for start in range(0, max_length, k):
        group = fast_argmax(model.logits(model.decode_group(group, start, memory, cache)))
        output[active, start : start + k] = group
        is_unfinished = (group != EOS).all(1) & (max_lengths[active] > start + k)
        (unfinished,) = is_unfinished.nonzero(as_tuple=True)
        if not len(unfinished):
            break
        if len(unfinished) < len(active):
            active = active[unfinished]
            group = group[unfinished]
            memory = memory.select(unfinished)
            for layer_cache in cache:
                layer_cache.reorder(unfinished, unfinished)
    rows = zip(output.tolist(), max_lengths.tolist(), strict=True)
    return [truncate_at_eos(tokens[:length]) for tokens, length in rows]


def beam_search(
    model: Transformer,
    source: Tensor,
    memory: Memory,
    beam_size: int,
    max_lengths: Tensor,
    nbest: int = 1,
) -> list[Tokens]:
    """Return each sentence's `nbest` best hypotheses by length-normalised log-probability.

    A sentence's hypotheses are consecutive in the result. One that has ended stays in the beam
    while its score is high enough. A sentence leaves the batch when all of its hypotheses have
    ended, or at its entry of `max_lengths`.
    """
    device = source.device
    cache = model.new_cache()
    finalised: dict[int, list[Tokens]] = {}
    active = torch.arange(len(source), device=device)  # the unfinished sentences' indices
    # These four are [active sentences, hypotheses, …], with one hypothesis per sentence at first.
    tokens = first_group(source, 1)[:, None]
    scores = torch.zeros(len(source), 1, device=device)
    lengths = torch.zeros_like(scores)
    has_ended = torch.zeros_like(scores, dtype=torch.bool)
    # A hypothesis that has ended has a single continuation, PAD, which costs nothing.
    ended_log_probs = torch.tensor([0.0] + [-torch.inf] * (beam_size - 1), device=device)

    for step in range(int(max_lengths.max())):
        num_sentences, num_hypotheses = scores.shape
        states = model.decode_group(tokens[:, :, -1].reshape(-1, 1), step, memory, cache)
        log_probs = model.logits(states[:, 0]).log_softmax(1, dtype=torch.float32)
        top_log_probs, top_tokens = (
            tensor.view(num_sentences, num_hypotheses, beam_size)
            for tensor in fast_topk(log_probs, beam_size)
        )
        top_log_probs = torch.where(has_ended[:, :, None], ended_log_probs, top_log_probs)
        candidate_scores = scores[:, :, None] + top_log_probs
        candidate_tokens = top_tokens.masked_fill(has_ended[:, :, None], PAD)
        lengths = lengths + ~has_ended

        best = (candidate_scores / lengths[:, :, None]).flatten(1).topk(beam_size).indices
        row_offsets = num_hypotheses * torch.arange(num_sentences, device=device)[:, None]
        parents = best // beam_size + row_offsets  # the flat index of the hypothesis to extend
        scores = candidate_scores.flatten(1).gather(1, best)
        next_tokens = candidate_tokens.flatten(1).gather(1, best)
        tokens = torch.cat([tokens.flatten(0, 1)[parents], next_tokens[:, :, None]], dim=2)
        lengths = lengths.flatten()[parents]
        has_ended = has_ended.flatten()[parents] | (next_tokens == EOS)

        is_finished = has_ended.all(1) | (max_lengths[active] <= step + 1)
        unfinished = None
        if is_finished.any():
            best_hypotheses = tokens[is_finished, :nbest, 1:].tolist()
            finalised.update(zip(active[is_finished].tolist(), best_hypotheses, strict=True))
            (unfinished,) = (~is_finished).nonzero(as_tuple=True)
            if not len(unfinished):
                break
            active, tokens, parents, scores, lengths, has_ended = (
                tensor[unfinished]
                for tensor in (active, tokens, parents, scores, lengths, has_ended)
            )
            memory = memory.select(unfinished)
        for layer_cache in cache:
            layer_cache.reorder(parents.flatten(), unfinished)
    return [truncate_at_eos(row) for index in range(len(source)) for row in finalised[index]]


def finalising_beam_search(
    model: Transformer,
    source: Tensor,
    memory: Memory,
    beam_size: int,
    max_lengths: Tensor,
) -> list[list[tuple[Tokens, float]]]:
    """Return each sentence's beam with its log-probabilities per token, best first.

    This is the search of fairseq and CTranslate2. A hypothesis that ends leaves the beam, and the
    next best takes its place. A sentence is finished once `beam_size` hypotheses have ended.
    """
    device = source.device
    cache = model.new_cache()
    ended: list[list[tuple[Tokens, float]]] = [[] for _ in source]
    active = torch.arange(len(source), device=device)  # the unfinished sentences' indices
    # These two are [active sentences, hypotheses, …], with one hypothesis per sentence at first.
    tokens = first_group(source, 1)[:, None]
    scores = torch.zeros(len(source), 1, device=device)
    num_ended = torch.zeros_like(active)
    num_candidates = min(2 * beam_size, model.output_size)
    is_in_beam = torch.arange(num_candidates, device=device) < beam_size

    for step in range(int(max_lengths.max())):
        num_sentences, num_hypotheses = scores.shape
        states = model.decode_group(tokens[:, :, -1].reshape(-1, 1), step, memory, cache)
        log_probs = model.logits(states[:, 0]).log_softmax(1, dtype=torch.float32)
        top_log_probs, top_tokens = fast_topk(log_probs, num_candidates)
        extended_scores = (scores.view(-1, 1) + top_log_probs).view(num_sentences, -1)
        scores, best = extended_scores.topk(num_candidates)
        next_tokens = top_tokens.view(num_sentences, -1).gather(1, best)
        row_offsets = num_hypotheses * torch.arange(num_sentences, device=device)[:, None]
        parents = best // num_candidates + row_offsets  # the flat index of the hypothesis to extend
        tokens = torch.cat([tokens.flatten(0, 1)[parents], next_tokens[:, :, None]], dim=2)

        is_eos = next_tokens == EOS
        ends = (is_eos | (max_lengths[active, None] <= step + 1)) & is_in_beam
        for sentence, score, hypothesis in zip(
            active[ends.nonzero()[:, 0]].tolist(),
            (scores[ends] / (step + 1)).tolist(),
            tokens[ends][:, 1:].tolist(),
            strict=True,
        ):
            ended[sentence].append((truncate_at_eos(hypothesis), score))
        num_ended = num_ended + ends.sum(1)

        (unfinished,) = (num_ended < beam_size).nonzero(as_tuple=True)
        if not len(unfinished):
            break
        continuing = is_eos[unfinished].int().argsort(dim=1, stable=True)[:, :beam_size]
        tokens, scores, parents = (
            tensor[unfinished[:, None], continuing] for tensor in (tokens, scores, parents)
        )
        keeps_all = len(unfinished) == num_sentences
        if not keeps_all:
            active = active[unfinished]
            num_ended = num_ended[unfinished]
            memory = memory.select(unfinished)
        for layer_cache in cache:
            layer_cache.reorder(parents.flatten(), None if keeps_all else unfinished)
    return [sorted(hypotheses, key=lambda pair: -pair[1])[:beam_size] for hypotheses in ended]
