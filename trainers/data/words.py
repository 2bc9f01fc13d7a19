"""Inputs that need no translations: word vectors (`data.vectors`) and `data.monolingual`."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainers.data.checks import Notes
from trainers.data.download import MULTI30K
from trainers.data.lines import format_suffix, read_lines
from trainers.data.locate import locate_side
from trainers.data.pairs import RANGE, dedup_key
from trainers.data.readers import TABLES, read_side
from trainers.data.sentences import normalise_text
from trainers.data.settings import DataConfig
from trainers.data.spool import Spool, spool
from trainers.errors import InputError
from trainers.files import content_hash, read_json, write_json

MAX_WORDS = 50_000
"""How many words of a language are kept. A file has its commonest first."""


class WordVectors(NamedTuple):
    words: list[str]
    """In lower case."""
    vectors: NDArray[np.float32]


def read_vec(path: Path) -> WordVectors:
    """Read word vectors in the text format of fastText, MUSE and GloVe.

    Every line is checked, also those past MOST_WORDS. Of a word's spellings, the first stays.
    """
    found: dict[str, NDArray[np.float32]] = {}
    promised, width, count, number = None, 0, 0, 0
    for number, line in enumerate(read_lines(path), 1):
        # As bytes, since fastText's words may hold a no-break space.
        if not (fields := line.encode().split()):
            continue
        if not width and len(fields) == 2 and all(map(bytes.isdigit, fields)):
            promised, width = map(int, fields)
            continue
        width, count = width or len(fields) - 1, count + 1
        if len(fields) - 1 != width:
            raise InputError(
                f"{path}, line {number}: it has {len(fields) - 1} numbers, where a vector has "
                f"{width}. The file is cut off, or its widths are mixed. Fetch or write it again."
            )
        if len(found) < MAX_WORDS:
            found.setdefault(fields[0].decode().lower(), _vector(fields[1:], path, number))
    if promised is not None and count != promised:
        raise InputError(
            f"{path}, line {number}: it ends after {count:,} words, but its first line says "
            f"{promised:,}. If it is cut off, fetch it again. If you changed it, remove that line."
        )
    if not (found and width):
        raise InputError(f"{path} holds no word vectors. Give a .vec file.")
    return WordVectors([*found], np.stack([*found.values()]))


def _vector(fields: list[bytes], path: Path, number: int) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            return np.asarray_chkfinite([*map(float, fields)], dtype=np.float32)
    except ValueError:
        raise InputError(
            f"{path}, line {number}: it is not a word and then numbers such as -0.25. "
            "Give a .vec file, which is text."
        ) from None


@dataclass(frozen=True)
class GivenVectors:
    """The word vectors of `data.vectors`, by language."""

    languages: dict[str, WordVectors]
    digest: str

    def write(self, folder: Path) -> None:
        for language, (words, vectors) in self.languages.items():
            write_json(stored_file(folder, language, "json"), words)
            np.save(stored_file(folder, language, "npy"), vectors)


def load_vectors(paths: dict[str, Path]) -> GivenVectors:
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
    return GivenVectors(languages, content_hash(contents))


@dataclass(frozen=True)
class Monolingual:
    """The sentences of `data.monolingual`, by language."""

    languages: dict[str, Spool[str]]
    digest: str

    def write(self, folder: Path) -> None:
        for language, sentences in self.languages.items():
            with stored_file(folder, language, "txt").open("w", encoding="utf-8") as file:
                file.writelines(f"{sentence}\n" for sentence in sentences)


def load_monolingual(data: DataConfig, held_out_keys: Collection[str], notes: Notes) -> Monolingual:
    """Read `data.monolingual`, less the sentences whose `wording` is in `held_out_keys`."""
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
    normalise = data.normalise and language != data.target
    for path in paths if isinstance(paths, tuple) else [paths]:
        MULTI30K.fetch(path, [language])
        file = locate_side(path, language)
        if format_suffix(file) in TABLES:  # whose rows would never equal a held-out sentence
            raise InputError(f"{file} is a table. Give plain text, with a sentence a line.")
        for sentence, *_ in read_side(file, data.encoding):
            if sentence != RANGE:
                yield normalise_text(sentence) if normalise else sentence


def _without_held_out(
    sentences: Iterator[str], held_out_keys: Collection[str], dropped: Counter[str]
) -> Iterator[str]:
    for sentence in filter(None, sentences):
        if dedup_key(sentence) in held_out_keys:
            dropped["held_out"] += 1
        else:
            yield sentence


def stored_vectors(folder: Path, language: str) -> WordVectors:
    vectors = np.load(stored_file(folder, language, "npy"), allow_pickle=False)
    return WordVectors(read_json(stored_file(folder, language, "json")), vectors)


def stored_sentences(folder: Path, language: str) -> Iterator[str]:
    if (path := stored_file(folder, language, "txt")).exists():
        with path.open(encoding="utf-8", newline="\n") as file:
            yield from file


def stored_file(folder: Path, language: str, suffix: str) -> Path:
    """A language's code is the user's text, so it is no part of a path."""
    return folder / f"words-{content_hash(language)}.{suffix}"
