"""`prepare`'s processor time and memory in each format, on Tatoeba and on ten times Tatoeba.

python -m benchmarks.formats --corpora CORPORA [--only a.tmx,a.parquet]
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from multiprocessing import get_context
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow
from pyarrow import parquet

from benchmarks.harness import Bench
from benchmarks.scale import Cost, run

Pairs = list[list[str]]
SEGMENTS_PER_DOCUMENT = 100


def tsv(pairs: Pairs) -> bytes:
    return "".join(f"{source}\t{target}\n" for source, target in pairs).encode()


def quoted(pairs: Pairs, delimiter: str) -> bytes:
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("en", "de"), *pairs])
    return text.getvalue().encode()


def records(pairs: Pairs) -> list[dict[str, dict[str, str]]]:
    return [{"translation": {"en": source, "de": target}} for source, target in pairs]


def as_parquet(pairs: Pairs) -> bytes:
    parquet.write_table(pyarrow.Table.from_pylist(records(pairs)), content := io.BytesIO())
    return content.getvalue()


def as_zip(pairs: Pairs) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            archive.writestr(f"a.{language}", "\n".join(side))
    return content.getvalue()


def xml(outer: str, unit: str, pairs: Iterable[list[str]]) -> str:
    units = (unit.format(*map(escape, pair), n=n) for n, pair in enumerate(pairs))
    return outer.format("\n".join(units))


def wmt(pairs: Pairs) -> bytes:
    starts = range(0, len(pairs), SEGMENTS_PER_DOCUMENT)
    documents = (
        xml('<doc><src lang="en">{}</src>', '<seg id="{n}">{0}</seg>', own)
        + xml('<ref lang="de">{}</ref></doc>', '<seg id="{n}">{1}</seg>', own)
        for own in (pairs[start : start + SEGMENTS_PER_DOCUMENT] for start in starts)
    )
    return f"<dataset>{''.join(documents)}</dataset>".encode()


TMX = (
    "<tmx><body>{}</body></tmx>",
    '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>',
)
XLIFF = (
    '<xliff><file source-language="en" target-language="de"><body>{}</body></file></xliff>',
    "<trans-unit><source>{}</source><target>{}</target></trans-unit>",
)
FORMATS: dict[str, Callable[[Pairs], bytes]] = {
    "a.tsv": tsv,
    "quoted.tsv": lambda pairs: quoted(pairs, "\t"),
    "a.csv": lambda pairs: quoted(pairs, ","),
    "a.tsv.gz": lambda pairs: gzip.compress(tsv(pairs), 1),
    "a.tsv.bz2": lambda pairs: bz2.compress(tsv(pairs)),
    "a.tsv.xz": lambda pairs: lzma.compress(tsv(pairs), preset=0),
    "a.tsv.zst": lambda pairs: pyarrow.compress(tsv(pairs), "zstd", asbytes=True),
    "a.zip": as_zip,
    "a.jsonl": lambda pairs: "\n".join(map(json.dumps, records(pairs))).encode(),
    "a.json": lambda pairs: json.dumps(records(pairs)).encode(),
    "a.parquet": as_parquet,
    "a.tmx": lambda pairs: xml(*TMX, pairs).encode(),
    "a.xlf": lambda pairs: xml(*XLIFF, pairs).encode(),
    "wmt.xml": wmt,
}


def write(tatoeba: Path, copies: int, path: Path) -> None:
    lines = gzip.decompress(tatoeba.read_bytes()).decode().removesuffix("\n").split("\n")
    path.write_bytes(FORMATS[path.name]([line.split("\t") for line in lines] * copies))


def measure(tatoeba: Path, copies: int, name: str) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In another process, or `prepare` would inherit its peak memory.
        writer = get_context("fork").Process(target=write, args=(tatoeba, copies, folder / name))
        writer.start()
        writer.join()
        (folder / "valid.tsv").write_text("Hello.\tHallo.\n")
        space = f"data: {{source: en, target: de, train: {name}, valid: valid.tsv}}"
        (folder / "space.yaml").write_text(space)
        return run("prepare", folder / "space.yaml", "--store", folder / "store")


def main() -> None:
    bench = Bench(__doc__, only={"default": ",".join(FORMATS)})
    tatoeba = bench.options.corpora / "tatoeba/eng-deu.tsv.gz"
    for name in bench.options.only.split(","):
        tenth, whole = (measure(tatoeba, copies, name) for copies in (1, 10))
        seconds, ratio = whole.processor_seconds, whole.processor_seconds / tenth.processor_seconds
        print(f"| {name} | {seconds:.0f} | {ratio:.1f} | {whole.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
