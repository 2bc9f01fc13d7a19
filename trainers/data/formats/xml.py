"""The XML formats that hold both languages: TMX, XLIFF 1.2 and 2, and WMT's test sets."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from trainers.data.archives import open_bytes
from trainers.data.formats.inline import Element, name_of, text_of
from trainers.data.languages import place_of, sides_by_language
from trainers.data.lines import Row, Warn, as_line
from trainers.data.settings import NAME_BOTH, Pairing
from trainers.errors import InputError

LANG = "{http://www.w3.org/XML/1998/namespace}lang"
UNTRANSLATED = {"new", "needs-translation"}


class Unit(NamedTuple):
    """One sentence, in each language that the file has it in."""

    line: int
    languages: tuple[str, ...]
    """A language comes more than once if it has several translations, and is "" if not given."""
    sentences: list[str]


def read_xml(path: Path, data: Pairing, warn: Warn) -> Iterator[Row]:
    @cache
    def places(languages: tuple[str, ...]) -> list[int]:
        """Of the source, and then of each reference. None of them if a side is missing."""
        if not (sides := sides_by_language(dict(enumerate(_completed(languages, data))), data)):
            return []
        target = languages[sides[1]]
        return [sides[0], *(place for place, own in enumerate(languages) if own == target)]

    found, others = 0, Counter[str]()
    for line, languages, sentences in _units(path):
        if own := places(languages):
            found += 1
            source, target, *more = (as_line(sentences[place], path, found) for place in own)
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


def _completed(languages: tuple[str, ...], data: Pairing) -> tuple[str, ...]:
    """XLIFF need not name its target language, which is then taken to be the other side's."""
    is_target = place_of(dict(enumerate(languages)), data.target) is not None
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
                f"{path} is not TMX, XLIFF or WMT's XML. If it has one language, {NAME_BOTH}."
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
