"""The interface of an objective, the default objective, and the base of those that upsample.

docs/extending.md describes the interface for users.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import ConfigDict, Field, Strict

from trainers.data.vocabulary import PAD
from trainers.model.config import ModelConfig
from trainers.plugins import MODULE_PREFIX
from trainers.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from trainers.data.corpus import Corpus
    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext

OPTIONAL_KEYS = frozenset({"model.copy", "decoding.length_ratio", "decoding.iterations"})
"""The recipe's keys that have an effect only under an objective that uses them. The objectives'
`decoding_settings` add to these."""
FORMAT_1_SETTINGS = ("passes", "denoising", "upsample", "glance_start", "glance_end")
"""Stored names have a place for each of these under every objective. This list never grows."""
Lengths = TypeVar("Lengths", int, "NDArray[Any]", "Tensor")
MIN_UPSAMPLE = 1.5
MAX_UPSAMPLE = 8


class Layout(NamedTuple):
    """The decoder's positions for a batch of pairs."""

    lengths: NDArray[Any]
    """How many positions each pair gets."""
    width: int
    """The most that any batch of this shape can have, so that shapes recur."""
    fits: NDArray[Any] | None = None
    """Which pairs can be learnt in so many, if not all. The others carry no loss."""
    stretch: bool = False
    """Whether the copied source is spread over them, whatever `model.copy` says."""


class DecodingSettings(Settings):
    """A subclass's fields are keys of `decoding`, and attributes of the `DecodingContext`."""

    @classmethod
    def neutral(cls) -> dict[str, Any]:
        """The values that objectives see which do not use these keys. Names leave them out."""
        return cls().model_dump(mode="json")


