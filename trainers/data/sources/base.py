"""The interface of a source, the batch that it gives the model, and the source that is text."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import BaseModel, Field

from trainers.data.vocabulary import PAD, Vocabulary
from trainers.text.profile import CorpusProfile

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from trainers.text.preprocessing import PreprocessedLine


class SourceBatch(NamedTuple):
    """Padded sources: what the encoder reads, and which of its positions the decoder copies.

    The copy of a text has each token once. The copy of a sequence of vectors is as long as its
    target is expected to be, and takes evenly spaced positions.
    """

    inputs: Tensor  # token ids [rows, positions], or vectors [rows, positions, feature dimension]
    mask: Tensor  # [rows, positions]; False at padding
    copy_indices: Tensor  # [rows, source width]; the position that each element of the copy takes
    copy_mask: Tensor  # [rows, source width]; False at padding

    @classmethod
    def from_tokens(cls, tokens: Tensor) -> SourceBatch:
        """Return the batch of padded token ids."""
        mask = tokens != PAD
        return cls(tokens, mask, copy_indices=mask.long().cumsum(1) - 1, copy_mask=mask)

    def map(self, function: Callable[[Tensor], Tensor]) -> SourceBatch:
        """Apply a function to each tensor."""
        return SourceBatch(*map(function, self))


class Source(ABC):
    """A kind of model input, which turns input lines into ids, and padded ids into a batch.

    The ids of a text are its tokens. Those of a picture or of speech identify its vectors.
    """

    width = 0
    """Feature dimension of the source; 0 for text."""

    @property
    def is_text(self) -> bool:
        return self.width == 0

    @abstractmethod
    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        """Return the ids of each line."""

    @abstractmethod
    def preprocessor(
        self, vocabulary: Vocabulary, max_length: int
    ) -> Callable[[str], PreprocessedLine]:
        """Return the function that turns a user's line into inputs of at most `max_length` ids."""

    @abstractmethod
    def positions(self, ids: NDArray[np.int64]) -> int:
        """Return the padded length of the encoder's input for these padded ids."""

    @abstractmethod
    def batch(self, ids: NDArray[np.int64], positions: int) -> SourceBatch:
        """Return the model's input for these padded ids, on the CPU, padded to `positions`."""

    def blank(self) -> Source:
        """Return a source of the same shapes that needs no stored features, for timing a step."""
        return self


class TokenSource(Source):
    """A source of text, whose ids are its tokens.

    `load_profile` returns the training corpus's profile. Training itself does not need it.
    """

    def __init__(self, load_profile: Callable[[], CorpusProfile] = CorpusProfile) -> None:
        self._load_profile = load_profile

    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        return vocabulary.encode(lines)

    def preprocessor(
        self, vocabulary: Vocabulary, max_length: int
    ) -> Callable[[str], PreprocessedLine]:
        from trainers.text.preprocessing import Preprocessor  # its patterns are slow to compile

        return Preprocessor(
            self._load_profile(), lambda text: vocabulary.encode_one(text)[:-1], max_length
        )

    def positions(self, ids: NDArray[np.int64]) -> int:
        return int(ids.shape[1])

    def batch(self, ids: NDArray[np.int64], positions: int) -> SourceBatch:
        import torch

        return SourceBatch.from_tokens(torch.from_numpy(ids))


TEXT_SOURCE = TokenSource()


class VectorDescription(BaseModel):
    """The metadata that a dataset and a model folder record about a source of vectors."""

    width: Annotated[int, Field(ge=1)]
    """The feature dimension."""
    least_tokens: Annotated[float, Field(ge=0, le=1e6)]
    """The intercept of the line that predicts a target's length from the number of vectors."""
    tokens_per_vector: Annotated[float, Field(ge=0, le=1e6)]
    """The slope of that line."""
    encoder_files: list[str]
    """The names of the image encoder's files; empty for features."""
    allow_crop: bool = True
    """Whether the encoder's processor may crop. It did for descriptions that lack this key."""

    def expected_length(self, positions: int) -> int:
        """Return the expected number of target tokens for a source of `positions` vectors."""
        return math.ceil(self.least_tokens + self.tokens_per_vector * positions)
