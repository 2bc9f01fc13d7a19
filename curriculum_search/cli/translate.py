import signal
import sys
from collections.abc import Iterator
from io import BufferedReader
from typing import cast

from curriculum_search.cli.options import (
    Dedup,
    GroupSize,
    Iterations,
    ModelPath,
    Npd,
    TrustPlugins,
    UseTeacher,
)
from trainers.data.lines import MAX_LINE_BYTES, overlong
from trainers.errors import InputError


def translate(
    model: ModelPath,
    npd: Npd = None,
    teacher: UseTeacher = False,
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Translate standard input to standard output, line for line."""
    from curriculum_search.decoding_options import decoding_method
    from trainers.pipeline.model_folder import ModelFolder

    folder = ModelFolder(model, trust_plugins)
    method = decoding_method(folder, npd, teacher, k, dedup, iterations)
    translator = folder.translator(method)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end as any filter does when `head` has enough
    for lines in _lines_as_they_come(cast(BufferedReader, sys.stdin.buffer)):
        sys.stdout.buffer.writelines(
            f"{line}\n".encode() for line in translator.translate(lines, method)
        )
        sys.stdout.buffer.flush()


def _lines_as_they_come(stream: BufferedReader) -> Iterator[list[str]]:
    """All the whole lines that are waiting: one as it is typed, or many from a file."""
    seen, rest = 0, b""
    while (chunk := stream.read1(1 << 18)) or rest:
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        if len(lines[0] if lines else rest) > MAX_LINE_BYTES:  # only the first spans chunks
            raise overlong("Standard input", seen + 1)
        decoded = []
        for seen, line in enumerate(lines, seen + 1):  # noqa: B020 (counts on across chunks)
            try:
                decoded.append(line.decode("utf-8-sig"))
            except UnicodeDecodeError:
                raise InputError(
                    f"Standard input, line {seen}: not UTF-8. Convert it first."
                ) from None
        yield decoded
