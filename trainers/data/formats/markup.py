"""The segments of IWSLT's XML and WMT's SGML.

Files as released have a bare `&` or `<` in their text, which an XML parser refuses and an HTML
parser misreads. So only the tags `doc` and `seg` are looked for, and all else in a `seg` is text.
"""

import html
import re
from collections.abc import Iterator
from html.entities import html5
from pathlib import Path

from trainers.data.lines import MAX_LINE_BYTES, Segment, overlong, read_lines
from trainers.errors import InputError

MARKUP = (".xml", ".sgm", ".sgml")
TAG = re.compile(r"<(/?seg|doc)(\s[^<>]*|/)?>", re.IGNORECASE)
ID = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^\s"'>/]*)""", re.IGNORECASE)
ESCAPED = re.compile(r"<!\[CDATA\[([^]]*+(?:](?!]>)[^]]*+)*+)(?:]]>|$)|&(#?\w{1,32};)")


def read_segments(path: Path, encoding: str) -> Iterator[Segment]:
    document, name, text, opened = "", "", "", 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        position = 0
        for tag in TAG.finditer(line):
            kind, attributes = tag[1].lower(), tag[2] or ""
            if bool(opened) != (kind == "/seg"):
                raise _unbalanced(path, opened or number)
            label = found[1] if (found := ID.search(attributes)) else ""
            if kind == "doc":
                document = label
            elif kind == "seg":
                name, text, opened = f"segment {label} of document {document}", "", number
                position = tag.end()
            if kind == "/seg" or (opened and attributes.endswith("/")):
                yield Segment(_as_meant(text + line[position : tag.start()]), opened, name)
                opened = 0
        if opened:
            text += f"{line[position:]}\n"
            if len(text) > MAX_LINE_BYTES:
                raise overlong(path, opened)
    if opened:
        raise _unbalanced(path, opened)


def _as_meant(text: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if found[2] is None:
            return found[1]
        # `unescape` alone would find `&not` in `&notes;`.
        return html.unescape(found[0]) if found[2][0] == "#" else html5.get(found[2], found[0])

    return " ".join(filter(None, map(str.strip, ESCAPED.sub(plain, text).split("\n"))))


def _unbalanced(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: <seg> and </seg> do not pair up. Mend the file, or fetch it again."
    )
