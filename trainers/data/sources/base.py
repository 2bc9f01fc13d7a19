"""The interface of a kind of source, and the kind that is text."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field

from trainers.data.sentences import encoded_parts
from trainers.data.vocabulary import END

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trainers.data.corpus import Corpus, Ints
    from trainers.data.vocabulary import Vocabulary


class Source(ABC):
    width = 0
    """That of its vectors, if it has any."""

    @abstractmethod
    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        """The ids of each line."""

    @abstractmethod
    def parts(self, line: str, vocabulary: Vocabulary, max_length: int) -> list[list[int]]:
        """The ids of a user's line, in the parts that are translated one by one."""

    @abstractmethod
    def positions(self, ids: Ints) -> int:
        """How many the encoder gets for each row of these padded ids."""

    @abstractmethod
    def inputs(self, ids: Ints, positions: int) -> tuple[NDArray[Any], ...]:
        """The arguments of `Transformer.encode`. The first is what the decoder copies."""

    @abstractmethod
    def to_distil(self, corpus: Corpus) -> Ints:
        """The pairs whose sources the teacher translates."""

    def blank(self) -> Source:
        """One that takes a step as long, and needs nothing computed first."""
        return self


class TokenSource(Source):
    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        return vocabulary.encode(lines)

    def parts(self, line: str, vocabulary: Vocabulary, max_length: int) -> list[list[int]]:
        """Its sentences. One of over `max_length` tokens comes in several parts."""
        found = encoded_parts(line, lambda text: vocabulary.encode_one(text)[:-1], max_length - 1)
        return [[*tokens, END] for tokens in found] or [[END]]

    def positions(self, ids: Ints) -> int:
        return int(ids.shape[1])

    def inputs(self, ids: Ints, positions: int) -> tuple[NDArray[Any], ...]:
        return (ids,)

    def to_distil(self, corpus: Corpus) -> Ints:
        return corpus.longest_first


TEXT = TokenSource()


class VectorDescription(BaseModel):
    width: Annotated[int, Field(ge=1)]
    least_tokens: Annotated[float, Field(ge=0, le=1e6)]
    tokens_per_vector: Annotated[float, Field(ge=0, le=1e6)]
    """These two are the line that the training targets' lengths follow."""
    encoder_files: list[str]
    """The names of the image encoder's files; empty for features."""
    allow_crop: bool = True
    """Whether the encoder's processor may crop. It did for descriptions that lack this key."""

    def usual_length(self, positions: int) -> int:
        """The target tokens of a source with so many vectors."""
        return math.ceil(self.least_tokens + self.tokens_per_vector * positions)
