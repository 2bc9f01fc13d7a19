"""The statistics of a training corpus that guide the handling of real text."""

from dataclasses import dataclass, field

PROFILE_FILE = "profile.json"
MAX_SHORT_WORDS = 2
OFTEN_SPELT_OUT = [str(number) for number in range(13)]


@dataclass(frozen=True)
class CorpusProfile:
    """What a model's training text looks like. The defaults are for a corpus that is unknown.

    Words are given by their `word_key`, unless a field says that it holds spellings.
    """

    language: str = ""
    """The source language's ISO 639 code, for sentence splitting."""
    is_tokenised: bool = False
    """Whether the text is tokenised and escaped as by Moses, so that the model reads `&quot;`."""
    spellings: dict[str, str] = field(default_factory=dict)
    """The most frequent spelling of each source word: the truecasing model."""
    lexicon: dict[str, list[str]] = field(default_factory=dict)
    """The spellings of each source word's likeliest translations, best first."""
    stand_ins: list[str] = field(default_factory=list)
    """The spellings of source words with one sure translation, which can stand in for a span."""
    teaches_copying: bool = True
    """Whether the corpus has enough numbers for a model to learn to copy unseen ones."""
    rewritten: list[str] = field(default_factory=OFTEN_SPELT_OUT.copy)
    """The numbers that translations often rewrite, and the words before which any number is."""
    separators: dict[str, str] = field(default_factory=dict)
    """The target's `decimal` and `thousands` separators, if the corpus shows them."""
    full_stop: str | None = None
    """The ending of a source sentence, with any space before it. It is empty if the sources are
    unpunctuated, and None if that is unknown."""
    has_headings: bool = True
    """Whether many sources have no final punctuation."""
    has_short_sources: bool = True
    """Whether the sources include lines of at most `MAX_SHORT_WORDS` words."""
    max_joined_length: int = 0
    """The most characters of consecutive sentences to translate together. It is 0 unless many
    sources have several sentences."""
