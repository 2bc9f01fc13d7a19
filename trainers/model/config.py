"""The `model` section of a recipe. No torch."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trainers.settings import Fraction, PositiveCount, Settings, Switch

Tune = Literal["all", "encoder", "embeddings"]
"""The weights that fine-tuning may change."""


class ModelConfig(Settings):
    d_model: PositiveCount = 128
    d_hidden: PositiveCount = 256
    layers: PositiveCount = 2
    encoder_layers: PositiveCount | None = None
    decoder_layers: PositiveCount | None = None
    heads: PositiveCount = 4
    dropout: Fraction = 0.1
    # Pydantic's models have a `copy` method, so the key cannot be the field's name.
    copy_mode: Literal["prefix", "uniform"] = Field(default="prefix", alias="copy")
    length_predictor: Switch = False

    has_links: ClassVar[bool] = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_model % self.heads or self.d_model % 2:
            raise ValueError(
                f"d_model ({self.d_model}) must be even and a multiple of heads ({self.heads})"
            )
        return self

    @property
    def depths(self) -> tuple[int, int]:
        """The encoder's layers and the decoder's."""
        return self.encoder_layers or self.layers, self.decoder_layers or self.layers

    def parameters(self, vocab_size: int) -> int:
        """How many weights a model of this size has."""
        width, hidden = self.d_model, self.d_hidden
        attention, feed_forward, norm = 4 * width**2, 2 * width * hidden + hidden + width, 2 * width
        encoder, decoder = self.depths
        layers = (encoder + decoder) * (attention + feed_forward + 2 * norm)
        cross_attention = decoder * (attention + norm)
        predictor = width + 1 if self.length_predictor else 0
        links = 2 * width * (2 * width + self.heads) if self.has_links else 0
        return vocab_size * width + layers + cross_attention + 2 * norm + predictor + links

    @property
    def shape(self) -> dict[str, Any]:
        """What must agree for one model to start from another's weights."""
        encoder, decoder = self.depths
        depths = {"layers": encoder} | ({"decoder_layers": decoder} if decoder != encoder else {})
        return self.model_dump(include={"d_model", "d_hidden", "heads"}) | depths


class LinkedModelConfig(ModelConfig):
    """A student with links. Its objective decides that, so it is no key of the file."""

    has_links = True
