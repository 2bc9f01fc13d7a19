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
"""The sampling temperature. Below 1, fewer samples are wasted on unlikely fertilities."""
Link = tuple[int, int]
"""A word alignment link: a position in the source, and one in the target."""


def new_head(d_model: int, num_fertilities: int) -> nn.Module:
    """Return the fertility classifier, initialised to favour one copy of each token.

    With random weights, it would predict about twenty.
    """
    head = nn.Linear(d_model, num_fertilities)
    nn.init.zeros_(head.weight)
    head.bias.data = -2.0 * (torch.arange(num_fertilities) - 1).abs()
    return head


def fertility_scores(model: Transformer, memory: Memory) -> Tensor:
    """Return each source token's log-probability of each fertility. [rows, width, fertility]"""
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(memory.states.float()).log_softmax(2)


def add_losses(context: LossContext) -> None:
    """Add both terms of the bound of Gu et al. (2018): translation and fertility modelling."""
    inputs = repeated_source(context.source, context.annotations, context.target.size(1))
    context.add_cross_entropy(context.decode(inputs), context.target)
    log_probs = fertility_scores(context.model, context.memory)
    labels = context.annotations.clamp(max=log_probs.size(2) - 1)
    loss_mask = (context.source != PAD) & context.loss_mask.any(1, keepdim=True)
    context.add(-(log_probs.gather(2, labels[:, :, None])[:, :, 0] * loss_mask).sum())


def fertility_candidates(log_probs: Tensor, source: Tensor, count: int) -> Tensor:
    """Return each sentence's likeliest fertilities, then `count - 1` samples. [rows, width]

    `log_probs` is [sentences, width, fertility]. EOS always gets 1, and padding 0.
    """
    fertilities = log_probs.argmax(2)[:, None]
    if count > 1:
        cdf = (log_probs / TEMPERATURE).softmax(2).cumsum(2)[:, :, :-1].contiguous()
        samples = torch.searchsorted(cdf, _uniform_noise(source, count - 1)).mT
        fertilities = torch.cat([fertilities, samples], dim=1)
    tokens = source[:, None]
    return torch.where(tokens == EOS, 1, fertilities * (tokens != PAD)).flatten(0, 1)


def _uniform_noise(source: Tensor, count: int) -> Tensor:
    """Return `count` uniform random numbers for each source token. [sentences, width, count]

    A sentence's tokens are its seed, so its batch does not matter. A larger `count` extends the
    numbers of a smaller one.
    """
    noise = np.zeros((*source.shape, count), dtype=np.float32)
    for row, padded_tokens in enumerate(source.tolist()):
        tokens = [token for token in padded_tokens if token != PAD]
        noise[row, : len(tokens)] = np.random.default_rng(tokens).random((count, len(tokens))).T
    return torch.from_numpy(noise).to(source.device)


def aligned_fertilities(corpus: Corpus) -> Iterator[list[int]]:
    """Yield each pair's fertilities, from alignments by eflomal (Östling and Tiedemann 2016).

    They vary from run to run, because eflomal's sampler cannot be seeded.
    """
    import eflomal

    def lines(side: int) -> Iterator[str]:
        sentences = (corpus.sentence(index, side)[:-1] for index in range(len(corpus)))
        return (" ".join(map(str, tokens)) for tokens in sentences)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "links")
        with heartbeat.beating():
            eflomal.Aligner().align(lines(SOURCE), lines(TARGET), links_filename_fwd=str(path))
        with path.open() as file:
            for index, line in zip(range(len(corpus)), file, strict=True):
                links = ((int(i), int(j)) for i, j in (link.split("-") for link in line.split()))
                lengths = (len(corpus.sentence(index, side)) for side in (SOURCE, TARGET))
                yield fertilities_from_links(links, *lengths)


def fertilities_from_links(
    links: Iterable[Link], source_length: int, target_length: int
) -> list[int]:
    """Return the number of target tokens aligned with each source token.

    They sum to `target_length`. Both lengths include EOS, which is aligned with EOS. A target token
    with no link goes with the next that has one, as an article does with its noun, or else with
    the source's last word.
    """
    source_by_target = {target_index: source_index for source_index, target_index in links}
    fertilities = [0] * (source_length - 1) + [1]
    source_index = max(source_length - 2, 0)
    for target_index in reversed(range(target_length - 1)):
        source_index = source_by_target.get(target_index, source_index)
        fertilities[source_index] += 1
    return fertilities
