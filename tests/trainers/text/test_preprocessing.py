"""Real text through pre- and post-processing, around a word-for-word model of a small corpus."""

import re
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainers.data.profiling import profile_corpus
from trainers.data.vocabulary import EOS, Vocabulary, train_adjusted_vocabulary
from trainers.text.preprocessing import Preprocessor
from trainers.text.profile import CorpusProfile

NOUNS = {"Hund": "dog", "Mann": "man", "Fuß": "foot", "Ball": "ball", "Park": "park"}
NOUNS |= {"Baby": "baby", "Kind": "child"}
ADJECTIVES = {"roter": "red", "großer": "big", "alter": "old"}
VERBS = {"sieht": "sees", "mag": "likes", "sucht": "seeks"}
DICTIONARY = NOUNS | ADJECTIVES | VERBS | {"Ein": "A", "ein": "a", "der": "the", "Der": "The"}
SOURCES = [
    f"{first} {adjective} {subject} {verb} {second} {target}."
    for first, adjective, subject, verb, second, target in product(
        ("Ein", "Der"), ADJECTIVES, NOUNS, VERBS, ("ein", "der"), NOUNS
    )
]


def word_for_word(source):
    """Translate as a small model does: it garbles what it does not know, and adds a full stop."""
    words = [DICTIONARY.get(word, "blah") for word in re.findall(r"\w+", source)]
    return " ".join(words) + "."


@pytest.fixture(scope="module")
def profile():
    return profile_corpus([(source, word_for_word(source)) for source in SOURCES], "de", False)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "model"
    path.write_bytes(train_adjusted_vocabulary([*SOURCES, *map(word_for_word, SOURCES)], 600))
    return Vocabulary(path)


@pytest.fixture(scope="module")
def translate(profile, vocabulary):
    def translate(text, model=word_for_word, profile=profile):
        line = Preprocessor(profile, lambda text: vocabulary.encode_one(text)[:-1], 256)(text)
        sources = vocabulary.decode(line.inputs)
        return line.postprocess(model(source) if source else "" for source in sources)

    return translate


@pytest.mark.parametrize("has_profile", [True, False])
@pytest.mark.parametrize("recase", [str.upper, str.title, str.lower])
def test_case_changes_only_the_case_of_the_translation(translate, profile, recase, has_profile):
    profile = profile if has_profile else CorpusProfile("de")
    expected = "A big man sees the foot."
    translation = translate(recase("Ein großer Mann sieht der Fuß."), profile=profile)
    assert translation == (expected.upper() if recase is str.upper else expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Ein HUND sieht der Mann.", "A dog sees the man."),
        ("Ein Hund sieht der NASA Mann.", "A dog sees the NASA man."),
        ("NASA", "NASA"),
        ("Ein Hund sieht Иван Петров.", "A dog sees Иван Петров."),
        ("Ein \x1b[32mHund\x1b[0m sucht.", "A \x1b[32mdog\x1b[0m seeks."),
        ("EIN HUND SIEHT {name} MAG A4", "A DOG SEES {name} LIKES A4"),
        ("Ein Hund sucht https://a.org/B_(c)?d=e&f=1.", "A dog seeks https://a.org/B_(c)?d=e&f=1."),
        ("Ein Mann mag b.c+d@e-f.org, %(n)d, ${x}.", "A man likes b.c+d@e-f.org %(n)d ${x}."),
        ('Ein <a b="c. D>">roter Hund</a> mag.', 'A <a b="c. D>">red dog</a> likes.'),
        ("<b>Ein Hund sucht. Ein Kind sieht.</b>", "<b>A dog seeks. A child sees.</b>"),
        ("<ul><li>Hund</li><li>roter Ball</li></ul>", "<ul><li>Dog</li><li>red ball</li></ul>"),
        ("Ein Hund mag <code>Ein Hund</code>.", "A dog likes <code>Ein Hund</code>."),
        ("- Ein Hund 👩‍🔬 mag ein Kind ❤️.", "- A dog 👩‍🔬 likes a child ❤️."),
        ("Ein Hund &amp; ein Fu&szlig; mag.", "A dog &amp; a foot likes."),
        ("Ein Kind sucht 4712 Ball 12:30 3,50 €.", "A child seeks 4712 ball 12:30 3,50 €."),
        ("Ein Kind sucht １８６８.", "A child seeks 1868."),
        ("Ein roter Hund", "A red dog"),
        ("Hund", "Dog"),
    ],
)  # fmt: skip
def test_real_text_is_translated_around_what_is_copied(translate, line, expected):
    assert translate(line) == expected


@pytest.mark.parametrize(
    "line", ["17", "12:30  --> (3)", "---", "🐶", "<br/>", "www.a.org", "１７", ""]
)
def test_a_line_with_nothing_to_translate_is_unchanged(translate, line):
    assert translate(line) == translate(f"\ufeff{line}\r") == line


