"""Which column of a table is the source, and which rows are cut wrongly."""

import json
from collections import Counter
from itertools import islice

import pytest

from tests.support import write_table
from tests.trainers.data.small_corpora import PAIRS, THREE, TOY, read
from trainers.data.loading import load_text
from trainers.data.pairs import filter_pairs, read_split
from trainers.data.settings import DataConfig
from trainers.errors import InputError


def swapped(pairs):
    return [pair[::-1] for pair in pairs]


@pytest.mark.parametrize("name", ["a.tsv", "de-en.tsv", "eng-deu.tsv"])
@pytest.mark.parametrize("header", [[], [("source", "target")], [("tgt", "src")]])
def test_the_text_settles_the_order_whatever_the_name_or_the_roles(tmp_path, name, header):
    table = write_table(tmp_path / name, header + PAIRS)
    assert read(table) == PAIRS
    assert read(table, "eng_Latn deu_Latn") == swapped(PAIRS)


def test_one_known_language_is_enough(tmp_path):
    pairs = [(toy, english) for (toy, _), (_, english) in zip(TOY, PAIRS, strict=False)]
    assert read(write_table(tmp_path / "a.tsv", swapped(pairs)), "xx en") == pairs


def test_two_languages_are_found_among_three(tmp_path):
    assert read(write_table(tmp_path / "a.tsv", swapped(THREE))) == PAIRS


def test_a_header_that_names_one_language_is_no_pair(tmp_path):
    table = write_table(tmp_path / "a.tsv", [("English", "Übersetzung"), *swapped(PAIRS)])
    assert read(table) == PAIRS


@pytest.mark.parametrize("languages", ["xx yy", "xx en", "pt-BR pt-PT"])
def test_with_no_evidence_the_first_column_is_the_source(tmp_path, languages):
    assert read(write_table(tmp_path / "a.tsv", TOY), languages) == TOY


WORDS = "with house the water night thing through which would mother".split()  # noqa: SIM905
WORDS += "bread and should children there king bird".split()  # noqa: SIM905


def test_a_word_list_is_read_the_right_way_round(tmp_path):
    pairs = [(toy.split()[-1], word) for (toy, _), word in zip(TOY, WORDS, strict=False)]
    assert read(write_table(tmp_path / "a.tsv", pairs), "xx en") == pairs
    assert read(write_table(tmp_path / "b.tsv", swapped(pairs)), "xx en") == pairs


def test_scripts_show_a_swap_between_languages_that_the_identifier_lacks(tmp_path):
    pairs = [(toy, "ሰላም " * len(toy.split()) + "ዓለም") for toy, _ in TOY]
    assert read(write_table(tmp_path / "a.tsv", pairs), "wo ti") == pairs
    with pytest.raises(InputError, match="unclear which column is wo"):
        read(write_table(tmp_path / "b.tsv", swapped(pairs)), "wo ti")


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_split_that_is_swapped_against_training_is_refused(tmp_path, split):
    train = write_table(tmp_path / "a.tsv", TOY[:25])
    data = {"source": "xx", "target": "yy", "train": train}
    text = load_text(DataConfig(**data, **{split: write_table(tmp_path / "b.tsv", TOY[25:])}))
    assert text.held_out[split] == TOY[25:]
    with pytest.raises(InputError, match=f"data.{split}: its sources look like the targets"):
        load_text(DataConfig(**data, **{split: write_table(tmp_path / "c.tsv", swapped(TOY[25:]))}))


def write_wmt24(path, pairs, marks):
    records = (
        {"lp": mark, "domain": "news", "original_target": f"{b}!", "source": a, "target": b}
        for (a, b), mark in zip(pairs, marks, strict=True)
    )
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.mark.parametrize("columns", [None, ["de", "en"]])
@pytest.mark.parametrize("mark", ["en-de_DE", "en-de", "eng_Latn-deu_Latn", "en_de", "en2de"])
def test_a_column_with_both_languages_gives_the_order(tmp_path, mark, columns):
    file = write_wmt24(tmp_path / "a.jsonl", TOY, [mark] * len(TOY))  # only the mark can tell
    assert read(file, columns=columns) == swapped(TOY)
    assert read(file, "en de") == TOY


def test_such_a_column_decides_row_by_row_and_names_other_languages(tmp_path):
    file = write_wmt24(tmp_path / "a.jsonl", [TOY[0], TOY[1][::-1]], ["de-en", "en-de"])
    assert read(file) == TOY[:2]
    with pytest.raises(InputError, match="other languages than de and en, such as en-fr_FR"):
        read(write_wmt24(file, TOY[:2], ["en-fr_FR"] * 2))


