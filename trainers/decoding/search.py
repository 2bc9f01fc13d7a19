"""Left-to-right decoding with a key-value cache: greedy at any finite k, and beam search."""

import torch
from torch import Tensor

from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.sequences import Tokens, truncate_at_eos
from trainers.model.layers import Memory
from trainers.model.tasks import first_group
from trainers.model.transformer import Transformer

BLOCK = 32


def fast_topk(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`logits.topk(count)` for [rows, vocabulary], several times faster on CPU.

    There `topk` and `argmax` look at one value at a time, and `amax` at a vector of them. So this
    finds the best columns of the logits folded into BLOCK lines, and searches only those.
    """
    rows, vocab_size = logits.shape
    columns = vocab_size // BLOCK
    if not logits.is_cpu or columns < count or rows < 16:
        return logits.topk(count)
    folded = logits[:, : columns * BLOCK].unflatten(1, (BLOCK, columns))
    best_columns = folded.amax(1).topk(count).indices
    shortlist = (best_columns[:, :, None] + columns * torch.arange(BLOCK)).flatten(1)
    shortlist = torch.cat(
        [shortlist, torch.arange(columns * BLOCK, vocab_size).expand(rows, -1)], 1
    )
    values, places = logits.gather(1, shortlist).topk(count)
    return values, shortlist.gather(1, places)


def fast_argmax(logits: Tensor) -> Tensor:
    """`logits.argmax(-1)`."""
    return fast_topk(logits.flatten(0, -2), 1)[1].view(logits.shape[:-1])


def sat_decode(
    model: Transformer, source: Tensor, memory: Memory, k: int, limits: Tensor
) -> list[Tokens]:
    """Decode greedily, k tokens at a time (Wang et al. 2018). k = 1 is autoregressive.

    A sentence stops at its end token, or at as many tokens as `limits` allows it.
    """
    cache = model.new_cache()
    longest = int(limits.max())
    output = source.new_zeros(len(source), longest + k)
    going = torch.arange(len(source), device=source.device)
    group = first_group(source, k)
    for start in range(0, longest, k):
        group = fast_argmax(model.logits(model.decode_group(group, start, memory, cache)))
        output[going, start : start + k] = group
        (stay,) = ((group != EOS).all(1) & (limits[going] > start + k)).nonzero(as_tuple=True)
        if not len(stay):
            break
        if len(stay) < len(going):
            going, group, memory = going[stay], group[stay], memory.select(stay)
            for layer in cache:
                layer.select(stay, stay)
    return [
        truncate_at_eos(row[:n]) for row, n in zip(output.tolist(), limits.tolist(), strict=True)
    ]


def beam_search(
    model: Transformer, source: Tensor, memory: Memory, beam: int, limits: Tensor, keep: int = 1
) -> list[Tokens]:
    """Return each sentence's `keep` best hypotheses by length-normalised log-probability.

    They come one sentence after the other. A hypothesis that has ended stays in the beam for as
    long as its score earns it. A sentence leaves the batch when all of its hypotheses have ended.
    """
    cache = model.new_cache()
    results: dict[int, list[Tokens]] = {}
    going = torch.arange(len(source), device=source.device)
    # One hypothesis a sentence at first. All of these are [sentences, hypotheses, …].
    written = first_group(source, 1)[:, None]
    score = torch.zeros(len(source), 1, device=source.device)
    length, ended = torch.zeros_like(score), torch.zeros_like(score, dtype=torch.bool)
    only_one_way_on = torch.tensor([0.0] + [-torch.inf] * (beam - 1), device=source.device)

    for position in range(int(limits.max())):
        sentences, hypotheses = score.shape
        states = model.decode_group(written[:, :, -1].reshape(-1, 1), position, memory, cache)
        log_probabilities = model.logits(states[:, 0]).log_softmax(1, dtype=torch.float32)
        gain, token = (
            x.view(sentences, hypotheses, beam) for x in fast_topk(log_probabilities, beam)
        )
        extended = score[:, :, None] + torch.where(ended[:, :, None], only_one_way_on, gain)
        token = token.masked_fill(ended[:, :, None], PAD)
        length = length + ~ended

        best = (extended / length[:, :, None]).flatten(1).topk(beam).indices
        parent = best // beam + hypotheses * torch.arange(sentences, device=source.device)[:, None]
        score, token = extended.flatten(1).gather(1, best), token.flatten(1).gather(1, best)
        written = torch.cat([written.flatten(0, 1)[parent], token[:, :, None]], dim=2)
        length, ended = length.flatten()[parent], ended.flatten()[parent] | (token == EOS)

        done = ended.all(1) | (limits[going] <= position + 1)
        stay = None
        if done.any():
            results.update(
                zip(going[done].tolist(), written[done, :keep, 1:].tolist(), strict=True)
            )
            (stay,) = (~done).nonzero(as_tuple=True)
            if not len(stay):
                break
            going, written, parent = going[stay], written[stay], parent[stay]
            score, length, ended = score[stay], length[stay], ended[stay]
            memory = memory.select(stay)
        for layer in cache:
            layer.select(parent.flatten(), stay)
    return [truncate_at_eos(tokens) for index in range(len(source)) for tokens in results[index]]
