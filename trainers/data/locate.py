"""Resolution of a corpus's path (a prefix, glob, folder or zip) to the files of its shards.

A prefix such as `train` stands for a file per language: `train.de` and `train.en`.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainers.data.formats.xml import MARKUP_SUFFIXES
from trainers.data.languages import columns_by_language
from trainers.data.lines import DECOMPRESSORS, format_suffix, is_file, is_zip, zip_members
from trainers.data.readers import TABLE_SUFFIXES
from trainers.data.settings import (
    NAME_BOTH_FILES_HINT,
    CorpusConfig,
    CorpusFiles,
    ParallelFiles,
    Split,
)
from trainers.errors import InputError

SIDE_SUFFIXES = [
    extension + compression
    for extension in ("", ".txt", *MARKUP_SUFFIXES)
    for compression in ("", *DECOMPRESSORS)
]
"""The suffixes that may follow the language code in a file's name, as in `train.de.txt.gz`."""


def locate(files: CorpusFiles, data: CorpusConfig, split: Split) -> list[CorpusFiles]:
    """Return the shards of a corpus. Each is one file with both sides, or a file for each side."""
    if isinstance(files, ParallelFiles):
        return _paired_shards(files, split)
    matched = expand_glob(files)
    if matched:
        return [_resolve_prefix(path, data) for path in _corpora_among(matched, data)]
    if is_zip(files):
        return _locate_in_folder(files, _sorted_corpus_files(zip_members(files)), data, split)
    if files.is_dir() and not _find_side_file(str(files), data.source, [""]):
        return _locate_in_folder(files, _list_folder(files), data, split)
    return [_resolve_prefix(files, data)]


def _resolve_prefix(path: Path, data: CorpusConfig) -> CorpusFiles:
    """Return the source and target files that `path` is a prefix of, or else the file itself."""
    stem = _strip_language_suffix(path, data)
    for prefix in (str(path), stem):
        source = _find_side_file(prefix, data.source, ("", "-src", "-ref"))
        target = _find_side_file(prefix, data.target, ("", "-ref", "-src"))
        if source and target:
            return ParallelFiles(source=source, target=target)
    if source or target:
        missing_language = data.target if source else data.source
        raise InputError(
            f"Found {source or target}, but no {Path(stem).name}.{missing_language} beside it. "
            f"Check the language codes, or {NAME_BOTH_FILES_HINT}."
        )
    if is_file(path):
        return path
    raise InputError(
        f"Found neither the file {path} nor {path.name}.{data.source} and {path.name}."
        f"{data.target} beside it. Check the path, and the folder that --data names."
    )


def locate_side(path: Path, language: str) -> Path:
    """Return the file of one language, given its own path or its corpus's prefix."""
    if is_file(path):
        return path
    return _find_side_file(str(path), language, [""]) or path


def _strip_language_suffix(path: Path, data: CorpusConfig) -> str:
    """Return the prefix `train` of `train.de.gz`, or of `train.` as the shell completes it."""
    languages = "|".join(map(re.escape, (data.source, data.target)))
    suffixes = "|".join(map(re.escape, SIDE_SUFFIXES))
    return re.sub(rf"((-src|-ref)?\.({languages})({suffixes})|\.)$", "", str(path))


def _find_side_file(prefix: str, language: str, roles: Iterable[str]) -> Path | None:
    """Return the first existing `{prefix}{role}.{language}{suffix}`. WMT has roles -src, -ref."""
    paths = (
        Path(f"{prefix}{role}.{language}{suffix}") for role in roles for suffix in SIDE_SUFFIXES
    )
    return next(filter(is_file, paths), None)


def _locate_in_folder(
    folder: Path, files: Sequence[Path], data: CorpusConfig, split: Split
) -> list[CorpusFiles]:
    """Return the shards of a split among the files of a folder or zip."""
    stems = {index: path.name.partition(".")[0] for index, path in enumerate(files)}
    indices = columns_by_language(stems, data)
    if indices and all(list(stems.values()).count(stems[index]) == 1 for index in indices):
        # Each language has one file that is named after it, as in FLORES.
        return [ParallelFiles(source=files[indices[0]], target=files[indices[1]])]
    corpora = _corpora_among(files, data)
    if is_zip(folder):  # beside its two sides, a zip has only a description of them
        corpora = [path for path in corpora if path not in files] or corpora
    return [_resolve_prefix(path, data) for path in _select_shards(folder, corpora, split)]


