"""The digests that an artefact in a folder is written with, so that damage is noticed."""

from functools import lru_cache
from pathlib import Path

from trainers.errors import Damaged
from trainers.files import digest_of, read_json, write_json

CHECKSUMS = "checksums.json"
FORMAT_1_STATE = "state.json"
"""Older weights have their digests in here. Other old artefacts have none, and are accepted."""


def seal(folder: Path) -> None:
    """A copy of an artefact keeps the digests that it came with."""
    if not (folder / CHECKSUMS).exists():
        write_json(folder / CHECKSUMS, {path.name: digest_of(path) for path in folder.iterdir()})


def verify(folder: Path) -> None:
    """Raises Damaged. A process reads each file once, unless it changes."""
    stamps = ((path.name, path.stat()) for path in sorted(folder.iterdir()))
    _verify(folder, tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stamps))


@lru_cache(maxsize=4096)
def _verify(folder: Path, stamps: object) -> None:
    for name, digest in _recorded(folder).items():
        if not (folder / name).is_file() or digest_of(folder / name) != digest:
            raise Damaged(folder / name)


def _recorded(folder: Path) -> dict[str, str]:
    path = folder / CHECKSUMS
    try:
        if path.exists():
            return dict(read_json(path))
        path = folder / FORMAT_1_STATE
        if path.exists() or any(folder.glob("weights.*")):
            return dict(read_json(path)["digests"])
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise Damaged(path) from None
    if not any(folder.iterdir()):
        raise Damaged(folder)
    return {}
