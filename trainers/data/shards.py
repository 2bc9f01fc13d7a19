"""The shards of one corpus, among the files of a folder or the matches of a glob."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainers.data.settings import Split
from trainers.errors import InputError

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
