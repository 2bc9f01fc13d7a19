"""CTC's fine-tuning on bigrams, against every alignment of a few frames."""

import math
from itertools import pairwise, product

import pytest
import torch

from tests.support import NO_TEACHER, tiny_recipe
from trainers.decoding.sequences import collapse_repeats
from trainers.objectives.ctc.modeling import expected_bigrams, expected_length
from trainers.pipeline.pipeline import Pipeline


@pytest.mark.parametrize("frames", [2, 4, 5])
def test_the_expected_bigrams_and_length_are_those_over_all_alignments(frames):
    probabilities = torch.randn(1, 5, 4, generator=torch.Generator().manual_seed(0)).softmax(2)
    target, mask = [1, 3, 3, 1, 3], torch.arange(5)[None] < frames
    counts, length = torch.zeros(4), 0
    for path in product(range(4), repeat=frames):
        chance = math.prod(probabilities[0, frame, token] for frame, token in enumerate(path))
        written = [token for token in collapse_repeats([*path]) if token]
        counts += chance * torch.tensor([[*pairwise(written)].count(g) for g in pairwise(target)])
        length += chance * len(written)
    found = expected_bigrams(probabilities, mask, torch.tensor([target]))
    torch.testing.assert_close(found[0], counts)
    torch.testing.assert_close(expected_length(probabilities, mask)[0], length)


@pytest.mark.parametrize("objective", ["ctc", "ctc_glancing"])
def test_only_the_last_share_of_the_steps_has_that_loss(dataset, store, objective):
    def losses(share):
        curriculum = {"objective": objective, "at_steps": 0, "sat_steps": 0, "total_steps": 40}
        recipe = tiny_recipe(NO_TEACHER | {"curriculum": curriculum | {"bigram_share": share}})
        return {point["step"]: point["loss"] for point in Pipeline(recipe, dataset, store).curve()}

    plain, tuned = losses(0.0), losses(0.25)
    assert all((plain[step] == tuned[step]) == (step <= 30) for step in plain)
