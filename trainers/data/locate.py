"""The files that a corpus's path stands for."""

import re
from collections.abc import Iterable
from pathlib import Path

from trainers.data.archives import DECOMPRESSORS, is_file, is_zip, members
from trainers.data.formats.markup import MARKUP
from trainers.data.settings import NAME_BOTH, Files, Pairing, Sides
from trainers.errors import InputError

ENDINGS = [kind + packing for kind in ("", ".txt", *MARKUP) for packing in ("", *DECOMPRESSORS)]
NO_CORPUS = re.compile(r"[._]|readme|licen[cs]e|info$", re.IGNORECASE)


def locate(files: Files, data: Pairing) -> Files:
    """One file with both sides, or the two files that a path stands for."""
    if isinstance(files, Sides):
        return files
    if is_zip(files):
        return _only_corpus_in(files, data)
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


def _only_corpus_in(archive: Path, data: Pairing) -> Files:
    files = [path for path in members(archive) if not NO_CORPUS.match(path.name)]
    stems = [Path(stem) for path in files if (stem := _stem(path, data)) != str(path)]
    corpora = list(dict.fromkeys(stems)) or files
    if len(corpora) == 1:
        return locate(corpora[0], data)
    if not corpora:
        raise InputError(f"{archive} holds no corpus. Check the path.")
    raise InputError(
        f"{archive} holds {', '.join(path.name for path in corpora[:8])}. Check the language "
        f"codes, or name the one to read, as in {corpora[0]}."
    )