class Annotator(ABC):
    """Gives each source token of the student's corpus a number, once, before training."""

    name: ClassVar[str]
    """What its results are called, in the store too."""
    version: ClassVar[int] = 1
    remedy: ClassVar[str] = ""
    """What `doctor` advises if it fails."""

    def require_libraries(self) -> None:  # noqa: B027
        """Raise InputError if it needs an extra that is not installed."""

    @abstractmethod
    def annotate(self, corpus: Corpus) -> Iterator[list[int]]:
        """The numbers of each pair in turn."""

    @abstractmethod
    def guess(self, source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """Numbers for padded pairs that will do for timing or checking a step."""


class Objective(Settings):
    """A subclass's fields are its settings. They are keys of `curriculum`, and can be searched."""

    model_config = ConfigDict(validate_default=True)

    name: ClassVar[str]
    uses: ClassVar[tuple[str, ...]] = ("model.copy", "decoding.length_ratio")
    """Which of OPTIONAL_KEYS have an effect under it."""
    capturable: ClassVar[bool] = False
    """Whether `loss` has fixed shapes and never waits for the device, as a CUDA graph needs."""
    shares_batch: ClassVar[bool] = False
    """Whether its rows can stay in one batch with those of the finite k."""
    collapses: ClassVar[bool] = False
    """Whether its decoder merges repeats itself. Those that it leaves are meant: no `dedup`."""
    model_kind: ClassVar[type[ModelConfig]] = ModelConfig
    """A subclass gives the student a head, as `context.model.head`."""
    decoding_settings: ClassVar[type[DecodingSettings]] = DecodingSettings
    """The keys that it adds to `decoding`. They have an effect under any objective that `uses`
    them."""
    annotator: ClassVar[Annotator | None] = None
    """What makes `context.annotations`."""
    untimed: ClassVar[tuple[str, ...]] = ()
    """Those of its settings, of either kind, that do not change how long decoding takes."""
    optional_losses: ClassVar[dict[str, str]] = {}
    """For each loss that is off by default, the setting that gives it a share of the steps."""
    unfit_remedy: ClassVar[str] = "Check the corpus."
    """What to do when many pairs do not fit in its `layout`."""
    version: ClassVar[int] = 1
    """Raised when the same settings would train differently."""
    decoder_version: ClassVar[int] = 1
    """Raised when the same weights would be decoded differently."""
    source_digest: ClassVar[str | None] = None
    """The digest of the plugin that defines it, which serves as both versions."""

    if not TYPE_CHECKING:  # so that pydantic lets a subclass give these properties plain values
        noise_channels: ClassVar[int]
        anneals: ClassVar[bool]
        cost: ClassVar[float]

    def loss(self, context: LossContext) -> Tensor | None:
        """Return the batch's summed loss, or add it through the context."""
        raise NotImplementedError

    def loss_phase(self, progress: float) -> int:
        """Which of its losses a step has, if it `anneals` from one to another. This becomes
        `context.phase`, on which `loss` may branch even in a CUDA graph."""
        return 0

    def decode(self, context: DecodingContext) -> list[Tokens]:
        """Write a sentence for each of the context's rows."""
        return context.sentences(context.one_pass())

    def copies(self, context: DecodingContext) -> Tensor:
        """How often each source token is copied into the decoder's input. [rows, source width]"""
        return context.copies

    def confidence(self, context: DecodingContext) -> Tensor:
        """The model's own score for each row's translation, for `translate --scores`."""
        return context.confidence(self.copies(context))

    def converted_outputs(
        self, context: DecodingContext, states: Tensor, logits: Tensor, lengths: Tensor
    ) -> dict[str, Tensor]:
        """What a converted decoder gives its script besides the logits, by name."""
        return {}

    @property
    def has_own_decoder(self) -> bool:
        """Whether a plugin has replaced `decode`, which a converted model could not follow."""
        return self.decode.__module__.startswith(MODULE_PREFIX)

    def sized(self, stretch: float) -> Self:
        """With the settings filled in that follow how much longer the corpus's targets can be."""
        return self

    def without_outgrown(self, inherited: Mapping[str, Any], stretch: float) -> Self:
        """Reset the settings inherited from `start_from` that are too small for the new corpus,
        so that `sized` chooses them again."""
        return self

    def layout(self, source: NDArray[Any], target: NDArray[Any]) -> Layout:
        """Both sides are padded to one width. By default there is a position for each token."""
        return Layout((target != PAD).sum(1), target.shape[1])

    @property
    def noise_channels(self) -> int:
        """How many random numbers `loss` needs at each position."""
        return 0

    @property
    def anneals(self) -> bool:
        """Whether `loss` depends on `context.progress`, and so on the length of the run."""
        return False

    @property
    def cost(self) -> float:
        """Roughly how many passes of the decoder over a target one training step takes."""
        return 1

    @classmethod
    def guesses_length(cls) -> bool:
        """Whether NPD's candidates are the lengths around a guess, and so an odd number."""
        return "decoding.length_ratio" in cls.uses

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Each setting's default, as a file would hold it."""
        return cls().model_dump(mode="json")

    def checkpoint_key_part(self, copy_mode: str, span: tuple[int, int]) -> object:
        """Its part of a checkpoint's name. `span` is the steps over which it anneals.

        A setting at its default stays out, as does version 1, so adding a setting renames nothing.
        """
        settings, defaults = self.model_dump(mode="json"), self.defaults()
        later = {
            k: v for k, v in settings.items() if v != defaults[k] and k not in FORMAT_1_SETTINGS
        }
        later |= {"version": self.version} if self.version != 1 else {}
        later |= {"source": self.source_digest} if self.source_digest else {}
        first = [settings.get(key, 0) for key in FORMAT_1_SETTINGS]
        own = [self.name, *first, span, *sorted(later.items())]
        return copy_mode if "model.copy" in self.uses else None, own


class CrossEntropy(Objective):
    """The objective of Liu et al. (2020), and of every finite k."""

    name = "cross_entropy"
    capturable = shares_batch = True

    def loss(self, context: LossContext) -> None:
        context.add_cross_entropy(context.decode(context.inputs), context.target)

    def checkpoint_key_part(self, copy_mode: str, span: tuple[int, int]) -> object:
        """Every model trains on this loss, so its version is NUMERICS_VERSION."""
        return copy_mode


class Upsampled(Objective):
    """Base of CTC and the DA-Transformer, which upsample the source and predict no length."""

    unfit_remedy = "Set curriculum.upsample to auto, or check the corpus."

    upsample: Annotated[float, Strict(), Field(ge=1, le=MAX_UPSAMPLE)] | Literal["auto"] = "auto"

    @property
    def ratio(self) -> float:
        """The decoder's positions for each source token."""
        return MIN_UPSAMPLE if self.upsample == "auto" else self.upsample

    def sized(self, stretch: float) -> Self:
        """`auto` is the next quarter above what the corpus needs. More would only cost time."""
        if self.upsample != "auto":
            return self
        upsample = min(max((int(4 * stretch) + 1) / 4, MIN_UPSAMPLE), float(MAX_UPSAMPLE))
        return self.model_copy(update={"upsample": upsample})

    def without_outgrown(self, inherited: Mapping[str, Any], stretch: float) -> Self:
        """A ratio that is large enough stays, since the weights were trained with it."""
        if inherited.get("upsample") == self.upsample and self.ratio < stretch:
            return self.model_copy(update={"upsample": "auto"})
        return self

    def frames(self, source_lengths: Lengths) -> Lengths:
        """How many positions the decoder gets. In whole numbers, so that every device agrees."""
        return (source_lengths * round(100 * self.ratio) + 99) // 100

    def positions(self, context: DecodingContext) -> Tensor:
        return self.frames((context.source != PAD).sum(1))

    def copies(self, context: DecodingContext) -> Tensor:
        from trainers.model.tasks import copy_counts

        return copy_counts(context.source, self.positions(context), uniform_copy=True)
