"""Fertilities in torch: their prediction, loss and sampling, and their labels from word alignment.

A source token's fertility is the number of target tokens aligned with it (Brown et al. 1993).
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.vocabulary import EOS, PAD
from trainers.model.layers import Memory
from trainers.model.tasks import repeated_source
from trainers.model.transformer import Transformer
from trainers.objectives.context import LossContext
from trainers.progress import heartbeat

TEMPERATURE = 0.7
"""Below 1, fewer of a few samples are wasted on unlikely fertilities."""
Link = tuple[int, int]
"""A position in the source, and one in the target."""


def new_head(width: int, fertilities: int) -> nn.Module:
    """A token is copied once at first. At random, it would be about twenty times."""
    head = nn.Linear(width, fertilities)
    nn.init.zeros_(head.weight)
    head.bias.data = -2.0 * (torch.arange(fertilities) - 1).abs()
    return head


def fertility_scores(model: Transformer, memory: Memory) -> Tensor:
    """The log-probability of each fertility of each source token. [rows, width, fertility]"""
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(memory.states.float()).log_softmax(2)


def add_losses(context: LossContext) -> None:
    """Add both terms of the bound of Gu et al. (2018): translation and fertility modelling."""
    inputs = repeated_source(context.source, context.annotations, context.target.size(1))
    context.add_cross_entropy(context.decode(inputs), context.target)
    scores = fertility_scores(context.model, context.memory)
    labels = context.annotations.clamp(max=scores.size(2) - 1)
    counted = (context.source != PAD) & context.loss_mask.any(1, keepdim=True)
    context.add(-(scores.gather(2, labels[:, :, None])[:, :, 0] * counted).sum())


def fertility_candidates(scores: Tensor, source: Tensor, count: int) -> Tensor:
    """Return each sentence's likeliest fertilities, then `count - 1` samples. [rows, width]

    `scores` is [sentences, width, fertility].
    """
    found = scores.argmax(2)[:, None]
    if count > 1:
        below = (scores / TEMPERATURE).softmax(2).cumsum(2)[:, :, :-1].contiguous()
        found = torch.cat([found, torch.searchsorted(below, _draws(source, count - 1)).mT], dim=1)
    tokens = source[:, None]
    return torch.where(tokens == EOS, 1, found * (tokens != PAD)).flatten(0, 1)


def _draws(source: Tensor, count: int) -> Tensor:
    """Uniform numbers that each sentence seeds itself, so that its batch does not matter, and more
    samples begin as fewer do. [sentences, width, count]"""
    draws = np.zeros((*source.shape, count), dtype=np.float32)
    for row, padded in enumerate(source.tolist()):
        tokens = [token for token in padded if token != PAD]
        draws[row, : len(tokens)] = np.random.default_rng(tokens).random((count, len(tokens))).T
    return torch.from_numpy(draws).to(source.device)


def aligned_fertilities(corpus: Corpus) -> Iterator[list[int]]:
    """Each pair's, by eflomal (Östling and Tiedemann 2016), whose sampler cannot be seeded."""
    import eflomal

    def lines(side: int) -> Iterator[str]:
        sentences = (corpus.sentence(pair, side)[:-1] for pair in range(len(corpus)))
        return (" ".join(map(str, tokens)) for tokens in sentences)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "links")
        with heartbeat.beating():
            eflomal.Aligner().align(lines(SOURCE), lines(TARGET), links_filename_fwd=str(path))
        with path.open() as file:
            for pair, line in zip(range(len(corpus)), file, strict=True):
                links = ((int(i), int(j)) for i, j in (link.split("-") for link in line.split()))
                lengths = (len(corpus.sentence(pair, side)) for side in (SOURCE, TARGET))
                yield fertilities_from_links(links, *lengths)


def fertilities_from_links(
    links: Iterable[Link], source_length: int, target_length: int
) -> list[int]:
    """They sum to `target_length`. The lengths count the end tokens, which go with each other.

    A token with no link goes with the next that has one, as an article does with its noun, or else
    with the source's last word.
    """
    origins = {target: source for source, target in links}
    counts, origin = [0] * (source_length - 1) + [1], max(source_length - 2, 0)
    for position in reversed(range(target_length - 1)):
        origin = origins.get(position, origin)
        counts[origin] += 1
    return counts
