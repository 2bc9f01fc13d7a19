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
"""An lxml element."""

INLINE_CODE_TAGS = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec", "cp", "br"}
"""Inline codes stand for the formatting of the translated document, and hold none of its text."""
BREAK_TYPE = re.compile(r"(x-|xlf:)?(lb|pb|cb|br|tab|(line|page|column)?[-_ ]?break)", re.I)
BREAK_CONTENT = re.compile(
    r"</?(w:|text:)?(br|cr|tab|line-break|p|div|li|t[dhr]|h[1-6r])\b|\\(line|par|tab|[nrt])\b"
    r"""|&nbsp;|^\s+$|val=["']\s+["']""",
    re.IGNORECASE,
)
# XML cannot hold these two characters, so they are free to mark where inline codes were.
BREAK_MARKER = "\0"
UNKNOWN_MARKER = "\1"
MARKERS = re.compile(f"[{BREAK_MARKER}{UNKNOWN_MARKER}]+")
UNSPACED_SCRIPT = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]")


def _plain_text(element: Element) -> str:
    """Return an element's text without inline codes, and with a space where one separated words."""
    if element is None:
        return ""
    if len(element) == 0:
        return element.text or ""
    return MARKERS.sub(_space_for_markers, _text_with_markers(element))


def _local_name(element: Element) -> str:
    """Return an element's tag without its namespace."""
    return str(element.tag).rpartition("}")[2]


def _text_with_markers(element: Element) -> str:
    """Return the text of an element and its descendants, with markers in place of inline codes."""
    if element.get("mtype") == "x-sdl-deleted":  # a tracked change in Trados
        return ""
    text = element.text or ""
    for child in element:
        is_code = _local_name(child) in INLINE_CODE_TAGS
        text += _marker_for(child) if is_code else _text_with_markers(child)
        text += child.tail or ""
    return text


def _marker_for(code: Element) -> str:
    """Return an inline code's marker: for a break, for an unexplained placeholder, or else none."""
    tag = _local_name(code)
    types = [tag, *(code.get(key) or "" for key in ("type", "ctype", "subType"))]
    contents = [code.text or "", *(code.get(key) or "" for key in ("equiv-text", "equiv", "disp"))]
    if any(map(BREAK_TYPE.fullmatch, types)) or any(map(BREAK_CONTENT.search, contents)):
        return BREAK_MARKER
    return UNKNOWN_MARKER if tag in ("x", "ph", "cp") and not any(contents) else ""


def _space_for_markers(markers: re.Match[str]) -> str:
    """Return a space for a run of markers if two words would be joined without it, or else "".

    Trados does not say in place what an inline code stands for. One that stands alone between two
    words is nearly always a break or a tab.
    """
    start, end = markers.span()
    before = markers.string[start - 1 : start]
    after = markers.string[end : end + 1]
    if not (before.strip() and after.strip()) or UNSPACED_SCRIPT.search(before + after):
        return ""
    separates_words = after.isalpha() and (before.isalnum() or before in ".,:;!?")
    return " " if BREAK_MARKER in markers[0] or separates_words else ""


XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
UNTRANSLATED_STATES = {"new", "needs-translation"}


class Unit(NamedTuple):
    """A translation unit: one sentence, in each language that the file has it in."""

    line: int
    languages: tuple[str, ...]
    """A language comes more than once if it has several translations, and is "" if not given."""
    sentences: list[str]


