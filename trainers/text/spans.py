"""Finding the spans of a line that are copied and not translated, such as URLs and tags.

`mask_spans` replaces each with a mark: a Unicode noncharacter that tells its kind. The marks stay
in the text through normalisation and sentence splitting, in the order of their spans.
"""

import html
import re
from collections.abc import Container, Iterator

PLACEHOLDER_MARK = "\ufdd0"
"""A span that takes the place of a word: a URL, an address, a format placeholder or code."""
SYMBOL_MARK = "\ufdd1"
"""A span outside the grammar: an emoji, an entity, a bullet or a tag without content."""
OPENING_MARK = "\ufdd2"
CLOSING_MARK = "\ufdd3"
BLOCK_MARK = "\ufdd4"
"""A tag that no sentence crosses, such as `<p>` or `<br>`."""
ANY_MARK = re.compile(f"[{PLACEHOLDER_MARK}-{BLOCK_MARK}]")

BLOCK_TAG_NAME = re.compile(
    "article|aside|blockquote|body|br|button|caption|d[dlt]|div|figcaption|figure|footer|h[1-6r]"
    "|head|header|html|label|li|main|nav|ol|option|p|section|table|t[dhr]|tbody|thead|title|ul",
    re.IGNORECASE,
)
VOID_TAG_NAMES = ("img", "input", "link", "meta", "wbr")
MOSES_ESCAPES = ("&quot;", "&apos;", "&amp;", "&lt;", "&gt;", "&#91;", "&#93;", "&#124;")

# Repetitions are bounded, so that a long line takes linear time.
URL_CHARACTER = r"[^\s<>\"“”„«»()\[\]\u3000-\u303f\uff01-\uff0f\U0001f000-\U0001faff]"
PRINTF_CONVERSION = r"[-+0#]?\d{0,3}(?:\.\d{1,2})?(?:ll?|z)?[sdiufxXgc@]"
PICTOGRAPH = (
    r"(?:[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\u231a-\u23ff\ue000-\uf8ff©®™]"
    r"|[^\w\s](?=\ufe0f))"
)
SPAN_PATTERNS = {
    "comment": r"<!--.{0,2000}?-->|<[!?][A-Za-z][^<>]{0,2000}>"
    r"|<(?P<script_name>script|style)\b.{0,20000}?</(?P=script_name)>",
    "code": r"<(?P<code_name>code|kbd)\b.{0,2000}?</(?P=code_name)>|`[^`\s](?:[^`]{0,200}[^`\s])?`",
    "address": r"<?(?<![A-Za-z0-9_.+-])[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}@"
    r"(?:[^\W_][\w-]{0,62}\.){1,8}[A-Za-z]{2,24}(?:(?<=[A-Za-z])>)?",
    "url": rf"(?<![A-Za-z0-9])(?:[A-Za-z]{{2,8}}://|(?i:www\.|mailto:))"
    rf"(?:{URL_CHARACTER}|\({URL_CHARACTER}{{0,200}}\))+(?<![.,;:!?'’])"
    r"|(?<![\w.-])(?:[A-Za-z0-9-]{2,63}\.){1,4}(?:com|org|net|edu|gov|io|info|eu|de|fr|uk|jp|ru|cn)"
    rf"(?![\w-])(?:/{URL_CHARACTER}*(?<![.,;:!?'’]))?",
    "tag": r"</?(?P<tag_name>[A-Za-z][\w:.-]{0,63}|\d{1,3})"
    r"(?:\s(?:\"[^\"]{0,2000}\"|'[^']{0,2000}'|[^<>\"']){0,200}+)?/?>",
    "placeholder": r"[$%#]?\{\{?[^{}]{0,80}\}\}?|\{%[^{}]{0,200}%\}"
    r"|(?<![\w$])\$[A-Za-z_][A-Za-z0-9_]*|%[A-Z_]{2,40}%"
    rf"|(?<!\d)%(?:\d\$|\(\w{{1,40}}\))?{PRINTF_CONVERSION}|(?<!\w)%\d(?!\d)"
    r"|(?<![\w@#&])[@#][A-Za-z_]\w{1,63}",
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});",
    "emoji": rf"(?:[\d#*]\ufe0f?\u20e3|{PICTOGRAPH})"
    rf"(?:[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]|{PICTOGRAPH})*|{ANY_MARK.pattern}",
    "colour": r"\x1b\[[\d;]{0,20}m",
    "bullet": r"^\s{0,80}(?:[-*+•·–—]|#{1,6}|>{1,6}|\d{1,2}[.)])(?=\s)",
}
SPAN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in SPAN_PATTERNS.items()))
PLAIN_LINE = re.compile(r"[^\W\d][\w ,'\"„“”()!?;、。-]*\.?\s*")
"""A line that can have no span. Most lines match this, which is much faster than `SPAN`."""
POSITIONAL_PLACEHOLDER = re.compile(rf"%{PRINTF_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")
"""A placeholder that is filled in order, so that it must not change places with another."""


def mask_spans(line: str, known_entities: Container[str] = ()) -> tuple[str, list[str]]:
    """Return the line with a mark in place of each span, and the spans.

    `known_entities` are left in the text. An entity that spells a letter of a word is unescaped.
    """
    if PLAIN_LINE.fullmatch(line):
        return line, []
    spans = []

    def mask(match: re.Match[str]) -> str:
        if match.lastgroup == "entity":
            if match[0] in known_entities:
                return match[0]
            neighbours = (
                line[match.start() - 1 : match.start()] + line[match.end() : match.end() + 1]
            )
            character = html.unescape(match[0])
            if character.isalpha() and any(map(str.isalpha, neighbours)):
                return character
        spans.append(match[0])
        return _mark_for(match)

    return SPAN.sub(mask, line), spans


def unmask(text: str, spans: Iterator[str]) -> str:
    """Replace each mark in the text with the next of `spans`."""
    return ANY_MARK.sub(lambda _: next(spans), text)


def _mark_for(span: re.Match[str]) -> str:
    if span.lastgroup in ("code", "address", "url", "placeholder"):
        return PLACEHOLDER_MARK
    if span.lastgroup == "comment":
        return BLOCK_MARK
    if span.lastgroup != "tag":
        return SYMBOL_MARK
    if BLOCK_TAG_NAME.fullmatch(span["tag_name"]):
        return BLOCK_MARK
    if span[0].startswith("</"):
        return CLOSING_MARK
    is_void = span[0].endswith("/>") or span["tag_name"].lower() in VOID_TAG_NAMES
    return SYMBOL_MARK if is_void else OPENING_MARK
