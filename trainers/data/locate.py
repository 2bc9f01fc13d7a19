"""Resolution of a corpus's path (a prefix, glob, folder or zip) to the files of its shards."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainers.data.formats.xml import MARKUP_SUFFIXES
from trainers.data.languages import columns_by_language
from trainers.data.lines import DECOMPRESSORS, format_suffix, is_file, is_zip, members
from trainers.data.readers import TABLES
from trainers.data.settings import (
    NAME_BOTH_FILES_HINT,
    CorpusConfig,
    CorpusFiles,
    ParallelFiles,
    Split,
)
from trainers.errors import InputError

ENDINGS = [
    kind + packing for kind in ("", ".txt", *MARKUP_SUFFIXES) for packing in ("", *DECOMPRESSORS)
]


def locate(files: CorpusFiles, data: CorpusConfig, split: Split) -> list[CorpusFiles]:
    """Each shard of a corpus: one file with both sides, or a file for each side."""
    if isinstance(files, ParallelFiles):
        return _paired_shards(files, split)
    if matched := matches(files):
        return [_one_corpus(path, data) for path in _corpora_among(matched, data)]
    if is_zip(files):
        return _corpus_in(files, corpus_files(members(files)), data, split)
    if files.is_dir() and not _side(str(files), data.source, [""]):
        return _corpus_in(files, files_in(files), data, split)
    return [_one_corpus(files, data)]


def _one_corpus(files: Path, data: CorpusConfig) -> CorpusFiles:
    for prefix in (str(files), stem := _stem(files, data)):
        source = _side(prefix, data.source, ("", "-src", "-ref"))
        target = _side(prefix, data.target, ("", "-ref", "-src"))
        if source and target:
            return ParallelFiles(source=source, target=target)
    if found := source or target:
        missing = data.target if source else data.source
        raise InputError(
            f"Found {found}, but no {Path(stem).name}.{missing} beside it. Check the language "
            f"codes, or {NAME_BOTH_FILES_HINT}."
        )
    if is_file(files):
        return files
    raise InputError(
        f"Found neither the file {files} nor {files.name}.{data.source} and {files.name}."
        f"{data.target} beside it. Check the path, and the folder that --data names."
    )


def locate_side(path: Path, language: str) -> Path:
    """A file of one language, by its path or by its corpus's."""
    return path if is_file(path) else _side(str(path), language, [""]) or path


def _stem(path: Path, data: CorpusConfig) -> str:
    """Users also give one of the two files, or as much of it as the shell completes."""
    languages = "|".join(map(re.escape, (data.source, data.target)))
    endings = "|".join(map(re.escape, ENDINGS))
    return re.sub(rf"((-src|-ref)?\.({languages})({endings})|\.)$", "", str(path))


def _side(prefix: str, language: str, roles: Iterable[str]) -> Path | None:
    paths = (Path(f"{prefix}{role}.{language}{ending}") for role in roles for ending in ENDINGS)
    return next(filter(is_file, paths), None)


def _corpus_in(
    folder: Path, files: Sequence[Path], data: CorpusConfig, split: Split
) -> list[CorpusFiles]:
    """A zip is a folder too."""
    stems = {place: path.name.partition(".")[0] for place, path in enumerate(files)}
    named = columns_by_language(stems, data)
    if named and all(list(stems.values()).count(stems[place]) == 1 for place in named):
        return [ParallelFiles(source=files[named[0]], target=files[named[1]])]  # as FLORES has them
    corpora = _corpora_among(files, data)
    if is_zip(folder):  # beside its two sides, a zip has only a description of them
        corpora = [path for path in corpora if path not in files] or corpora
    return [_one_corpus(path, data) for path in shards_of(folder, corpora, split)]


def _corpora_among(files: Sequence[Path], data: CorpusConfig) -> list[Path]:
    """`train` for `train.de` and `train.en`. Plain text beside those is in other languages."""
    stems = {path: Path(stem) for path in files if (stem := _stem(path, data)) != str(path)}
    wanted = (path for path in files if not stems or path in stems or format_suffix(path) in TABLES)
    return list(dict.fromkeys(stems.get(path, path) for path in wanted))


