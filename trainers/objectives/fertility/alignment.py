"""A token's fertility: how many of the target's tokens are aligned with it (Brown et al. 1993)."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.pulse import pulse

Link = tuple[int, int]
"""A position in the source, and one in the target."""


def aligned_fertilities(corpus: Corpus) -> Iterator[list[int]]:
    """Each pair's, by eflomal (Östling and Tiedemann 2016), whose sampler cannot be seeded."""
    import eflomal

    def lines(side: int) -> Iterator[str]:
        sentences = (corpus.sentence(pair, side)[:-1] for pair in range(len(corpus)))
        return (" ".join(map(str, tokens)) for tokens in sentences)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "links")
        with pulse.beating():
            eflomal.Aligner().align(lines(SOURCE), lines(TARGET), links_filename_fwd=str(path))
        with path.open() as file:
            for pair, line in zip(range(len(corpus)), file, strict=True):
                links = ((int(i), int(j)) for i, j in (link.split("-") for link in line.split()))
                lengths = (len(corpus.sentence(pair, side)) for side in (SOURCE, TARGET))
                yield fertilities(links, *lengths)


def fertilities(links: Iterable[Link], source_length: int, target_length: int) -> list[int]:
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
