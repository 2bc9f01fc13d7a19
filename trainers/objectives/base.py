"""The interface of an objective, the default objective, and the base of those that upsample.

A model predicts k tokens per step. An objective is the loss and the decoder of the task N, which
predicts the whole sentence at once from a copy of the source. docs/extending.md describes the
interface for users.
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
"""The settings that have a fixed slot in every objective's checkpoint key. This never grows."""
Lengths = TypeVar("Lengths", int, "NDArray[Any]", "Tensor")
MIN_UPSAMPLE = 1.5
MAX_UPSAMPLE = 8


class Layout(NamedTuple):
    """The decoder's input lengths for a batch of sentence pairs."""

    lengths: NDArray[Any]
    """The number of decoder positions of each pair."""
    width: int
    """The padded length: the most that any batch of this shape can need, so that shapes recur."""
    fits: NDArray[Any] | None = None
    """A mask of the pairs whose target fits in its length, or None for all. Others get no loss."""
    stretch: bool = False
    """Whether to spread the copied source evenly over the positions, whatever `model.copy` says."""


class DecodingSettings(Settings):
    """A subclass's fields are keys of `decoding`, and attributes of the `DecodingContext`."""

    @classmethod
    def neutral(cls) -> dict[str, Any]:
        """Return the values under objectives that do not use these keys. Store keys omit them."""
        return cls().model_dump(mode="json")


