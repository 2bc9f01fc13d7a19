"""Unicode normalisation: one encoding for all the ways to type the same text."""

import re
import unicodedata

INVISIBLE = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    # The joiners stay unless they follow a Latin letter: Persian and Sinhala spell with them.
    "|(?<=[\0-\u024f])[\u200c\u200d]+"
)
LOOKALIKES = {0x2010: "-", 0x2011: "-"} | {
    ligature: unicodedata.normalize("NFKC", chr(ligature)) for ligature in range(0xFB00, 0xFB07)
}
WIDTH_VARIANTS = re.compile("[０-９Ａ-Ｚａ-ｚ｡-ﾟ]+|(?<=[０-９])[．，](?=[０-９])")
"""Full-width letters and numbers, and half-width katakana. Full-width punctuation is standard."""
FULL_WIDTH = {code: code + 0xFEE0 for code in range(128) if chr(code).isalnum()}


def normalise_text(text: str) -> str:
    """Apply NFC, drop invisible characters, and unify look-alikes and whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE.sub("", text).translate(LOOKALIKES))
    return " ".join(text.split())


def fold_widths(text: str) -> str:
    """Give letters, digits and katakana their standard widths."""
    return WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
