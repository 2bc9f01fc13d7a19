import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, cast

from curriculum_search.cli.options import Dedup, GroupSize, ModelPath, Npd, UseTeacher
from trainers.errors import InputError

if TYPE_CHECKING:
    from trainers.decoding.translator import Method
    from trainers.model_folder import ModelFolder


def translate(
    model: ModelPath,
    npd: Npd = None,
    teacher: UseTeacher = False,
    k: GroupSize = None,
    dedup: Dedup = None,
) -> None:
    """Translate standard input to standard output, line for line."""
    folder, method = open_model(model, npd, teacher, k, dedup)
    translator = folder.translator(method)
    for lines in _lines_as_they_come(cast(BufferedReader, sys.stdin.buffer)):
        sys.stdout.buffer.writelines(
            f"{line}\n".encode() for line in translator.translate(lines, method)
        )
        sys.stdout.buffer.flush()


def open_model(
    path: Path, npd: int | None, teacher: bool, k: str | None, dedup: bool | None
) -> tuple["ModelFolder", "Method"]:
    if npd is not None and npd % 2 == 0:
        raise InputError(f"--npd counts 2B + 1 lengths, so it is odd. Try {npd - 1} or {npd + 1}.")
    if k is not None and k != "N" and not (k.isdecimal() and 1 <= int(k) <= 1024):
        raise InputError(f"--k is '{k}'. Give a whole number from 1 to 1024, or N.")
    finite = None if k in (None, "N") else int(str(k))
    if sum([teacher, finite is not None, npd is not None or k == "N"]) > 1:
        raise InputError("--teacher, --k and --npd are different ways of decoding. Give one.")
    from trainers.model_folder import ModelFolder

    folder = ModelFolder(path)
    return folder, folder.method(npd, teacher, finite, dedup)


def _lines_as_they_come(stream: BufferedReader) -> Iterator[list[str]]:
    """All the whole lines that are waiting: one as it is typed, or many from a file."""
    seen, rest = 0, b""
    while (chunk := stream.read1(1 << 18)) or rest:
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        decoded = []
        for seen, line in enumerate(lines, seen + 1):  # noqa: B020 (counts on across chunks)
            try:
                decoded.append(line.decode("utf-8-sig"))
            except UnicodeDecodeError:
                raise InputError(
                    f"Standard input, line {seen}: not UTF-8. Convert it first."
                ) from None
        yield decoded