class Annotator(ABC):
    """A labeller that gives each source token of the corpus an integer, once, before training."""

    name: ClassVar[str]
    """The name of the labels, in messages and in the store."""
    version: ClassVar[int] = 1
    remedy: ClassVar[str] = ""
    """The advice that the command `doctor` prints if annotating fails."""

    def require_libraries(self) -> None:  # noqa: B027
        """Raise InputError if it needs an extra that is not installed."""

    @abstractmethod
    def annotate(self, corpus: Corpus) -> Iterator[list[int]]:
        """Yield the labels of each pair's source tokens, in the corpus's order."""

    @abstractmethod
    def guess(self, source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """Return cheap labels for padded pairs, good enough to time or check a training step."""


class Objective(Settings):
    """The training loss and the decoder of the task N.

    A subclass's fields are its settings. They are keys of `curriculum`, and can be searched.
    """

    model_config = ConfigDict(validate_default=True)

    name: ClassVar[str]
    uses: ClassVar[tuple[str, ...]] = ("model.copy", "decoding.length_ratio")
    """The optional recipe keys that have an effect under this objective. See OPTIONAL_KEYS."""
    capturable: ClassVar[bool] = False
    """Whether `loss` has fixed shapes and never waits for the device, as a CUDA graph needs."""
    shares_batch: ClassVar[bool] = False
    """Whether its rows can stay in one batch with those of the finite k."""
    collapses: ClassVar[bool] = False
    """Whether its decoder collapses repeats itself, as CTC's does, so `dedup` does not apply."""
    model_kind: ClassVar[type[ModelConfig]] = ModelConfig
    """The student's config class. A subclass adds an output head, as `context.model.head`."""
    decoding_settings: ClassVar[type[DecodingSettings]] = DecodingSettings
    """The keys that it adds to `decoding`. They have an effect under any objective that `uses`
    them."""
    annotator: ClassVar[Annotator | None] = None
    """The source of `context.annotations`."""
    untimed: ClassVar[tuple[str, ...]] = ()
    """The names of its training and decoding settings that do not affect decoding latency."""
    optional_losses: ClassVar[dict[str, str]] = {}
    """The losses that are off by default, each with the setting that gives its share of steps."""
    unfit_remedy: ClassVar[str] = "Check the corpus."
    """The advice to print when many targets do not fit in the lengths that `layout` gives."""
    version: ClassVar[int] = 1
    """A number to increment when the same settings would train differently."""
    decoder_version: ClassVar[int] = 1
    """A number to increment when the same weights would be decoded differently."""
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
        """Return the index of the loss to use at `progress`, from 0 to 1, if it switches losses.

        This becomes `context.phase`, on which `loss` may branch even in a CUDA graph.
        """
        return 0

    def decode(self, context: DecodingContext) -> list[Tokens]:
        """Return a hypothesis for each of the context's rows."""
        return context.sentences(context.one_pass())

    def copies(self, context: DecodingContext) -> Tensor:
        """Count each source token's copies in the decoder's input. [rows, source width]"""
        return context.copies

    def confidence(self, context: DecodingContext) -> Tensor:
        """Return the model's own score of each hypothesis, for `translate --scores`. [rows]"""
        return context.confidence(self.copies(context))

    def converted_outputs(
        self, context: DecodingContext, states: Tensor, logits: Tensor, lengths: Tensor
    ) -> dict[str, Tensor]:
        """Return the outputs that the exported ONNX decoder has besides the logits, by name."""
        return {}

    @property
    def has_own_decoder(self) -> bool:
        """Whether a plugin has replaced `decode`, which a converted model could not follow."""
        return self.decode.__module__.startswith(MODULE_PREFIX)

    def sized(self, length_ratio_p99: float) -> Self:
        """Return the objective with its automatic settings resolved for a corpus.

        `length_ratio_p99` is the corpus's 99th percentile of target length over source length.
        """
        return self

    def without_outgrown(self, inherited: Mapping[str, Any], length_ratio_p99: float) -> Self:
        """Reset the settings inherited from `start_from` that are too small for the new corpus.

        `sized` then chooses them again.
        """
        return self

    def layout(self, source: NDArray[Any], target: NDArray[Any]) -> Layout:
        """Return the decoder's lengths for pairs whose sides are padded to one width.

        By default, there is a position for each target token.
        """
        return Layout((target != PAD).sum(1), target.shape[1])

    @property
    def noise_channels(self) -> int:
        """The number of random values that `loss` needs at each position."""
        return 0

    @property
    def anneals(self) -> bool:
        """Whether `loss` depends on `context.progress`, and so on the length of the run."""
        return False

    @property
    def cost(self) -> float:
        """The approximate cost of a training step, in passes of the decoder over a target."""
        return 1

    @classmethod
    def guesses_length(cls) -> bool:
        """Return whether its candidates are centred on a predicted length, so odd in number."""
        return "decoding.length_ratio" in cls.uses

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Return each setting's default, as a JSON value."""
        return cls().model_dump(mode="json")

    def checkpoint_key_part(self, copy_mode: str, annealing_steps: tuple[int, int]) -> object:
        """Return the value that the objective contributes to the hash in a checkpoint's key.

        `annealing_steps` is the first and last step of annealing. A setting at its default stays
        out, as does version 1, so adding a setting changes no existing key.
        """
        settings = self.model_dump(mode="json")
        defaults = self.defaults()
        positional = [settings.get(key, 0) for key in FORMAT_1_SETTINGS]
        named = {
            key: value
            for key, value in settings.items()
            if value != defaults[key] and key not in FORMAT_1_SETTINGS
        }
        if self.version != 1:
            named["version"] = self.version
        if self.source_digest:
            named["source"] = self.source_digest
        effective_copy_mode = copy_mode if "model.copy" in self.uses else None
        return effective_copy_mode, [
            self.name,
            *positional,
            annealing_steps,
            *sorted(named.items()),
        ]


class CrossEntropy(Objective):
    """The objective of Liu et al. (2020), and of every finite k."""

    name = "cross_entropy"
    capturable = True
    shares_batch = True

    def loss(self, context: LossContext) -> None:
        context.add_cross_entropy(context.decode(context.inputs), context.target)

    def checkpoint_key_part(self, copy_mode: str, annealing_steps: tuple[int, int]) -> object:
        """Return only the copy mode. Every model trains on this loss, so the trainer's own
        NUMERICS_VERSION is its version."""
        return copy_mode


class Upsampled(Objective):
    """Base of CTC and the DA-Transformer, which upsample the source and predict no length."""

    unfit_remedy = "Set curriculum.upsample to auto, or check the corpus."

    upsample: Annotated[float, Strict(), Field(ge=1, le=MAX_UPSAMPLE)] | Literal["auto"] = "auto"

    @property
    def ratio(self) -> float:
        """The upsampling ratio: decoder positions per source token."""
        return MIN_UPSAMPLE if self.upsample == "auto" else self.upsample

    def sized(self, length_ratio_p99: float) -> Self:
        """Resolve `auto` to the next quarter above the corpus's ratio. More only costs time."""
        if self.upsample != "auto":
            return self
        next_quarter = (int(4 * length_ratio_p99) + 1) / 4
        upsample = min(max(next_quarter, MIN_UPSAMPLE), float(MAX_UPSAMPLE))
        return self.model_copy(update={"upsample": upsample})

    def without_outgrown(self, inherited: Mapping[str, Any], length_ratio_p99: float) -> Self:
        """Reset an inherited ratio only if it is too small: the weights were trained with it."""
        if inherited.get("upsample") == self.upsample and self.ratio < length_ratio_p99:
            return self.model_copy(update={"upsample": "auto"})
        return self

    def frames(self, source_lengths: Lengths) -> Lengths:
        """Return the upsampled lengths, rounded up in integer arithmetic so that devices agree."""
        return (source_lengths * round(100 * self.ratio) + 99) // 100

    def positions(self, context: DecodingContext) -> Tensor:
        """Return the number of decoder positions of each sentence. [sentences]"""
        return self.frames((context.source != PAD).sum(1))

    def copies(self, context: DecodingContext) -> Tensor:
        from trainers.model.tasks import copy_counts

        return copy_counts(context.source, self.positions(context), uniform_copy=True)
