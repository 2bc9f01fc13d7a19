"""Writing where the user asks, over nothing but what an earlier command wrote."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

from trainers.errors import InputError

LISTING = ".curriculum-search"
"""In a folder of ours, the names of the files that we wrote there."""


def require_replaceable(path: Path, start: str, what: str) -> None:
    """`start` is how an earlier one of `what` begins."""
    found = b""
    if path.is_file():
        with path.open("rb") as file:
            found = file.read(200).removeprefix(BOM_UTF8).strip()
    if path.is_dir() or (found and not found.startswith(start.encode())):
        raise InputError(f"{path} exists, and is not an earlier {what}. Choose another name.")


def as_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder.")
    listing = folder / LISTING
    ours = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    for name in files:
        if name not in ours and (folder / name).exists():
            raise InputError(f"{folder / name} exists, and is not ours. Choose another folder.")
    write_file(listing, as_lines(dict.fromkeys([*ours, *files])))
    for name, content in files.items():
        write_file(folder / name, content)