def _paired_shards(files: ParallelFiles, split: Split) -> list[CorpusFiles]:
    def shards_at(path: Path) -> Sequence[Path]:
        if path.is_dir():
            return shards_of(path, files_in(path), split)
        return matches(path) or [path]

    sides = list(map(shards_at, files.paths))
    if len(set(map(len, sides))) > 1:
        raise InputError(
            f"{files} stand for {' and '.join(str(len(side)) for side in sides)} files. "
            "Each side needs as many."
        )
    return [ParallelFiles(source=own[0], target=own[1:]) for own in zip(*sides, strict=True)]


NO_CORPUS = re.compile(r"[._]|readme|licen[cs]e|info$|dataset_infos?\.json|.*\.md$", re.IGNORECASE)
SPLIT_NAMES = {
    "train": re.compile(r"(?<![a-z])train", re.IGNORECASE),
    "valid": re.compile(r"(?<![a-z])(val|valid|validation|dev|newsdev)(?![a-z])", re.IGNORECASE),
    "test": re.compile(r"(?<![a-z])(test|tst|devtest|newstest)(?![a-z])", re.IGNORECASE),
}
NUMBERING = re.compile(r"[\da-f]{16,}|\d+")
"""What tells one shard's name from another's: numbers, and Hugging Face's hashes."""
ONE_OF = re.compile(r"\d+-of-(\d+)")


def matches(pattern: Path) -> list[Path]:
    """The glob begins below the last folder that exists, whose own name may have a `[` in it."""
    root = next(filter(Path.is_dir, pattern.parents), pattern.parent)
    rest = str(pattern.relative_to(root))
    if pattern.exists() or not re.search(r"[*?[]", rest):
        return []
    try:
        return corpus_files(filter(Path.is_file, root.glob(rest)))
    except ValueError as error:
        raise InputError(f"{pattern}: {error}.") from None


def files_in(folder: Path) -> list[Path]:
    return corpus_files(filter(Path.is_file, folder.glob("*")))


def corpus_files(paths: Iterable[Path]) -> list[Path]:
    """In the order of their numbers, so that part-10 follows part-9 on every file system."""

    def order(path: Path) -> tuple[str, Path]:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)), path

    return sorted((path for path in paths if not NO_CORPUS.match(path.name)), key=order)


def shards_of(folder: Path, corpora: Sequence[Path], split: Split) -> Sequence[Path]:
    """A folder often holds validation and test beside training, or one corpus in several forms."""
    if not corpora:
        raise InputError(f"{folder} holds no corpus. Check the path, or name a folder inside it.")
    if len(_kinds(corpora)) > 1:
        wanted = split.partition(".")[0]
        own = [path for path in corpora if _splits_in(path.name) == [wanted]]
        if len(kinds := _kinds(own)) != 1:
            listed = list(kinds.values()) or list(_kinds(corpora).values())
            raise InputError(
                f"{folder} holds {', '.join(path.name for path in listed[:8])}. Check the language "
                f"codes, or name the one to read, as in {listed[0]}, or several with a glob."
            )
        corpora = own
    if (total := ONE_OF.search(corpora[0].name)) and int(total[1]) != len(corpora):
        raise InputError(
            f"{folder} holds {len(corpora):,} shards, but their names say {int(total[1]):,}. "
            "Fetch them again, or give a glob to read those that are there."
        )
    return corpora


def _kinds(paths: Sequence[Path]) -> dict[str, Path]:
    """The first of each set of paths that differ only in their numbers."""
    kinds: dict[str, Path] = {}
    for path in paths:
        kinds.setdefault(NUMBERING.sub("0", str(path)), path)
    return kinds


def _splits_in(name: str) -> list[Split]:
    return [split for split, pattern in SPLIT_NAMES.items() if pattern.search(name)]
