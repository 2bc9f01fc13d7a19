"""The `model` section of a recipe. No torch."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trainers.settings import Fraction, PositiveCount, Settings, Switch

if TYPE_CHECKING:
    from torch import Generator, nn

TunedWeights = Literal["all", "encoder", "embeddings"]
"""The weights that fine-tuning may change."""
LEXICON_PREFIX = "lexicon."
"""What the names of a universal lexicon's tables start with, among a model's weights."""
PROJECTION_PREFIX = "projection."
"""Likewise for the layer that takes in a source's vectors. Its size follows the data."""
LENGTH_PREDICTOR = "fertility"
"""What stored weights call the length predictor."""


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
    rotary: Switch = True
    qk_norm: Switch = True
    zero_start: Switch = True

    head: ClassVar[str | None] = None
    """The name of the weights that an objective adds, in a subclass that defines them."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_model % self.heads or self.d_model % 2:
            raise ValueError(
                f"d_model ({self.d_model}) must be even and a multiple of heads ({self.heads})"
            )
        if self.rotary and self.d_head % 2:
            raise ValueError(
                f"rotary needs d_model / heads to be even, and it is {self.d_head}; change one of "
                "them, or set rotary to false"
            )
        return self

    @property
    def d_head(self) -> int:
        return self.d_model // self.heads

    @property
    def depths(self) -> tuple[int, int]:
        """The encoder's layers and the decoder's."""
        return self.encoder_layers or self.layers, self.decoder_layers or self.layers

    def num_parameters(self, vocab_size: int) -> int:
        """How many weights a model of this size has."""
        width, hidden = self.d_model, self.d_hidden
        attention, feed_forward, norm = 4 * width**2, 2 * width * hidden + hidden + width, 2 * width
        attention += self.heads * self.qk_norm
        encoder, decoder = self.depths
        layers = (encoder + decoder) * (attention + feed_forward + 2 * norm)
        cross_attention = decoder * (attention + norm)
        predictor = width + 1 if self.length_predictor else 0
        body = vocab_size * width + layers + cross_attention + 2 * norm + predictor
        return body + self.head_parameters()

    def head_parameters(self) -> int:
        return 0

    def new_head(self, generator: "Generator") -> "nn.Module | None":
        return None

    def can_start_from(self, other: "ModelConfig") -> bool:
        return self.mismatch(other) is None

    def mismatch(self, trained: "ModelConfig") -> str | None:
        """Describe a setting that keeps this model from taking the trained model's weights.

        A shallower decoder is no mismatch: it takes the first layers.
        """
        compared = ("d_model", "d_hidden", "heads", "rotary", "qk_norm")
        values = {key: (getattr(trained, key), getattr(self, key)) for key in compared}
        values["encoder_layers"] = trained.depths[0], self.depths[0]
        values["decoder_layers"] = trained.depths[1], max(self.depths[1], trained.depths[1])
        for key, (trained_value, value) in values.items():
            if value != trained_value:
                return f"{key} is {trained_value}, not {value}".lower()
        return None

    @property
    def architecture(self) -> dict[str, Any]:
        """What decides which weights it has."""
        encoder, decoder = self.depths
        depths = {"layers": encoder} | ({"decoder_layers": decoder} if decoder != encoder else {})
        attention = {key: True for key in ("rotary", "qk_norm") if getattr(self, key)}
        return self.model_dump(include={"d_model", "d_hidden", "heads"}) | depths | attention
