"""A model folder: all that translating needs, and nothing that ties it to one place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch

from trainers.caching import cached_property
from trainers.config.decoding import decoding_method, nat_method
from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.sources.pictures import open_originals
from trainers.data.sources.vectors import VectorSource
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import NAT, SAT, Beam, Method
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
    def __init__(
        self,
        folder: Path,
        trust_plugins: bool = False,
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(folder)
        self._device = _usable(device)
        self.recipe = recipe = self.read_recipe(trust_plugins).effective()
        self.rewrites, self.beam = recipe.has_effect("decoding.iterations"), recipe.teacher.beam
        self.guesses_length = recipe.curriculum.chosen_objective().guesses_length()
        if threads:
            torch.set_num_threads(threads)

    @property
    def metrics(self) -> Mapping[str, type[Metric]]:
        return self.recipe.registry.metrics

    @property
    def teacher_digest(self) -> str | None:
        return self.description.checksums.get(TEACHER_WEIGHTS_FILE, str(self.folder.resolve()))

    def default_decoding(self) -> NAT | SAT:
        return decoding_method(self.recipe)

    def nat_decoding(self, iterations: int | Literal["adaptive"] | None = None) -> NAT:
        return nat_method(self.recipe, iterations)

    def translator(self, method: Method, batch_size: int | None = None) -> TextTranslator:
        """Load the weights that `method` needs: the teacher's for a beam, and both for NPD."""
        if isinstance(method, Beam) and not method.uses_student:
            (teacher := self._teacher).batch_size = batch_size
            return teacher
        rescorer = self._teacher if isinstance(method, NAT) and method.candidates > 1 else None
        return Translator(
            self._student, *self._text_settings, rescorer, batch_size, self.mergeable, self._source
        )

    @cached_property
    def _source(self) -> Source:
        if not (own := self.description.source):
            return TEXT_SOURCE
        files = [self.verified_path(f"{IMAGE_ENCODER_DIR}/{name}") for name in own.encoder_files]
        encoder = self.folder / IMAGE_ENCODER_DIR if files else None
        originals = open_originals(encoder, own.width, self._device, allow_crop=own.allow_crop)
        return VectorSource(originals, own.expected_length)

    @cached_property
    def mergeable(self) -> frozenset[int]:
        return mergeable_tokens(self.vocabulary.pieces(), self.description.doubled)

    @cached_property
    def _student(self) -> Transformer:
        config = self.recipe.student_model
        with self._loading(STUDENT_FILE):
            model = load_transformer(
                self.verified_weights(STUDENT_FILE, config), config, self._device
            )
        return _replayed(model)

    @cached_property
    def _teacher(self) -> Teacher:
        if not (stored := self.teacher(self.recipe.teacher.prompt)):
            raise InputError(
                f"{self.folder} was trained without a teacher, which --teacher, --nbest and NPD "
                "need. Use --npd 1 alone."
            )
        with self._loading(TEACHER_WEIGHTS_FILE):
            teacher = stored.open(*self._text_settings, self._device, self._source)
        if isinstance(teacher, Translator):
            _replayed(teacher.model)
        return teacher

    @property
    def _text_settings(self) -> tuple[Vocabulary, float, int]:
        return self.vocabulary, self.description.length_ratio, self.description.max_length

    @contextmanager
    def _loading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, RuntimeError, TypeError):
            raise self.damaged(name) from None


def _replayed(model: Transformer) -> Transformer:
    if uses_graphs(model.device):
        replay_single_sentences(model)
    return model


def _usable(name: str | None) -> torch.device:
    default = default_device()
    try:
        return torch.empty(0, device=name or default).device
    except (AssertionError, RuntimeError) as error:  # the first is from a torch without CUDA
        raise InputError(f"The device {name} cannot be used: {summarise_error(error)}") from None
