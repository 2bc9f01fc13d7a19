"""Inputs that need no translations: word vectors (`data.vectors`) and `data.monolingual`."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainers.data import download
from trainers.data.checks import Notes
from trainers.data.lines import format_suffix, read_lines
from trainers.data.locate import locate_side
from trainers.data.pairs import VERSE_RANGE_MARKER, dedup_key
from trainers.data.readers import TABLE_SUFFIXES, read_side
from trainers.data.settings import DataConfig
from trainers.data.spool import Spool, spool
from trainers.errors import InputError
from trainers.files import content_hash, read_json, write_json
from trainers.text.normalisation import normalise_text

MAX_WORDS = 50_000
"""The number of word vectors kept per language. A file lists its most frequent words first."""


class WordVectors(NamedTuple):
    """One language's lower-case words, and their embeddings. [words, width]"""

    words: list[str]
    vectors: NDArray[np.float32]


def read_vec(path: Path) -> WordVectors:
    """Read word vectors in the text format of fastText, MUSE and GloVe.

    Every line is checked, also those past MAX_WORDS. Of a word's casings, the first is kept.
    """
    vectors: dict[str, NDArray[np.float32]] = {}
    header_count = None
    width = num_words = line_number = 0
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.encode().split()  # as bytes, since fastText's words may hold a no-break space
        if not fields:
            continue
        if not width and len(fields) == 2 and all(map(bytes.isdigit, fields)):
            header_count, width = map(int, fields)
            continue
        word, *values = fields
        width = width or len(values)
        num_words += 1
        if len(values) != width:
            raise InputError(
                f"{path}, line {line_number}: it has {len(values)} numbers, where a vector has "
                f"{width}. The file is cut off, or its widths are mixed. Fetch or write it again."
            )
        if len(vectors) < MAX_WORDS:
            vectors.setdefault(word.decode().lower(), _parse_vector(values, path, line_number))
    if header_count is not None and num_words != header_count:
        raise InputError(
            f"{path}, line {line_number}: it ends after {num_words:,} words, but its first line "
            f"says {header_count:,}. If it is cut off, fetch it again. If you changed it, remove "
            "that line."
        )
    if not (vectors and width):
        raise InputError(f"{path} holds no word vectors. Give a .vec file.")
    return WordVectors(list(vectors), np.stack(list(vectors.values())))


def _parse_vector(fields: list[bytes], path: Path, line_number: int) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            return np.asarray_chkfinite([*map(float, fields)], dtype=np.float32)
    except ValueError:
        raise InputError(
            f"{path}, line {line_number}: it is not a word and then numbers such as -0.25. "
            "Give a .vec file, which is text."
        ) from None


@dataclass(frozen=True)
class PretrainedVectors:
    """The word vectors of `data.vectors`, by language."""

    languages: dict[str, WordVectors]
    digest: str

    def write(self, folder: Path) -> None:
        for language, (words, vectors) in self.languages.items():
            write_json(words_file_path(folder, language, "json"), words)
            np.save(words_file_path(folder, language, "npy"), vectors)


def load_vectors(paths: dict[str, Path]) -> PretrainedVectors:
    """Read each language's word vectors, which must have one width."""
    languages = {language: read_vec(path) for language, path in paths.items()}
    widths = {paths[language]: table.vectors.shape[1] for language, table in languages.items()}
    if len(set(widths.values())) > 1:
        listing = ", ".join(f"{path} has {width}" for path, width in widths.items())
        raise InputError(f"The widths differ: {listing}. Give vectors of one aligned space.")
    contents = {
        language: (words, hashlib.sha256(vectors.tobytes()).hexdigest())
        for language, (words, vectors) in languages.items()
    }
    return PretrainedVectors(languages, content_hash(contents))


@dataclass(frozen=True)
class Monolingual:
    """The sentences of `data.monolingual`, by language."""

    languages: dict[str, Spool[str]]
    digest: str

    def write(self, folder: Path) -> None:
        for language, sentences in self.languages.items():
            with words_file_path(folder, language, "txt").open("w", encoding="utf-8") as file:
                file.writelines(f"{sentence}\n" for sentence in sentences)


def load_monolingual(data: DataConfig, held_out_keys: Collection[str], notes: Notes) -> Monolingual:
    """Read `data.monolingual`, less the sentences whose `dedup_key` is in `held_out_keys`."""
    languages = {}
    digests = {}
    for language, paths in (data.monolingual or {}).items():
        dropped = Counter[str]()
        all_sentences = _read_sentences(paths, language, data)
        sentences = spool(_without_held_out(all_sentences, held_out_keys, dropped))
        if not sentences:
            raise InputError(f"{language} has no sentences that are not held out. Check the path.")
        notes.infos.append(
            f"data.monolingual.{language}: {len(sentences):,} sentences, without "
            f"{dropped['held_out']:,} of validation or test."
        )
        digest = hashlib.sha256()
        for sentence in sentences:
            digest.update(f"{sentence}\n".encode())
        languages[language] = sentences
        digests[language] = digest.hexdigest()
    return Monolingual(languages, content_hash(digests))


def _read_sentences(
    paths: Path | tuple[Path, ...], language: str, data: DataConfig
) -> Iterator[str]:
    """Yield one language's monolingual sentences, normalised unless it is the target language."""
    normalise = data.normalise and language != data.target
    for path in paths if isinstance(paths, tuple) else [paths]:
        download.fetch(path, [language])
        file = locate_side(path, language)
        if (
            format_suffix(file) in TABLE_SUFFIXES
        ):  # whose rows would never equal a held-out sentence
            raise InputError(f"{file} is a table. Give plain text, with a sentence a line.")
        for sentence, *_ in read_side(file, data.encoding):
            if sentence != VERSE_RANGE_MARKER:
                yield normalise_text(sentence) if normalise else sentence


def _without_held_out(
    sentences: Iterator[str], held_out_keys: Collection[str], dropped: Counter[str]
) -> Iterator[str]:
    """Yield the non-empty sentences that are in no evaluation set, and count those that are."""
    for sentence in filter(None, sentences):
        if dedup_key(sentence) in held_out_keys:
            dropped["held_out"] += 1
        else:
            yield sentence


def stored_vectors(folder: Path, language: str) -> WordVectors:
    """Load a language's word vectors from a dataset's folder."""
    vectors = np.load(words_file_path(folder, language, "npy"), allow_pickle=False)
    return WordVectors(read_json(words_file_path(folder, language, "json")), vectors)


def stored_sentences(folder: Path, language: str) -> Iterator[str]:
    """Yield the lines of a language's monolingual text in a dataset's folder, if it has any."""
    path = words_file_path(folder, language, "txt")
    if path.exists():
        with path.open(encoding="utf-8", newline="\n") as file:
            yield from file


def words_file_path(folder: Path, language: str, suffix: str) -> Path:
    """Return the path of a language's vectors or text. The code is user input, so it is hashed."""
    return folder / f"words-{content_hash(language)}.{suffix}"