def _corpora_among(files: Sequence[Path], data: CorpusConfig) -> list[Path]:
    """Reduce files to corpus paths, such as the prefix `train` for `train.de` and `train.en`.

    If there is any prefix, other plain-text files are taken to be other languages, and dropped.
    """
    stems = {path: _strip_language_suffix(path, data) for path in files}
    prefixes = {path: Path(stem) for path, stem in stems.items() if stem != str(path)}
    corpora = (
        prefixes.get(path, path)
        for path in files
        if not prefixes or path in prefixes or format_suffix(path) in TABLE_SUFFIXES
    )
    return list(dict.fromkeys(corpora))


def _paired_shards(files: ParallelFiles, split: Split) -> list[CorpusFiles]:
    """Expand each side's folder or glob, and pair up the resulting files in order."""

    def shards_at(path: Path) -> Sequence[Path]:
        if path.is_dir():
            return _select_shards(path, _list_folder(path), split)
        return expand_glob(path) or [path]

    sides = list(map(shards_at, files.paths))
    if len(set(map(len, sides))) > 1:
        raise InputError(
            f"{files} stand for {' and '.join(str(len(side)) for side in sides)} files. "
            "Each side needs as many."
        )
    return [ParallelFiles(source=paths[0], target=paths[1:]) for paths in zip(*sides, strict=True)]


IGNORED_FILE = re.compile(
    r"[._]|readme|licen[cs]e|info$|dataset_infos?\.json|.*\.md$", re.IGNORECASE
)
SPLIT_PATTERNS = {
    "train": re.compile(r"(?<![a-z])train", re.IGNORECASE),
    "valid": re.compile(r"(?<![a-z])(val|valid|validation|dev|newsdev)(?![a-z])", re.IGNORECASE),
    "test": re.compile(r"(?<![a-z])(test|tst|devtest|newstest)(?![a-z])", re.IGNORECASE),
}
SHARD_NUMBER = re.compile(r"[\da-f]{16,}|\d+")
"""The parts that differ between the names of shards: numbers, and Hugging Face's hashes."""
SHARD_COUNT = re.compile(r"\d+-of-(\d+)")


def expand_glob(pattern: Path) -> list[Path]:
    """Return the corpus files that match a glob, or nothing if the path exists or is no glob.

    The glob begins below the last folder that exists, whose own name may contain a `[`.
    """
    root = next(filter(Path.is_dir, pattern.parents), pattern.parent)
    relative_pattern = str(pattern.relative_to(root))
    if pattern.exists() or not re.search(r"[*?[]", relative_pattern):
        return []
    try:
        return _sorted_corpus_files(filter(Path.is_file, root.glob(relative_pattern)))
    except ValueError as error:
        raise InputError(f"{pattern}: {error}.") from None


def _list_folder(folder: Path) -> list[Path]:
    return _sorted_corpus_files(filter(Path.is_file, folder.glob("*")))


def _sorted_corpus_files(paths: Iterable[Path]) -> list[Path]:
    """Drop hidden files and metadata, and sort naturally, so that part-10 follows part-9."""

    def natural_key(path: Path) -> tuple[str, Path]:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)), path

    return sorted((path for path in paths if not IGNORED_FILE.match(path.name)), key=natural_key)


def _select_shards(folder: Path, corpora: Sequence[Path], split: Split) -> Sequence[Path]:
    """Return the shards of `split` among a folder's corpora, and check that none is missing.

    A folder often holds validation and test beside training, or one corpus in several formats.
    """
    if not corpora:
        raise InputError(f"{folder} holds no corpus. Check the path, or name a folder inside it.")
    shards = corpora
    if len(_shard_groups(corpora)) > 1:
        split_name = split.partition(".")[0]
        shards = [path for path in corpora if _splits_in_name(path.name) == [split_name]]
        if len(_shard_groups(shards)) != 1:
            choices = _shard_groups(shards or corpora)
            raise InputError(
                f"{folder} holds {', '.join(path.name for path in choices[:8])}. Check the "
                f"language codes, or name the one to read, as in {choices[0]}, or several with a "
                "glob."
            )
    count_match = SHARD_COUNT.search(shards[0].name)
    if count_match and int(count_match[1]) != len(shards):
        raise InputError(
            f"{folder} holds {len(shards):,} shards, but their names say {int(count_match[1]):,}. "
            "Fetch them again, or give a glob to read those that are there."
        )
    return shards


def _shard_groups(paths: Sequence[Path]) -> list[Path]:
    """Group the paths that differ only in their shard numbers, and return the first of each."""
    first_paths: dict[str, Path] = {}
    for path in paths:
        first_paths.setdefault(SHARD_NUMBER.sub("0", str(path)), path)
    return list(first_paths.values())


def _splits_in_name(name: str) -> list[Split]:
    """Return the splits that a file's name mentions, such as `valid` for `newsdev2016.tsv`."""
    return [split for split, pattern in SPLIT_PATTERNS.items() if pattern.search(name)]