def read_xml(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    """Yield the sentence pairs of a TMX, XLIFF or WMT file, with any further references."""

    @cache
    def sentence_indices(languages: tuple[str, ...]) -> list[int]:
        """Return the index of a unit's source and of each reference; none if a side is missing."""
        sides = columns_by_language(dict(enumerate(_fill_missing_language(languages, data))), data)
        if not sides:
            return []
        target = languages[sides[1]]
        return [sides[0], *(index for index, code in enumerate(languages) if code == target)]

    num_pairs = 0
    skipped_languages = Counter[str]()
    for line, languages, sentences in _read_units(path):
        indices = sentence_indices(languages)
        if indices:
            num_pairs += 1
            texts = (to_single_line(sentences[index], path, num_pairs) for index in indices)
            source, target, *further_references = texts
            yield source, target, line, *further_references
        else:
            skipped_languages[" and ".join(dict.fromkeys(languages))[:100] or "none"] += 1
    if skipped_languages:
        num_skipped = skipped_languages.total()
        problem = (
            f"{path}: {num_skipped:,} of its {num_pairs + num_skipped:,} units do not have both "
            f"{data.source} and {data.target}, but {skipped_languages.most_common(1)[0][0]}"
        )
        if not num_pairs:
            raise InputError(f"{problem}. Check the language codes.")
        warn(f"{problem}. They are left out.")


def _fill_missing_language(languages: tuple[str, ...], data: CorpusConfig) -> tuple[str, ...]:
    """Replace "" by the corpus's other language, since XLIFF need not name its target language."""
    has_target = find_language_column(dict(enumerate(languages)), data.target) is not None
    missing = data.source if has_target else data.target
    return tuple(language or missing for language in languages)


def _tmx_units(unit: Element) -> Iterator[Unit]:
    """Yield the one unit of a TMX `tu` element."""
    variants = unit.findall("{*}tuv")
    languages = tuple(variant.get(XML_LANG) or variant.get("lang") or "?" for variant in variants)
    yield Unit(
        unit.sourceline, languages, [_plain_text(variant.find("{*}seg")) for variant in variants]
    )


def _xliff_units(unit: Element) -> Iterator[Unit]:
    """Yield the units of an XLIFF element: 1.2 has its text in the element, and 2 in segments."""
    inherited = {key: value for ancestor in unit.iterancestors() for key, value in ancestor.items()}
    source_language = inherited.get("source-language") or inherited.get("srcLang") or "?"
    target_language = inherited.get("target-language") or inherited.get("trgLang") or ""
    for segment in unit.findall("{*}segment") or [unit]:
        sides = [*segment.findall("{*}source"), *segment.findall("{*}target")]
        with_defaults = zip(sides, (source_language, target_language), strict=False)
        languages = tuple(side.get(XML_LANG) or default for side, default in with_defaults)
        for sentences in _xliff_sentences(segment, sides):
            yield Unit(segment.sourceline, languages[: len(sentences)], sentences)


def _xliff_sentences(unit: Element, sides: list[Element]) -> Iterator[list[str]]:
    """Yield each source sentence of a unit, with its translation if it has one.

    `sides` are the unit's `source` and `target` elements. Trados has a whole paragraph in a unit,
    and marks its sentences.
    """
    texts = list(map(_plain_text, sides))
    if len(sides) < 2:
        yield texts
        return
    sources = _marked_sentences(unit.find("{*}seg-source"))
    targets = _marked_sentences(sides[1])
    if sources and (targets or not texts[1].strip()):
        for mark_id, source in sources.items():
            yield [source, targets[mark_id]] if targets.get(mark_id, "").strip() else [source]
    elif sides[1].get("state") in UNTRANSLATED_STATES and texts[0] == texts[1]:
        yield texts[:1]  # the target is a copy of the source, for the translator to type over
    else:
        yield texts


def _marked_sentences(side: Element) -> dict[str, str]:
    """Return the sentences that XLIFF's `mrk` elements delimit, by their ids."""
    marks = side.iter("{*}mrk") if side is not None and len(side) else ()
    return {mark.get("mid"): _plain_text(mark) for mark in marks if mark.get("mtype") == "seg"}


def _wmt_units(document: Element) -> Iterator[Unit]:
    """Yield each segment of a WMT document with its references. Systems' outputs are left out."""
    sides = [*document.findall("src"), *document.findall("ref")]
    segments = [{segment.get("id"): segment for segment in side.iter("seg")} for side in sides]
    if not segments:
        return
    for segment_id, source in segments[0].items():
        indices = [index for index, by_id in enumerate(segments) if segment_id in by_id]
        languages = tuple(sides[index].get("lang") or "?" for index in indices)
        sentences = [_plain_text(segments[index][segment_id]) for index in indices]
        yield Unit(source.sourceline, languages, sentences)


FORMAT_BY_ROOT_TAG: dict[str, tuple[tuple[str, ...], Callable[[Element], Iterator[Unit]]]] = {
    "tmx": (("{*}tu",), _tmx_units),
    "xliff": (("{*}trans-unit", "{*}unit"), _xliff_units),
    "dataset": (("doc",), _wmt_units),
}
"""The tags of the elements that hold sentences, and the function that reads such an element."""


def _read_units(path: Path) -> Iterator[Unit]:
    """Stream a file's units, in the encoding that it declares. No entity or DTD is fetched."""
    from lxml import etree

    safe: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False}
    try:
        with open_bytes(path) as file:
            _, root = next(etree.iterparse(file, ["start"], **safe))
        if _local_name(root) not in FORMAT_BY_ROOT_TAG:
            raise InputError(
                f"{path} is not TMX, XLIFF or WMT's XML. If it has one language, "
                f"{NAME_BOTH_FILES_HINT}."
            )
        tags, read_element = FORMAT_BY_ROOT_TAG[_local_name(root)]
        with open_bytes(path) as file:
            for _, element in etree.iterparse(file, tag=tags, remove_comments=True, **safe):
                yield from read_element(element)
                element.clear()
                while element.getprevious() is not None:  # or the whole tree would stay in memory
                    del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{path}: not valid XML ({error.msg}). Mend the file, or fetch it again."
        ) from None


