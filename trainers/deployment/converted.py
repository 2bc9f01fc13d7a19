"""A converted model's folder, opened without torch. Its own copy of the script is never run."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from trainers.config.decoding import nat_method
from trainers.config.recipe import Recipe
from trainers.config.registry import BUILT_IN_REGISTRY
from trainers.config.sections import MAX_ADAPTIVE_ITERATIONS, MAX_BEAM_SIZE, Decoding, FiniteK
from trainers.curriculum.schedule import N
from trainers.data.settings import BleuTokenizer, DataConfig
from trainers.data.sources.base import Source, TokenSource
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.decoding.methods import NAT, SAT, Beam, Method
from trainers.decoding.repeats import mergeable_tokens
from trainers.decoding.sequences import Tokens, length_limit
from trainers.decoding.text import Scored, TextTranslator
from trainers.deployment.translate import (
    CONVERTED_VERSION,
    Network,
    open_network,
    weight_files,
)
from trainers.errors import Damaged, InputError
from trainers.files import file_sha256, read_versioned
from trainers.model.config import ModelConfig
from trainers.model_files import CONVERTED_FILE, read_profile

SCRIPT_FILE = "translate.py"
Runtime = Literal["onnx", "ctranslate2"]
UNSUPPORTED_OPTIONS_MESSAGES: dict[Runtime, str] = {
    "onnx": "Beam search (--beam, --teacher), noisy parallel decoding (NPD, --npd), --nbest and "
    "any other --k are left out of a converted model.",
    "ctranslate2": "--teacher, --npd and any other --k are left out of a converted model.",
}
BATCH_TOKENS_PER_SENTENCE = 32
"""Converts a network's batch size in sentences to one in source tokens."""


def why_not_convertible(recipe: Recipe, runtime: Runtime) -> str | None:
    """Return why `runtime` cannot run the recipe's student, as a sentence's predicate, or None."""
    objective = recipe.curriculum.chosen_objective()
    k = recipe.decoding.k
    if not recipe.is_text:
        return "reads vectors, and only a model of text can be converted"
    if runtime == "ctranslate2":
        if k != 1:
            return f"decodes k = {k} tokens at once, and CTranslate2 only one. Use --format onnx"
        return why_not_portable(recipe.model, recipe)
    if objective.has_own_decoder and k == N:
        return (
            f"is decoded by the plugin's objective {objective.name}, whose `decode` cannot be "
            "converted"
        )
    if recipe.beam > 1:
        return f"decodes with a beam of {recipe.beam}, which ONNX lacks. Use --format ctranslate2"
    return None


def why_not_portable(config: ModelConfig, recipe: Recipe) -> str | None:
    """Return why CTranslate2 cannot run the layers of the recipe's student or teacher, or None."""
    if not config.portable:
        return "was trained without model.portable, so CTranslate2 cannot run its layers"
    if recipe.has_lexicon:
        return "reads its source through the universal lexicon, which CTranslate2 lacks"
    return None


def fastest_runtime(recipe: Recipe) -> Runtime | None:
    """Return the runtime in which to deploy the recipe's student, or None if none can run it."""
    runtimes: list[Runtime] = ["ctranslate2", "onnx"]
    return next((name for name in runtimes if not why_not_convertible(recipe, name)), None)


def network_settings(recipe: Recipe, length_ratio: float, runtime: Runtime) -> dict[str, Any]:
    """Return the recipe's decoding settings, as the standalone script's `Network` reads them."""
    return {
        "runtime": runtime,
        "k": recipe.decoding.k,
        "beam": recipe.beam,
        "length_limit": length_limit(length_ratio),
        "collapses": recipe.curriculum.chosen_objective().collapses,
        **(nat_method(recipe).settings or {}),
    }


@dataclass
class NetworkTranslator(TextTranslator):
    """The standalone script's network, behind the interface of the other translators."""

    network: Network
    vocabulary: Vocabulary
    max_length: int
    source: Source
    batch_size: int | None = None
    mergeable: frozenset[int] = frozenset()

    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        return self.network.decode(sources, *self._options(method))

    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        return self.network.decode_scored(sources, *self._options(method))

    def _options(self, method: Method) -> tuple[int, Container[int]]:
        """Return the method as the network's `effort` and `mergeable`."""
        if isinstance(method, Beam):
            return method.size, ()
        passes = method.iterations if isinstance(method, NAT) else 1
        return passes, self.mergeable if method.dedup else ()

    def _batch_tokens(self, method: Method) -> int:
        return self.network.batch_size * BATCH_TOKENS_PER_SENTENCE


