"""Bibles: verses that one side lacks, and verses that one side has merged."""

from itertools import islice

import pytest

from tests.support import write_table
from tests.trainers.data.small_corpora import PAIRS
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.data.settings import DataConfig
from trainers.errors import InputError

VERSES = list(islice(demo_pairs("train"), 300))
LAST = ("z", "Z")


def write_sides(prefix, pairs, endings=("xx", "yy")):
    for side, ending in enumerate(endings):
        write_table(prefix.with_suffix(f".{ending}"), [[pair[side]] for pair in pairs])
    return prefix


def text_of(train, **settings):
    valid = write_sides(train.parent / "valid", [("v", "V")])
    return load_text(
        DataConfig(**{"source": "xx", "target": "yy", "train": train, "valid": valid} | settings)
    )


@pytest.mark.parametrize("blank", [lambda a, b: (a, ""), lambda a, b: ("", b)])
def test_verses_that_one_side_lacks_are_dropped_and_are_no_shift(tmp_path, blank):
    pairs = VERSES[:200] + [blank(*pair) for pair in VERSES[200:]]
    text = text_of(write_sides(tmp_path / "bible", pairs))
    assert text.splits["train"]["dropped"] == {"empty": 100}
    assert text.notes.warnings == []


def test_a_shift_that_a_blank_line_begins_is_found_at_its_line(tmp_path):
    sources, targets = zip(*VERSES, strict=True)
    shifted = zip(sources, [*targets[:150], "", *targets[150:]], strict=False)
    text = text_of(write_sides(tmp_path / "bible", [("a", "")] * 1000 + [*shifted]))
    (warning,) = text.notes.warnings
    assert "from about line 115" in warning and "1 line late" in warning


@pytest.mark.parametrize("write", [write_sides, write_table])
@pytest.mark.parametrize(
    ("rows", "expected", "dropped"),
    [
        ([("a", "A B"), ("b", "<range>")], [("a b", "A B")], {"merged_verses": 1}),
        ([("a b", "A"), ("<range>", "B")], [("a b", "A B")], {"merged_verses": 1}),
        ([("a b", "A B"), ("<range>", "<range>")], [("a b", "A B")], {"merged_verses": 1}),
        (
            [("a", "A B"), ("b c", "<range>"), ("<range>", "C")],
            [("a b c", "A B C")],
            {"merged_verses": 2},
        ),
        ([("", "A B"), ("b", "<range>")], [], {"empty": 1, "merged_verses": 1}),
        ([("a", "A B"), ("", "<range>")], [], {"empty": 1, "merged_verses": 1}),
        ([("a", "<range>")], [], {"empty": 1}),
        ([("a <range>", "A <range>")], [("a <range>", "A <range>")], {}),
    ],
)
def test_a_range_of_verses_is_one_whole_pair_or_none(tmp_path, write, rows, expected, dropped):
    text = text_of(write(tmp_path / "bible", [*rows, LAST]))
    assert list(text.training()) == [*expected, LAST]
    assert text.splits["train"]["dropped"] == dropped
    assert text.notes.warnings == []


def test_a_range_in_one_reference_joins_the_source_and_every_reference(tmp_path):
    rows = [(*LAST, "ZZ"), ("a", "A", "AA BB"), ("b", "B", "<range>")]
    write_sides(tmp_path / "dev", rows, ("xx", "ref0", "ref1"))
    valid = {"source": tmp_path / "dev.xx", "target": [tmp_path / f"dev.ref{n}" for n in (0, 1)]}
    text = text_of(write_sides(tmp_path / "bible", VERSES), valid=valid)
    assert text.held_out["valid"] == [("z", "Z", "ZZ"), ("a b", "A B", "AA BB")]


def test_data_distilled_keeps_its_lines_and_gives_no_half_of_a_range(tmp_path):
    train = write_sides(tmp_path / "bible", [("a", "A B"), ("b", "<range>"), LAST])
    distilled = write_table(tmp_path / "distilled", [["one"], ["two"], ["three"]])
    assert list(text_of(train, distilled=distilled).corpora["distilled"]) == [("z", "three")]


def test_a_range_is_no_monolingual_sentence(tmp_path):
    verses = write_table(tmp_path / "more.xx", [["a b"], ["<range>"], ["c"]])
    text = text_of(write_sides(tmp_path / "bible", VERSES), monolingual={"xx": verses})
    assert "data.monolingual.xx: 2 sentences" in " ".join(text.notes.infos)


def test_swapped_files_are_refused_after_a_missing_testament(tmp_path):
    write_sides(tmp_path / "bible", [("", "")] * 500 + PAIRS, ("one", "two"))
    train = {"source": tmp_path / "bible.two", "target": tmp_path / "bible.one"}
    with pytest.raises(InputError, match="Swap them"):
        load_text(DataConfig(source="de", target="en", train=train))