def test_a_corpuss_name_in_every_row_does_not_overrule_its_text(tmp_path):
    assert read(write_table(tmp_path / "a.tsv", [("en-de", *pair) for pair in PAIRS])) == PAIRS


@pytest.mark.parametrize(
    ("name", "rows", "languages", "cause"),
    [
        ("yy-xx.tsv", TOY, "xx yy", "its name has yy first"),
        ("news.yy2xx.tsv", [("source", "target"), *TOY], "xx yy", "its name has yy first"),
        ("yy-xx/a.tsv", TOY, "xx yy", "its name has yy first"),
        ("a.tsv", [("yy", "gloss"), *TOY], "xx yy", "names only one"),
        ("de-en.tsv", PAIRS[:6] + swapped(PAIRS[6:]), "de en", "some of its rows"),
        ("a.tsv", swapped(PAIRS[:1]), "de en", "some of its rows"),
        ("a.tsv", [(french, english) for _, english, french in THREE], "de en", "not recognised"),
    ],
    ids=range(7),
)
def test_an_order_in_doubt_is_refused_until_data_columns_gives_it(
    tmp_path, name, rows, languages, cause
):
    (table := tmp_path / name).parent.mkdir(exist_ok=True)
    with pytest.raises(InputError, match=f"{cause}.* set data.columns to"):
        read(write_table(table, rows), languages)
    assert read(table, languages, columns=languages.split()[::-1])[-1] == rows[-1][::-1]


def test_tatoeba_is_read_in_either_direction(corpora):
    table = corpora / "tatoeba/eng-deu.tsv.gz"
    english_first, german_first = (
        [
            row[:2]
            for row in islice(
                read_split(DataConfig(source=a, target=b, train=table), "train"), 2000
            )
        ]
        for a, b in (("en", "de"), ("de", "en"))
    )
    assert english_first == swapped(german_first)
    assert sum(" the " in source for source, _ in english_first) > 0


@pytest.mark.parametrize("place", [0, 5, len(TOY)])
@pytest.mark.parametrize(
    ("form", "miscut"),
    [
        (lambda a, b: (a, b), ("ta", "kika", "el bede")),
        (lambda a, b: (a, b), ("ta kika", "", "el bede")),
        (lambda a, b: (a, b, "0.5"), ("ta", "kika", "el bede", "0.5")),
        (lambda a, b: (a, b, "0.5"), ("ta kika", "0.5")),
        (lambda a, b: ("xx", "yy", a, b), ("xx", "yy", "ta", "kika", "el bede")),
    ],
)
def test_a_miscut_row_is_dropped_from_training_and_refused_for_scoring(
    tmp_path, form, miscut, place
):
    rows = [form(*pair) for pair in TOY]
    table = write_table(tmp_path / "a.tsv", [*rows[:place], miscut, *rows[place:]])
    data, dropped = DataConfig(source="xx", target="yy", train=table, valid=table), Counter()
    assert list(filter_pairs(read_split(data, "train"), lambda _: None, dropped)) == TOY
    assert dropped == {"miscut": 1}
    with pytest.raises(InputError, match=f"a.tsv, line {place + 1}: .* a tab"):
        list(read_split(data, "valid"))


def test_a_miscut_row_keeps_its_line_in_data_distilled(tmp_path):
    rows = [*TOY[:3], ("ta", "kika", "el bede"), *TOY[3:30]]
    train, valid = write_table(tmp_path / "a", rows), write_table(tmp_path / "b", TOY[30:])
    distilled = write_table(tmp_path / "c", [[row[0].upper()] for row in rows])
    text = load_text(
        DataConfig(source="xx", target="yy", train=train, valid=valid, distilled=distilled)
    )
    assert list(text.corpora["distilled"]) == [(source, source.upper()) for source, _ in TOY[:30]]


def test_a_column_that_only_some_rows_have_must_be_named(tmp_path):
    rows = [(*pair, "checked by us") if n % 3 else pair for n, pair in enumerate(TOY)]
    assert read(write_table(tmp_path / "most.tsv", rows), "xx yy") == TOY
    table = write_table(tmp_path / "some.tsv", rows[:20] + TOY[20:])
    with pytest.raises(InputError, match=r"13 of its first 40 rows .* \[xx, yy, note\]"):
        read(table, "xx yy")
    assert read(table, "xx yy", columns=["xx", "yy", "note"]) == TOY
