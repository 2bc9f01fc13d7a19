"""The schema of a recipe's `data` section."""

import io
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Strict,
    Tag,
    field_validator,
    model_validator,
)

from trainers.settings import Count, PositiveCount, Settings, Switch

READER_VERSION = 3
"""Increment this when any file would give other pairs. An older study keeps its stored corpus."""

Split = str
"""`train`, `valid`, `test`, or for one of several test sets, `test.NAME`."""
BleuTokenizer = Literal["13a", "none", "intl", "zh", "char", "ja-mecab", "ko-mecab"]
DIGEST_KEYS = r"train|valid|test(\..+)?|distilled|vocab|teacher|start|pretrain|vectors|monolingual"
DigestKey = Annotated[str, Field(pattern=f"^({DIGEST_KEYS})$")]
Language = Annotated[str, Field(min_length=1)]

DEFAULT_VOCAB_SIZE = 4000
"""The one size that is adjusted to a text that it does not suit. Any other is met or refused."""
UNKEYED_VOCAB_SAMPLE = 500_000
"""The `vocab_sample` of a dataset whose store key names none."""
START_FILE = "start-{}.safetensors"
"""The name of a dataset's file of initial weights, by role: `student` or `teacher`."""
NON_TEXT_SOURCE_KEYS = {"image": ("images", "image_encoder"), "features": ("features",)}
"""The values of `source` that are no language, each with the keys that it needs."""
NAME_BOTH_FILES_HINT = "name both files: {source: FILE, target: FILE}"


class ParallelFiles(Settings):
    """A corpus with a file for each side, aligned line by line."""

    source: Path
    target: Path | Annotated[tuple[Path, ...], Field(min_length=1)]
    """The target file, or several files that each hold a reference for every source."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The source file, followed by the target files."""
        return self.source, *(self.target if isinstance(self.target, tuple) else [self.target])

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths))


CorpusFiles = Path | ParallelFiles
"""One corpus: the path of a table, prefix, glob, folder or zip, or a file for each side."""
Corpora = CorpusFiles | Annotated[tuple[CorpusFiles, ...], Field(min_length=1)]


def _test_section_tag(value: object) -> str:
    """Return pydantic's union tag for `data.test`: a mapping of named test sets, or just one."""
    is_named = (
        isinstance(value, dict) and value and value.keys().isdisjoint(ParallelFiles.model_fields)
    )
    return "named" if is_named else "one"


def _check_test_names(tests: dict[Any, Any]) -> dict[str, Any]:
    """Check that the test sets' names are safe in file names, and convert them to strings."""
    for name in tests:
        if not re.fullmatch(r"\w[\w.-]{0,59}", str(name)):
            raise ValueError(f"'{name}' cannot name a test set; use letters, digits, _ . and -")
    return {str(name): corpora for name, corpora in tests.items()}


NamedTests = Annotated[dict[str, Corpora], BeforeValidator(_check_test_names), Tag("named")]
Tests = Annotated[Annotated[Corpora, Tag("one")] | NamedTests, Discriminator(_test_section_tag)]


class CorpusConfig(Settings):
    """Two languages, the text to learn them from, and how its files are read."""

    KEY_PREFIX: ClassVar[str] = "that corpus's "
    """The text that precedes one of this section's keys in an error message."""

    source: Language
    target: Language
    train: Corpora
    columns: tuple[Language, ...] | None = None
    quoting: Literal["csv", "none"] | None = None
    encoding: str = "utf-8"

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except (LookupError, ValueError):
            raise ValueError(f"'{encoding}' is no encoding; try cp1252 or utf-16") from None
        return encoding

    @model_validator(mode="after")
    def _check_languages(self) -> Self:
        if self.source == self.target:
            raise ValueError(f"source and target are both '{self.source}'; name two languages")
        sides = self.source, self.target
        if self.columns is not None and any(self.columns.count(side) != 1 for side in sides):
            raise ValueError(
                f"columns names each column of a table in turn, with {self.source} and "
                f"{self.target} once each; try [{self.target}, {self.source}]"
            )
        return self

    @model_validator(mode="after")
    def _check_single_training_target(self) -> Self:
        if any(
            isinstance(files, ParallelFiles) and len(files.paths) > 2
            for files in self.corpora("train")
        ):
            raise ValueError(
                "only valid and test may have several references; give train a list of corpora, "
                "each with one target"
            )
        return self

    @property
    def given_columns(self) -> tuple[int, int] | None:
        """The indices of the source and target columns, if `columns` is set."""
        if self.columns is None:
            return None
        return self.columns.index(self.source), self.columns.index(self.target)

    def corpora(self, split: Split) -> tuple[CorpusFiles, ...]:
        """Return the corpora that make up a split, or none if the split is not set."""
        key, _, test_name = split.partition(".")
        value = getattr(self, key)[test_name] if test_name else getattr(self, key) or ()
        return value if isinstance(value, tuple) else (value,)


class DataConfig(CorpusConfig):
    """A recipe's `data` section: its corpora, and how they are filtered and encoded."""

    KEY_PREFIX = "data."

    valid: Corpora | None = None
    test: Tests | None = None
    images: Path | None = None
    image_encoder: Path | None = None
    features: Path | None = None
    distilled: Path | None = None
    vectors: dict[Language, Path] | None = None
    monolingual: dict[Language, Path | tuple[Path, ...]] | None = None
    sample_tokens: PositiveCount | None = None
    sample_seed: Count = 1
    vocab: Path | None = None
    vocab_size: Annotated[int, Strict(), Field(ge=1, le=10_000_000)] = DEFAULT_VOCAB_SIZE
    vocab_sample: Annotated[int, Strict(), Field(ge=1000)] = 200_000
    target_output: Switch = True
    max_length: Annotated[int, Strict(), Field(ge=2, le=1024)] = 256
    normalise: Switch = True
    drop_overlap: Switch = True
    bleu_tokenizer: BleuTokenizer | Literal["auto"] = "auto"
    digests: Annotated[dict[DigestKey, str], BeforeValidator(lambda value: value or {})] = {}  # noqa: RUF012
    """The content hashes that an exported recipe pins, so that changed files are refused."""

    @property
    def test_splits(self) -> list[Split]:
        if isinstance(self.test, dict):
            return [f"test.{name}" for name in self.test]
        return ["test"] if self.test else []

    @property
    def is_text(self) -> bool:
        """Whether the source is text, and not pictures or features."""
        return self.source not in NON_TEXT_SOURCE_KEYS

    @property
    def source_path(self) -> Path | None:
        """The folder or archive of the pictures or feature arrays; None if the source is text."""
        return self.images or self.features

    @model_validator(mode="after")
    def _check_source_keys(self) -> Self:
        for source, keys in NON_TEXT_SOURCE_KEYS.items():
            for key in keys:
                if getattr(self, key) and self.source != source:
                    raise ValueError(f"{key} goes with `source: {source}`; set that, or remove it")
        if bool(self.images) != bool(self.image_encoder):
            raise ValueError(
                "give both images, a folder or a zip, and image_encoder, such as "
                "timm/resnet18.a1_in1k"
            )
        return self

    @model_validator(mode="after")
    def _check_vectors_or_monolingual(self) -> Self:
        if self.vectors and self.monolingual:
            raise ValueError(
                "give vectors or monolingual, since vectors that are learnt here would not be in "
                "the space of yours"
            )
        return self


def primary_subtag(language: str) -> str:
    """Return a language tag's first subtag in lower case: `zh` for `zh-TW` or `zh_Hans`."""
    return re.split("[-_]", language.lower())[0]
