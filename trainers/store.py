"""The store: write-once artefacts, each a folder named by a hash of all that produced it."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainers.errors import InputError

STORE_VERSION = 1


def name_of(*parts: object) -> str:
    """A name for whatever these JSON values determine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    """Replace `path` in one move, so that no reader sees half of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(value, indent=1), encoding="utf-8")
    draft.replace(path)


def check_version(path: Path, found: object, known: int) -> None:
    if found != known:
        raise InputError(
            f"{path} has format version {found}, and this release reads version {known}. "
            "Upgrade curriculum-search."
        )


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """The file that says what a store, a study or a model folder is."""
    try:
        content = dict(read_json(path))
    except (ValueError, TypeError):
        raise InputError(
            f"{path} is damaged, or is another program's file. Check the path."
        ) from None
    check_version(path, content.get("version"), version)
    return content


def require_unused(out: Path) -> None:
    """An output folder may hold its own store, and nothing else that we could overwrite."""
    if out.is_file() or any(path.name != "store" for path in out.glob("[!.]*")):
        raise InputError(f"{out} is already in use. Choose a new or empty folder as --out.")


class Store:
    """Artefacts are addressed by keys such as `models/3fa1…`. Nothing is created until one is."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._marker = self.root / "store.json"
        used = self.root.is_file() or any(self.root.glob("[!.]*"))
        if self._marker.exists():
            read_versioned(self._marker, STORE_VERSION)
        elif used:  # `clean` would take what is there for its own
            raise InputError(f"{root} is in use, and is not a store. Choose a new or empty folder.")

    def folder(self, kind: str) -> Path:
        """One of the store's top folders, made along with the store if need be."""
        if not self._marker.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            write_json(self._marker, {"version": STORE_VERSION})
        (self.root / kind).mkdir(exist_ok=True)
        return self.root / kind

    def find(self, key: str) -> Path | None:
        path = self.root / key
        return path if path.is_dir() else None

    def names(self, prefix: str) -> list[str]:
        """What is directly under `prefix`."""
        folder = self.find(prefix)
        return sorted(path.name for path in folder.iterdir()) if folder else []

    def size(self, key: str) -> int:
        """The bytes under `key`. Other processes may be adding and removing them meanwhile."""
        total = 0
        for folder, _, files in os.walk(self.root / key):
            with suppress(FileNotFoundError):
                total += sum(Path(folder, file).stat().st_size for file in files)
        return total

    def publish(self, key: str, write: Callable[[Path], object]) -> bool:
        """Have `write` fill a folder aside, then give it its name. False if another came first."""
        destination = self.root / key
        with tempfile.TemporaryDirectory(dir=self.folder("drafts")) as aside:
            draft = Path(aside, "artefact")
            draft.mkdir()
            write(draft)
            destination.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.rename(destination)
            except OSError:
                if not destination.is_dir():
                    raise
                return False
        return True

    def obtain(self, key: str, write: Callable[[Path], object]) -> Path:
        """The artefact's folder, made by `write` unless the store already has it."""
        if not self.find(key):
            self.publish(key, write)
        return self.root / key

    def record(self, key: str, compute: Callable[[], object]) -> Any:
        """`obtain`, for an artefact that is one JSON value."""
        self.obtain(key, lambda folder: write_json(folder / "record.json", compute()))
        return self.read_record(key)

    def read_record(self, key: str) -> Any:
        folder = self.find(key)
        return read_json(folder / "record.json") if folder else None

    def remove(self, key: str) -> None:
        """Take the name away first, so that a half-deleted artefact is never seen."""
        with (
            tempfile.TemporaryDirectory(dir=self.folder("drafts")) as aside,
            suppress(FileNotFoundError),
        ):
            (self.root / key).rename(Path(aside, "artefact"))
