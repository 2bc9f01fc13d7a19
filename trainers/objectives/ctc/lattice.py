"""CTC's alignments (Graves et al. 2006), summed over or searched.

torch's own CTC takes its lengths on the host, which would stall a GPU, and needs the whole
vocabulary's log-probabilities. This needs only the scores of each sentence's own tokens.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import BLANK

NEVER = -torch.inf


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
    shifted = F.pad(reached, (2, 0), value=NEVER)
    return reached, shifted[..., 1:-1], shifted[..., :-2] + skip


def _only(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, NEVER)
