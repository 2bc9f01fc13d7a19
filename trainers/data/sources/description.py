"""What a dataset and a model folder record of a source that is vectors."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field

if TYPE_CHECKING:
    import torch

    from trainers.data.sources.originals import Originals

LISTING_FILE, THUMBNAILS_FILE = "sources.json", "thumbnails.zip"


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


def open_originals(
    encoder: Path | None,
    width: int = 0,
    device: torch.device | None = None,
    *,
    allow_crop: bool,
) -> Originals:
    """Pictures if there is an encoder for them, and otherwise arrays."""
    from trainers.data.sources.image_encoder import ImageEncoder
    from trainers.data.sources.originals import FeatureFiles
    from trainers.data.sources.pictures import Pictures

    return Pictures(ImageEncoder(encoder, device, allow_crop)) if encoder else FeatureFiles(width)
