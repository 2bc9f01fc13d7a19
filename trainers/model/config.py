"""The `model` section of a recipe: the Transformer's hyperparameters. This imports no torch."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trainers.settings import Fraction, PositiveCount, Settings, Switch

if TYPE_CHECKING:
    from torch import Generator, nn

TunedWeights = Literal["all", "encoder", "embeddings"]
"""The weights that fine-tuning may change."""
LEXICON_PREFIX = "lexicon."
"""The state dict prefix of the universal lexicon's tables."""
PROJECTION_PREFIX = "projection."
"""The state dict prefix of the input layer for a source of vectors. The data sets its size."""
OUTPUT_SIZE_BUFFER = "num_output_tokens"
"""The state dict's name for the size of an output layer that leaves out source-only tokens."""
LAYER_KINDS = ("rotary", "qk_norm", "portable")
"""The switches that change what a layer computes, so that weights suit only one setting."""
LENGTH_PREDICTOR = "fertility"
"""The length predictor's module name in stored state dicts."""


class ModelConfig(Settings):
    """The Transformer's sizes and options. An objective subclasses it to add an output head."""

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
    portable: Switch = True

    head: ClassVar[str | None] = None
    """The name of the extra output head that a subclass adds, if any."""

    @model_validator(mode="after")
    def _check_head_size(self) -> Self:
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
        """The numbers of encoder layers and of decoder layers."""
        return self.encoder_layers or self.layers, self.decoder_layers or self.layers

    @property
    def gain_sizes(self) -> tuple[int, int]:
        """The numbers of QK normalisation's gains in self-attention and in cross-attention."""
        return (self.d_head, self.d_model) if self.portable else (self.heads, self.heads)

    def num_parameters(self, vocab_size: int) -> int:
        """Return the model's parameter count, without building it."""
        encoder_layers, decoder_layers = self.depths
        per_norm = 2 * self.d_model
        per_attention = 4 * self.d_model**2 + per_norm
        self_gains, source_gains = self.gain_sizes if self.qk_norm else (0, 0)
        per_feed_forward = (2 * self.d_model + 1) * self.d_hidden + self.d_model + per_norm
        return (
            vocab_size * self.d_model
            + encoder_layers * (per_attention + self_gains + per_feed_forward)
            + decoder_layers * (2 * per_attention + self_gains + source_gains + per_feed_forward)
            + 2 * per_norm
            + (self.d_model + 1 if self.length_predictor else 0)
            + self.head_parameters()
        )

    def head_parameters(self) -> int:
        """Return the parameter count of the module that `new_head` builds."""
        return 0

    def new_head(self, generator: "Generator") -> "nn.Module | None":
        """Return the objective's extra output head, newly initialised, or None if it has none."""
        return None

    def can_start_from(self, trained: "ModelConfig") -> bool:
        """Return whether a trained model of any size can give this one its initial weights."""
        return all(getattr(self, key) == getattr(trained, key) for key in LAYER_KINDS)

    def mismatch(self, trained: "ModelConfig") -> str | None:
        """Describe a setting that keeps this model from taking all the trained model's weights.

        A shallower decoder is no mismatch: it takes the first layers.
        """
        keys = ("d_model", "d_hidden", "heads", *LAYER_KINDS)
        values = {key: (getattr(trained, key), getattr(self, key)) for key in keys}
        values["encoder_layers"] = trained.depths[0], self.depths[0]
        values["decoder_layers"] = trained.depths[1], max(self.depths[1], trained.depths[1])
        for key, (trained_value, value) in values.items():
            if value != trained_value:
                return f"{key} is {trained_value}, not {value}".lower()
        return None

    @property
    def architecture(self) -> dict[str, Any]:
        """The sizes and attention options, in the canonical form that the store's keys hash."""
        encoder_layers, decoder_layers = self.depths
        settings = self.model_dump(include={"d_model", "d_hidden", "heads"})
        settings["layers"] = encoder_layers
        if decoder_layers != encoder_layers:
            settings["decoder_layers"] = decoder_layers
        return settings | {key: True for key in LAYER_KINDS if getattr(self, key)}
