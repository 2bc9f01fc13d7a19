"""The text of a TMX or XLIFF segment, without the codes for its document's formatting."""

import re
from typing import Any

Element = Any

CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec", "cp", "br"}
"""These stand for the formatting of the document that was translated, and hold none of its text."""
BREAK_TYPE = re.compile(r"(x-|xlf:)?(lb|pb|cb|br|tab|(line|page|column)?[-_ ]?break)", re.I)
BREAK_CODE = re.compile(
    r"</?(w:|text:)?(br|cr|tab|line-break|p|div|li|t[dhr]|h[1-6r])\b|\\(line|par|tab|[nrt])\b"
    r"""|&nbsp;|^\s+$|val=["']\s+["']""",
    re.IGNORECASE,
)
# XML cannot hold these two characters, so they are free to mark where the codes were.
BREAK, UNKNOWN = "\0", "\1"
MARKS = re.compile(f"[{BREAK}{UNKNOWN}]+")
UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]")


def text_of(element: Element) -> str:
    if element is None:
        return ""
    return MARKS.sub(_spacing, _marked(element)) if len(element) else element.text or ""


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _marked(element: Element) -> str:
    inner = (
        (_mark(child) if name_of(child) in CODES else _marked(child)) + (child.tail or "")
        for child in element
    )
    is_deleted = element.get("mtype") == "x-sdl-deleted"  # a tracked change in Trados
    return "" if is_deleted else (element.text or "") + "".join(inner)


def _mark(code: Element) -> str:
    types = [code.get(key) or "" for key in ("type", "ctype", "subType")]
    contents = [code.text or "", *(code.get(key) or "" for key in ("equiv-text", "equiv", "disp"))]
    if any(map(BREAK_TYPE.fullmatch, [name_of(code), *types])) or any(
        map(BREAK_CODE.search, contents)
    ):
        return BREAK
    return UNKNOWN if name_of(code) in ("x", "ph", "cp") and not any(contents) else ""


def _spacing(marks: re.Match[str]) -> str:
    """A space, if two words would be glued without it.

    Trados does not say in place what a code stands for. One that stands alone between two words
    is nearly always a break or a tab.
    """
    text, (start, end) = marks.string, marks.span()
    before, after = text[start - 1 : start], text[end : end + 1]
    if not (before.strip() and after.strip()) or UNSPACED.search(before + after):
        return ""
    parts_words = after.isalpha() and (before.isalnum() or before in ".,:;!?")
    return " " if BREAK in marks[0] or parts_words else ""
