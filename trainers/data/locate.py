"""The files that a corpus's path stands for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainers.data import shards
from trainers.data.archives import DECOMPRESSORS, is_file, is_zip, members, suffix_of
from trainers.data.formats.markup import MARKUP
from trainers.data.languages import sides_by_language
from trainers.data.readers import TABLES
from trainers.data.settings import NAME_BOTH, Files, Pairing, Sides, Split
from trainers.errors import InputError

ENDINGS = [kind + packing for kind in ("", ".txt", *MARKUP) for packing in ("", *DECOMPRESSORS)]


def locate(files: Files, data: Pairing, split: Split) -> list[Files]:
    """Each shard of a corpus: one file with both sides, or a file for each side."""
    if isinstance(files, Sides):
        return _paired_shards(files, split)
    if matched := shards.matches(files):
        return [_one_corpus(path, data) for path in _corpora_among(matched, data)]
    if is_zip(files):
        return _corpus_in(files, shards.corpus_files(members(files)), data, split)
    if files.is_dir() and not _side(str(files), data.source, [""]):
        return _corpus_in(files, shards.files_in(files), data, split)
    return [_one_corpus(files, data)]


def _one_corpus(files: Path, data: Pairing) -> Files:
    for prefix in (str(files), stem := _stem(files, data)):
        source = _side(prefix, data.source, ("", "-src", "-ref"))
        target = _side(prefix, data.target, ("", "-ref", "-src"))
        if source and target:
            return Sides(source=source, target=target)
    if found := source or target:
        missing = data.target if source else data.source
        raise InputError(
            f"Found {found}, but no {Path(stem).name}.{missing} beside it. Check the language "
            f"codes, or {NAME_BOTH}."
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


def _stem(path: Path, data: Pairing) -> str:
    """Users also give one of the two files, or as much of it as the shell completes."""
    languages = "|".join(map(re.escape, (data.source, data.target)))
    endings = "|".join(map(re.escape, ENDINGS))
    return re.sub(rf"((-src|-ref)?\.({languages})({endings})|\.)$", "", str(path))


def _side(prefix: str, language: str, roles: Iterable[str]) -> Path | None:
    paths = (Path(f"{prefix}{role}.{language}{ending}") for role in roles for ending in ENDINGS)
    return next(filter(is_file, paths), None)


def _corpus_in(folder: Path, files: Sequence[Path], data: Pairing, split: Split) -> list[Files]:
    """A zip is a folder too."""
    stems = {place: path.name.partition(".")[0] for place, path in enumerate(files)}
    named = sides_by_language(stems, data)
    if named and all(list(stems.values()).count(stems[place]) == 1 for place in named):
        return [Sides(source=files[named[0]], target=files[named[1]])]  # as FLORES has them
    corpora = _corpora_among(files, data)
    if is_zip(folder):  # beside its two sides, a zip has only a description of them
        corpora = [path for path in corpora if path not in files] or corpora
    return [_one_corpus(path, data) for path in shards.shards_of(folder, corpora, split)]


def _corpora_among(files: Sequence[Path], data: Pairing) -> list[Path]:
    """`train` for `train.de` and `train.en`. Plain text beside those is in other languages."""
    stems = {path: Path(stem) for path in files if (stem := _stem(path, data)) != str(path)}
    wanted = (path for path in files if not stems or path in stems or suffix_of(path) in TABLES)
    return list(dict.fromkeys(stems.get(path, path) for path in wanted))


def _paired_shards(files: Sides, split: Split) -> list[Files]:
    def shards_at(path: Path) -> Sequence[Path]:
        if path.is_dir():
            return shards.shards_of(path, shards.files_in(path), split)
        return shards.matches(path) or [path]

    sides = list(map(shards_at, files.paths))
    if len(set(map(len, sides))) > 1:
        raise InputError(
            f"{files} stand for {' and '.join(str(len(side)) for side in sides)} files. "
            "Each side needs as many."
        )
    return [Sides(source=own[0], target=own[1:]) for own in zip(*sides, strict=True)]
