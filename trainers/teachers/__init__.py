"""Stored autoregressive teachers, native or from Hugging Face, and how each kind is loaded.

Importing this module does not import torch.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.model.config import ModelConfig

if TYPE_CHECKING:
    from torch import device as Device

    from trainers.data.language_codes import Languages
    from trainers.data.sources.base import Source
    from trainers.data.vocabulary import Vocabulary
    from trainers.decoding.npd import Teacher

TEACHER_WEIGHTS_FILE = "teacher.safetensors"
"""The name of a native teacher's weights in a model folder."""
HUGGING_FACE_FOLDER = "teacher"
"""The subfolder of a model folder that holds a Hugging Face teacher."""


@dataclass
class NativeTeacher:
    """The weights of this package's own Transformer, which can also initialise a student."""

    weights: Path
    config: ModelConfig

    @property
    def files(self) -> Mapping[str, Path]:
        """The files, by their names in a model folder."""
        return {TEACHER_WEIGHTS_FILE: self.weights}

    def open(
        self,
        vocabulary: Vocabulary,
        length_ratio: float,
        max_length: int,
        device: Device,
        source: Source,
    ) -> Teacher:
        """Load a translator that reads and writes the tokens of the student's `vocabulary`."""
        from trainers.decoding.translator import Translator
        from trainers.model.transformer import load_transformer

        model = load_transformer(self.weights, self.config, device)
        return Translator(model, vocabulary, length_ratio, max_length, source=source)


@dataclass
class HuggingFaceTeacher:
    """The files of a Hugging Face model. It has no `config`, so no student can start from it."""

    paths: list[Path]
    prompt: str | None
    languages: Languages
    config = None

    @property
    def files(self) -> Mapping[str, Path]:
        """The files, by their names in a model folder."""
        return {f"{HUGGING_FACE_FOLDER}/{path.name}": path for path in self.paths}

    def open(
        self,
        vocabulary: Vocabulary,
        length_ratio: float,
        max_length: int,
        device: Device,
        source: Source,
    ) -> Teacher:
        """Load a translator that reads and writes the tokens of the student's `vocabulary`."""
        from trainers.teachers.hugging_face import HuggingFaceTranslator

        folder = self.paths[0].parent
        return HuggingFaceTranslator(
            folder, self.prompt, self.languages, vocabulary, max_length, device, source
        )


StoredTeacher = NativeTeacher | HuggingFaceTeacher
