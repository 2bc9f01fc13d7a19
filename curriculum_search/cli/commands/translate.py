import signal
import sys
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from typing import Annotated, cast

import typer

from curriculum_search.cli.options import (
    BatchSize,
    BeamSize,
    Dedup,
    GroupSize,
    Iterations,
    ModelPath,
    Npd,
    Threads,
    TrustPlugins,
    UseTeacher,
)
from curriculum_search.output.files import as_lines
from trainers.data.lines import MAX_LINE_BYTES, overlong
from trainers.errors import InputError


def translate(
    model: ModelPath,
    npd: Npd = None,
    teacher: UseTeacher = False,
    beam: BeamSize = None,
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    nbest: Annotated[
        int, typer.Option(min=1, max=99, metavar="N", help="N lines for each line, best first.")
    ] = 1,
    scores: Annotated[
        bool, typer.Option("--scores", help="Begin each line with its score and a tab.")
    ] = False,
    batch_size: BatchSize = None,
    threads: Threads = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Translate standard input to standard output, line for line."""
    from curriculum_search.decoding_options import decoding_method, open_model, with_at_least

    folder = open_model(model, trust_plugins, threads)
    method = with_at_least(
        nbest, decoding_method(folder, npd, teacher, k, dedup, iterations, beam), npd
    )
    translator = folder.translator(method, batch_size)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end as any filter does when `head` has enough
    for lines in _lines_as_they_come(cast(BufferedReader, sys.stdin.buffer)):
        if nbest > 1 or scores:
            found = chain.from_iterable(translator.best_few(lines, method, nbest))
            written = [f"{score:.4f}\t{line}" if scores else line for line, score in found]
        else:
            written = translator.translate(lines, method)
        sys.stdout.buffer.write(as_lines(written))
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