@pytest.mark.parametrize("output", ["", ".", " ,"])
def test_a_line_with_text_never_gives_an_empty_one(translate, profile, output):
    profile = replace(profile, has_short_sources=True)
    assert translate("Kind", lambda _: output, profile) == "Child"
    assert translate("Unbekannt", lambda _: output, profile) == "Unbekannt"


def test_tags_follow_their_words_but_positional_placeholders_keep_their_order(translate):
    def backwards(source):
        return " ".join(reversed(word_for_word(source)[:-1].split())) + "."

    assert translate("Ein <b>Hund</b> sucht <i>Kind</i>.", backwards) == (
        "<i>child</i> seeks <b>dog</b> A."
    )
    assert translate("Ein %s sucht %d.", backwards) == "%s seeks %d A."
    assert translate("Ein {a} sucht {b}.", backwards) == "{b} seeks {a} A."


SPANS = ["https://a.org/b", "a@b.org", "{name}", "%s", "&copy;", "🐶", "4712", "<br>", "<img/>"]
PHRASES = st.recursive(
    st.sampled_from([*DICTIONARY, *SPANS, "Hund.", "HUND", "unbekannt"]),
    lambda inner: st.tuples(st.sampled_from("biu"), st.lists(inner, max_size=4)).map(
        lambda element: f"<{element[0]}>{' '.join(element[1])}</{element[0]}>"
    ),
    max_leaves=6,
)


@given(st.lists(PHRASES, min_size=1, max_size=8), st.randoms(use_true_random=False), st.booleans())
def test_every_span_survives_any_output_and_tags_stay_balanced(
    translate, profile, phrases, rng, has_profile
):
    def scrambled(source):
        words = word_for_word(source).split()
        return " ".join(rng.choices(words, k=rng.randrange(len(words) + 2)))

    line = " ".join(phrases)
    translation = translate(line, scrambled, profile if has_profile else CorpusProfile("de"))
    for span in (*SPANS, "<b>", "<i>", "<u>"):
        assert translation.count(span) == line.count(span)
    tags = "".join(re.findall("</?[biu]>", translation))
    while tags != (reduced := re.sub(r"<(\w)></\1>", "", tags)):
        tags = reduced
    assert not tags


@pytest.fixture(scope="module")
def numeric_profile():
    """The profile of a corpus that copies years, and rewrites months and decimal commas."""
    pairs = [(f"Der Mann {year} Hund.", f"The man {year} dog.") for year in range(1500, 1900)]
    pairs += [(f"Der Mann {month}月.", "The man month.") for month in range(1, 13)]
    pairs += [(f"Der Mann {n},5 Hund.", f"The man {n}.5 dog.") for n in range(20, 30)]
    return profile_corpus(pairs, "de", False)


@pytest.mark.parametrize(
    ("line", "output", "expected"),
    [
        ("Der Mann 1999 Hund.", "The man 1899 dog.", "The man 1999 dog."),
        ("Der Mann 1999 Hund.", "The man dog.", "The man 1999 dog."),
        ("Der Mann 1.999 Hund.", "The man 1,999 dog.", "The man 1,999 dog."),
        ("Der Mann 7,25 Hund.", "The man dog.", "The man 7.25 dog."),
        ("Der Mann 10月.", "The man October.", "The man October."),
    ],
)
def test_a_number_is_restored_unless_the_corpus_rewrites_it(
    translate, numeric_profile, line, output, expected
):
    assert translate(line, lambda _: output, numeric_profile) == expected


def test_widths_are_encoded_alike_in_the_form_that_the_vocabulary_has(tmp_path):
    standard = "1868年にNHKはキョウトに"
    full_width = "１８６８年にＮＨＫはキョウトに"
    for training_text in (standard, full_width):
        (tmp_path / "model").write_bytes(train_adjusted_vocabulary([training_text] * 9, 600))
        vocabulary = Vocabulary(tmp_path / "model")
        profile = CorpusProfile("ja", spellings={"nhk": "NHK"})
        preprocess = Preprocessor(profile, lambda text: vocabulary.encode_one(text)[:-1], 99)  # noqa: B023
        for line in (standard, full_width.replace("キョウト", "ｷｮｳﾄ")):
            assert preprocess(line).inputs == vocabulary.encode([training_text])


def test_a_tokenised_corpus_keeps_its_escapes_and_its_lower_case():
    pairs = [("er sagt heute &quot; ja &quot; . gut .", "he says &quot; yes &quot; . good .")] * 5
    profile = profile_corpus(pairs, "de", is_tokenised=True)
    preprocess = Preprocessor(profile, lambda text: [*text.encode()], 99)
    assert preprocess("Er sagt &quot; Ja . Gut .").inputs == [[*b"er sagt &quot; ja . gut .", EOS]]


def test_the_profile_lists_no_rare_word():
    pairs = [(source, word_for_word(source)) for source in SOURCES[:50]]
    profile = profile_corpus([*pairs, *[("Ein Geheimnis.", "A secret.")] * 2], "de", False)
    assert "hund" in profile.lexicon and "Geheimnis" not in repr(profile).title()
