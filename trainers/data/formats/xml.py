"""Readers for XML corpora: TMX, XLIFF 1.2 and 2, WMT's test sets, and IWSLT's and WMT's SGML."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from html.entities import html5
from pathlib import Path
from typing import Any, NamedTuple

from trainers.data.languages import columns_by_language, find_language_column
from trainers.data.lines import (
    MAX_LINE_BYTES,
    Row,
    Segment,
    Warn,
    line_too_long_error,
    open_bytes,
    read_lines,
    to_single_line,
)
from trainers.data.settings import NAME_BOTH_FILES_HINT, CorpusConfig
from trainers.errors import InputError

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


LANG = "{http://www.w3.org/XML/1998/namespace}lang"
UNTRANSLATED = {"new", "needs-translation"}


class Unit(NamedTuple):
    """One sentence, in each language that the file has it in."""

    line: int
    languages: tuple[str, ...]
    """A language comes more than once if it has several translations, and is "" if not given."""
    sentences: list[str]


def read_xml(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    @cache
    def places(languages: tuple[str, ...]) -> list[int]:
        """Of the source, and then of each reference. None of them if a side is missing."""
        if not (sides := columns_by_language(dict(enumerate(_completed(languages, data))), data)):
            return []
        target = languages[sides[1]]
        return [sides[0], *(place for place, own in enumerate(languages) if own == target)]

    found, others = 0, Counter[str]()
    for line, languages, sentences in _units(path):
        if own := places(languages):
            found += 1
            source, target, *more = (to_single_line(sentences[place], path, found) for place in own)
            yield source, target, line, *more
        else:
            others[" and ".join(dict.fromkeys(languages))[:100] or "none"] += 1
    if others:
        problem = (
            f"{path}: {others.total():,} of its {found + others.total():,} units do not have both "
            f"{data.source} and {data.target}, but {others.most_common(1)[0][0]}"
        )
        if not found:
            raise InputError(f"{problem}. Check the language codes.")
        warn(f"{problem}. They are left out.")


def _completed(languages: tuple[str, ...], data: CorpusConfig) -> tuple[str, ...]:
    """XLIFF need not name its target language, which is then taken to be the other side's."""
    is_target = find_language_column(dict(enumerate(languages)), data.target) is not None
    return tuple(own or (data.source if is_target else data.target) for own in languages)


def _tmx_units(unit: Element) -> Iterator[Unit]:
    variants = unit.findall("{*}tuv")
    languages = tuple(variant.get(LANG) or variant.get("lang") or "?" for variant in variants)
    yield Unit(
        unit.sourceline, languages, [text_of(variant.find("{*}seg")) for variant in variants]
    )


def _xliff_units(unit: Element) -> Iterator[Unit]:
    """Version 1.2 has its text in the unit, and version 2 in the unit's segments."""
    stated = {key: value for up in unit.iterancestors() for key, value in up.items()}
    source = stated.get("source-language") or stated.get("srcLang") or "?"
    target = stated.get("target-language") or stated.get("trgLang") or ""
    for segment in unit.findall("{*}segment") or [unit]:
        sides = [side for name in ("source", "target") for side in segment.findall(f"{{*}}{name}")]
        named = zip(sides, (source, target), strict=False)
        languages = tuple(side.get(LANG) or language for side, language in named)
        for sentences in _xliff_sentences(segment, sides):
            yield Unit(segment.sourceline, languages[: len(sentences)], sentences)


def _xliff_sentences(unit: Element, sides: list[Element]) -> Iterator[list[str]]:
    """Each source, with its translation if it has one. Trados has a paragraph in a unit."""
    whole = list(map(text_of, sides))
    if len(sides) < 2:
        yield whole
        return
    sources, targets = _segments(unit.find("{*}seg-source")), _segments(sides[1])
    if sources and (targets or not whole[1].strip()):
        for name, source in sources.items():
            yield [source, targets[name]] if targets.get(name, "").strip() else [source]
    elif sides[1].get("state") in UNTRANSLATED and whole[0] == whole[1]:  # a copy, to type over
        yield whole[:1]
    else:
        yield whole


def _segments(side: Element) -> dict[str, str]:
    marks = side.iter("{*}mrk") if side is not None and len(side) else ()
    return {mark.get("mid"): text_of(mark) for mark in marks if mark.get("mtype") == "seg"}


def _wmt_units(document: Element) -> Iterator[Unit]:
    """Systems' outputs, which are `hyp`, are not references."""
    sides = [*document.findall("src"), *document.findall("ref")]
    segments = [{segment.get("id"): segment for segment in side.iter("seg")} for side in sides]
    for name, first in segments[0].items() if segments else ():
        having = [place for place, own in enumerate(segments) if name in own]
        languages = tuple(sides[place].get("lang") or "?" for place in having)
        yield Unit(first.sourceline, languages, [text_of(segments[p][name]) for p in having])


FORMATS: dict[str, tuple[tuple[str, ...], Callable[[Element], Iterator[Unit]]]] = {
    "tmx": (("{*}tu",), _tmx_units),
    "xliff": (("{*}trans-unit", "{*}unit"), _xliff_units),
    "dataset": (("doc",), _wmt_units),
}
"""By the root's tag: the elements that hold sentences, and how to read one."""


def _units(path: Path) -> Iterator[Unit]:
    """XML names its own encoding. No entity or DTD is fetched."""
    from lxml import etree

    safe: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False}
    try:
        with open_bytes(path) as file:
            _, root = next(etree.iterparse(file, ["start"], **safe))
        if name_of(root) not in FORMATS:
            raise InputError(
                f"{path} is not TMX, XLIFF or WMT's XML. If it has one language, {NAME_BOTH_FILES_HINT}."
            )
        tags, read = FORMATS[name_of(root)]
        with open_bytes(path) as file:
            for _, element in etree.iterparse(file, tag=tags, remove_comments=True, **safe):
                yield from read(element)
                element.clear()
                while element.getprevious() is not None:  # or the whole tree would stay in memory
                    del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{path}: not valid XML ({error.msg}). Mend the file, or fetch it again."
        ) from None


MARKUP_SUFFIXES = (".xml", ".sgm", ".sgml")
TAG = re.compile(r"<(/?seg|doc)(\s[^<>]*|/)?>", re.IGNORECASE)
ID = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^\s"'>/]*)""", re.IGNORECASE)
ESCAPED = re.compile(r"<!\[CDATA\[([^]]*+(?:](?!]>)[^]]*+)*+)(?:]]>|$)|&(#?\w{1,32};)")


def read_segments(path: Path, encoding: str) -> Iterator[Segment]:
    """Yield the segments of one language from IWSLT's XML or WMT's SGML.

    Files as released have a bare `&` or `<` in their text, which an XML parser refuses and an HTML
    parser misreads. So only the tags `doc` and `seg` are matched, and all else in a `seg` is text.
    """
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
                raise line_too_long_error(path, opened)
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