class Conversion(BaseModel, extra="allow"):
    """The schema of converted.json, which the standalone script reads too.

    Its extra keys are those that objectives add to a recipe's `decoding`.
    """

    version: int = CONVERTED_VERSION
    data: dict[str, object]
    """The languages and columns, for reading a corpus to score."""
    bleu_tokenizer: BleuTokenizer
    max_length: Annotated[int, Field(ge=2, le=1024)]
    runtime: Runtime = "onnx"
    int8: bool
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM_SIZE)] = 1
    k: FiniteK | Literal["N"] = N
    """The number of tokens decoded per step. N is the whole sentence."""
    length_limit: tuple[Annotated[float, Field(gt=0, le=2048)], Annotated[int, Field(le=99)]] = (
        1.5,
        10,
    )
    """(a, b) for a maximum output length of a * source length + b, at a finite k."""
    collapses: bool
    """Whether the output is a CTC alignment, whose repeats must be collapsed."""
    dedup: bool
    doubled: list[int] | None = None
    """The tokens that the training targets have twice in a row, if that is known."""
    rewrites: bool
    """Whether the model can refine its output over several iterations."""
    iterations: Annotated[int, Field(ge=1, le=100)]
    checksums: dict[str, str]


class ConvertedModel:
    """A verified converted folder, with the members of `ModelFolder` that translation uses.

    It has no teacher, length candidates or plugins.
    """

    guesses_length = False
    teacher_digest = None
    metrics = BUILT_IN_REGISTRY.metrics

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        remedy = "Copy the folder again, or `convert` into a new one."
        try:
            stored = read_versioned(folder / CONVERTED_FILE, CONVERTED_VERSION)
            conversion = Conversion.model_validate(stored)
            objective_settings = {
                key: stored.get(key, neutral_value)
                for key, neutral_value in BUILT_IN_REGISTRY.neutral_decoding.items()
            }
            Decoding.model_validate(objective_settings)
            self._data = DataConfig.model_validate(conversion.data | {"train": Path()})
        except ValidationError:
            raise Damaged(folder / CONVERTED_FILE, remedy) from None
        for name in weight_files(conversion.runtime, conversion.checksums):
            path = folder / name
            if not path.is_file() or file_sha256(path) != conversion.checksums.get(name):
                raise Damaged(path, remedy)
        self.folder = folder
        self.beam = conversion.beam
        self.rewrites = conversion.rewrites
        self.bleu_tokenizer = conversion.bleu_tokenizer
        self._conversion = conversion
        settings = conversion.model_dump() | objective_settings
        self._network = open_network(folder, settings, threads or 1)
        self._vocabulary = Vocabulary(folder / VOCABULARY_FILE)
        self._mergeable = mergeable_tokens(self._vocabulary.pieces(), conversion.doubled)
        self.profile = read_profile(folder, conversion.checksums, self._data, self.bleu_tokenizer)

    def data(self) -> DataConfig:
        """Return the languages and columns with which to read a corpus to score."""
        return self._data

    def default_decoding(self) -> Method:
        """Return the method that the model was converted for."""
        k = self._conversion.k
        if self.beam > 1:
            return Beam(self.beam, uses_student=True)
        return self.nat_decoding() if k == N else SAT(k, self._conversion.dedup)

    def nat_decoding(self, iterations: int | Literal["adaptive"] | None = None) -> NAT:
        """Return non-autoregressive decoding, by default with the recorded `iterations`."""
        passes = MAX_ADAPTIVE_ITERATIONS if iterations == "adaptive" else iterations
        return NAT(dedup=self._conversion.dedup, iterations=passes or self._conversion.iterations)

    def translator(self, method: Method, batch_size: int | None = None) -> NetworkTranslator:
        """Return a translator, or raise InputError if the runtime cannot run this method."""
        conversion = self._conversion
        match method:
            case SAT(k):
                is_supported = k == conversion.k
            case Beam(uses_student=uses_student):
                is_supported = uses_student and conversion.runtime == "ctranslate2"
            case NAT(candidates):
                is_supported = candidates == 1 and conversion.k == N
        if not is_supported:
            raise InputError(
                f"{UNSUPPORTED_OPTIONS_MESSAGES[conversion.runtime]} Use the folder that "
                f"{self.folder} was converted from."
            )
        return NetworkTranslator(
            self._network,
            self._vocabulary,
            self._conversion.max_length,
            TokenSource(lambda: self.profile),
            batch_size,
            self._mergeable,
        )
