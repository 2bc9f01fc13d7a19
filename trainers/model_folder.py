"""Loading a trained model for translation, from the self-contained folder that `train` wrote."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch

from trainers.caching import cached_property
from trainers.config.decoding import decoding_method, nat_method
from trainers.data.sources.base import Source, TokenSource
from trainers.data.sources.pictures import open_originals
from trainers.data.sources.vectors import VectorSource
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import NAT, Beam, Method
from trainers.decoding.npd import Teacher
from trainers.decoding.repeats import mergeable_tokens
from trainers.decoding.text import TextTranslator
from trainers.decoding.translator import Translator
from trainers.errors import InputError, summarise_error
from trainers.metrics import Metric
from trainers.model.capture import replay_single_sentences
from trainers.model.transformer import Transformer, load_transformer
from trainers.model_files import IMAGE_ENCODER_DIR, STUDENT_FILE, ModelFiles
from trainers.teachers import TEACHER_WEIGHTS_FILE
from trainers.training.runtime import default_device, uses_graphs


class ModelFolder(ModelFiles):
    """A model folder whose student and teacher are loaded on first use."""

    def __init__(
        self,
        folder: Path,
        trust_plugins: bool = False,
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(folder)
        self._device = _resolve_device(device)
        self.recipe = self.read_recipe(trust_plugins).effective()
        self.beam = self.recipe.teacher.beam
        self.rewrites = self.recipe.has_effect("decoding.iterations")
        """Whether the model supports iterative refinement."""
        self.guesses_length = self.recipe.curriculum.chosen_objective().guesses_length()
        """Whether the target length is chosen before decoding, so that several can be tried."""
        if threads:
            torch.set_num_threads(threads)

    @property
    def metrics(self) -> Mapping[str, type[Metric]]:
        return self.recipe.registry.metrics

    @property
    def teacher_digest(self) -> str | None:
        """The teacher's identifier: its weights' checksum, or else the folder's path."""
        return self.description.checksums.get(TEACHER_WEIGHTS_FILE, str(self.folder.resolve()))

    def default_decoding(self) -> Method:
        """Return the recipe's decoding method."""
        return decoding_method(self.recipe)

    def nat_decoding(self, iterations: int | Literal["adaptive"] | None = None) -> NAT:
        """Return non-autoregressive decoding, optionally with another number of passes."""
        return nat_method(self.recipe, iterations)

    def translator(self, method: Method, batch_size: int | None = None) -> TextTranslator:
        """Return a translator with the models that `method` needs.

        Beam search normally uses the teacher. Noisy parallel decoding uses the student, and the
        teacher to rescore its candidates.
        """
        if isinstance(method, Beam) and not method.uses_student:
            self._teacher.batch_size = batch_size
            return self._teacher
        rescorer = self._teacher if isinstance(method, NAT) and method.candidates > 1 else None
        return Translator(
            self._student, *self._text_settings, rescorer, batch_size, self.mergeable, self._source
        )

    @cached_property
    def _source(self) -> Source:
        """The reader of the model's inputs: text, or feature vectors such as an image encoder's."""
        features = self.description.source
        if not features:
            return TokenSource(lambda: self.profile)
        files = [
            self.verified_path(f"{IMAGE_ENCODER_DIR}/{name}") for name in features.encoder_files
        ]
        encoder = self.folder / IMAGE_ENCODER_DIR if files else None
        reader = open_originals(
            encoder, features.width, self._device, allow_crop=features.allow_crop
        )
        return VectorSource(reader, features.expected_length)

    @cached_property
    def mergeable(self) -> frozenset[int]:
        """The ids of the tokens whose consecutive repeats are merged after decoding."""
        return mergeable_tokens(self.vocabulary.pieces(), self.description.doubled)

    @cached_property
    def _student(self) -> Transformer:
        config = self.recipe.student_model
        with self._reporting_damage(STUDENT_FILE):
            model = load_transformer(
                self.verified_weights(STUDENT_FILE, config), config, self._device
            )
        _enable_cuda_graphs(model)
        return model

    @cached_property
    def _teacher(self) -> Teacher:
        stored = self.teacher(self.recipe.teacher.prompt)
        if not stored:
            raise InputError(
                f"{self.folder} was trained without a teacher, which beam search (--beam, "
                "--teacher), --nbest and an --npd above 1 need. Leave those out."
            )
        with self._reporting_damage(TEACHER_WEIGHTS_FILE):
            teacher = stored.open(*self._text_settings, self._device, self._source)
        if isinstance(teacher, Translator):
            _enable_cuda_graphs(teacher.model)
        return teacher

    @property
    def _text_settings(self) -> tuple[Vocabulary, float, int]:
        return self.vocabulary, self.description.length_ratio, self.description.max_length

    @contextmanager
    def _reporting_damage(self, name: str) -> Iterator[None]:
        """Report an error in loading the weights file `name` as damage to that file."""
        try:
            yield
        except (KeyError, RuntimeError, TypeError):
            raise self.damage_error(name) from None


def _enable_cuda_graphs(model: Transformer) -> None:
    """Make the model decode single sentences with CUDA graphs, if its device uses them."""
    if uses_graphs(model.device):
        replay_single_sentences(model)


def _resolve_device(name: str | None) -> torch.device:
    """Return the named device, or the default one, after checking that it can hold a tensor."""
    default = default_device()
    try:
        return torch.empty(0, device=name or default).device
    except (AssertionError, RuntimeError) as error:  # the first is from a torch without CUDA
        raise InputError(f"The device {name} cannot be used: {summarise_error(error)}") from None