MARKUP_SUFFIXES = (".xml", ".sgm", ".sgml")
SEG_OR_DOC_TAG = re.compile(r"<(/?seg|doc)(\s[^<>]*|/)?>", re.IGNORECASE)
ID_ATTRIBUTE = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^\s"'>/]*)""", re.IGNORECASE)
CDATA_OR_ENTITY = re.compile(r"<!\[CDATA\[([^]]*+(?:](?!]>)[^]]*+)*+)(?:]]>|$)|&(#?\w{1,32};)")


def read_segments(path: Path, encoding: str) -> Iterator[Segment]:
    """Yield the segments of one language from IWSLT's XML or WMT's SGML.

    Files as released have a bare `&` or `<` in their text, which an XML parser refuses and an HTML
    parser misreads. So only the tags `doc` and `seg` are matched, and all else in a `seg` is text.
    """
    document_id = segment_name = text = ""
    start_line = 0  # of the segment that is open, or 0 between segments
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        text_start = 0
        for tag in SEG_OR_DOC_TAG.finditer(line):
            tag_name = tag[1].lower()
            attributes = tag[2] or ""
            if bool(start_line) != (tag_name == "/seg"):
                raise _unbalanced_error(path, start_line or line_number)
            id_match = ID_ATTRIBUTE.search(attributes)
            tag_id = id_match[1] if id_match else ""
            if tag_name == "doc":
                document_id = tag_id
            elif tag_name == "seg":
                segment_name = f"segment {tag_id} of document {document_id}"
                text = ""
                start_line = line_number
                text_start = tag.end()
            if tag_name == "/seg" or (start_line and attributes.endswith("/")):
                sentence = _unescape_and_join_lines(text + line[text_start : tag.start()])
                yield Segment(sentence, start_line, segment_name)
                start_line = 0
        if start_line:
            text += f"{line[text_start:]}\n"
            if len(text) > MAX_LINE_BYTES:
                raise line_too_long_error(path, start_line)
    if start_line:
        raise _unbalanced_error(path, start_line)


def _unescape_and_join_lines(text: str) -> str:
    """Return a segment's text on one line, with entities and CDATA sections resolved."""

    def unescape(match: re.Match[str]) -> str:
        cdata, entity = match.groups()
        if entity is None:
            return cdata
        # `html.unescape` alone would find `&not` in `&notes;`.
        return html.unescape(match[0]) if entity.startswith("#") else html5.get(entity, match[0])

    lines = CDATA_OR_ENTITY.sub(unescape, text).split("\n")
    return " ".join(filter(None, map(str.strip, lines)))


def _unbalanced_error(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: <seg> and </seg> do not pair up. Mend the file, or fetch it again."
    )
