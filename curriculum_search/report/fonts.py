"""Fonts for users' names in a plot. Matplotlib's own lacks Chinese, Hindi and many more."""

from functools import cache
from itertools import groupby

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from curriculum_search.study.words import code_points

DEFAULT = "DejaVu Sans"
BOXES = "Last Resort"
"""This font of matplotlib's has a box for every character."""


def drawable(text: str) -> str:
    """What no font on this machine has is given by code point."""
    runs = groupby(" ".join(text.split()), key=lambda sign: _family(sign) is not None)
    return "".join(
        "".join(run) if has_font else code_points("".join(run)) for has_font, run in runs
    )


def choose_fonts(label: Text) -> list[str]:
    """Returns the families that it needs besides the default."""
    label.set_text(text := drawable(label.get_text()))
    if others := sorted({*filter(None, map(_family, text))} - {DEFAULT}):
        label.set_fontfamily([DEFAULT, *others])
    return others


@cache
def is_truetype(family: str) -> bool:
    return any(f.name == family and f.fname.endswith(".ttf") for f in fontManager.ttflist)


@cache
def _family(sign: str) -> str | None:
    upright = {f.name for f in fontManager.ttflist if (f.style, f.weight) == ("normal", 400)}
    others = sorted(name for name in upright if not name.startswith(BOXES))
    families = [DEFAULT, *sorted(others, key=is_truetype, reverse=True)]
    return next((name for name in families if ord(sign) in _characters(name)), None)


@cache
def _characters(family: str) -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties(family=[family]))).get_charmap())
