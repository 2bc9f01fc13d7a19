"""Any text as LaTeX that pdflatex can set, with no package and in any font encoding."""

import re
import unicodedata
from itertools import groupby

from curriculum_search.study.words import code_points

PRELUDE = r"""% A document that has fonts for other scripts can define this as #1 first.
\providecommand{\otherscript}[2]{#2}
"""
GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρςστυφχψωϵϑϕΓΔΘΛΞΠΣΥΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "  # noqa: SIM905
        "varsigma sigma tau upsilon varphi chi psi omega epsilon vartheta phi "
        "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split(),
        strict=True,
    )
)
MATHS = GREEK | {
    **{"±": "pm", "·": "cdot", "×": "times", "÷": "div", "≈": "approx", "≠": "neq", "∞": "infty"},
    **{"≤": "leq", "≥": "geq", "→": "rightarrow", "←": "leftarrow", "↔": "leftrightarrow"},
}
# Only T1 has these, and the document may be in another encoding.
IN_T1 = dict(zip("ðÐþÞđĐŋŊ", ["dh", "DH", "th", "TH", "dj", "DJ", "ng", "NG"], strict=True))
IN_T1 |= {'"': "textquotedbl", "«": "guillemotleft", "»": "guillemotright", "„": "quotedblbase"}
SIGNS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$\\allowbreak{}", "−": "$-$"}
    | {"[": "{[}", "*": "{*}"}  # after a row's end, these would be its options
    | {sign: f"$\\{name}$" for sign, name in MATHS.items()}
    | {sign: rf"{{\fontencoding{{T1}}\selectfont\{name}}}" for sign, name in IN_T1.items()}
    | {sign: sign for sign in "ßæÆœŒøØłŁı¡¿–—‘’“”€£°§"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
)
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0326",
        "`'^~=u.\"rHvdckc",
        strict=True,
    )
)
CYRILLIC = dict(
    zip(
        "абвгдеёжзийклмнопрстуфхцчшщъыьэюяєіїґ",
        "a b v g d e e zh z i y k l m n o p r s t u f kh ts ch sh shch '' y ' e yu ya "  # noqa: SIM905
        "ye i yi g".split(),
        strict=True,
    )
)


def escaped(text: str) -> str:
    text = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    parts = []
    for can_be_set, group in groupby(text, key=lambda sign: _set(sign) is not None):
        run = "".join(group)
        parts.append("".join(_set(sign) or "" for sign in run) if can_be_set else _stand_in(run))
    return re.sub(r"(?<![^ ])-(?=\d)", "$-$", "".join(parts))


def _set(sign: str) -> str | None:
    """The LaTeX for one character, or None if the standard fonts have nothing like it."""
    if sign in SIGNS:
        return SIGNS[sign]
    if sign.isascii():
        return sign if sign.isprintable() else None
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if marks and letter.isascii() and all(mark in ACCENTS for mark in marks):
        return _accented(letter, marks)
    # Such as a full-width digit, or a letter without the marks that the fonts lack.
    plain = [c for c in unicodedata.normalize("NFKD", sign) if not unicodedata.combining(c)]
    if plain and all(c in SIGNS or c.isascii() for c in plain):
        return "".join(SIGNS.get(c, c) for c in plain)
    return None


def _accented(letter: str, marks: list[str]) -> str:
    for mark in marks:
        letter = f"\\{ACCENTS[mark]}{{{letter}}}"
    return rf"{{\fontencoding{{T1}}\selectfont{letter}}}" if r"\k{" in letter else letter


def _stand_in(run: str) -> str:
    """Cyrillic is transliterated, and any other script is given by code point."""
    if all(sign in CYRILLIC for sign in run.lower()):
        latin = ((CYRILLIC[sign.lower()], sign.isupper()) for sign in run)
        shown = "".join(own.capitalize() if is_upper else own for own, is_upper in latin)
    else:
        shown = code_points(run)
    original = "".join(filter(str.isprintable, run))
    return rf"\otherscript{{{original}}}{{{shown}}}"
