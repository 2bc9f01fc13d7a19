import gzip
import json
import random
import re
import tracemalloc
from itertools import islice
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_table
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.data.settings import DataConfig
from trainers.errors import InputError

PAIRS = [('"Grün" & gut.', '"Green" & good.'), ("", ""), ("Ein <Hund>", "A <dog>")]
TOY = list(islice(demo_pairs("train"), 600))


def sides(pairs, form=lambda lines: "".join(f"{line}\n" for line in lines)):
    return [form([pair[side] for pair in pairs]) for side in (0, 1)]


def markup(lines):
    segments = "".join(f'<seg id="{n}"> {escape(line)} </seg>\n' for n, line in enumerate(lines))
    return f'<mteval>\n<doc docid="7">\n<title>Not text</title>\n{segments}</doc>\n</mteval>\n'


FORMATS = {
    "a": lambda pairs: dict(zip(("a.de", "a.en"), sides(pairs), strict=True)),
    "b": lambda pairs: dict(zip(("b.de.xml", "b.en.xml"), sides(pairs, markup), strict=True)),
    "c": lambda pairs: dict(
        zip(("c-src.de.sgm", "c-ref.en.sgm"), sides(pairs, markup), strict=True)
    ),
    "d.tsv": lambda pairs: {"d.tsv": "".join(f"{a}\t{b}\n" for a, b in [("de", "en"), *pairs])},
    "e.jsonl": lambda pairs: {
        "e.jsonl": "".join(
            json.dumps({"translation": {"en": b, "de": a}}, ensure_ascii=False) + "\n"
            for a, b in pairs
        )
    },
}


def write(folder, files, save=str.encode, ending=""):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / (name + ending)).write_bytes(save(content) if type(content) is str else content)


def checked(corpus, **settings):
    both = {"train": corpus, "valid": corpus, "normalise": False, "drop_overlap": False}
    return load_text(DataConfig(**{"source": "de", "target": "en"} | both | settings))


def read(corpus, **settings):
    return checked(corpus, **settings).held_out["valid"]


def doubts(corpus, **settings):
    return " ".join(
        dict.fromkeys(w for w in checked(corpus, **settings).notes.warnings if "flatters" not in w)
    )


@pytest.mark.parametrize("corpus", FORMATS)
@pytest.mark.parametrize(
    ("save", "ending", "encoding"),
    [
        (str.encode, "", "utf-8"),
        (lambda text: text.replace("\n", "\r\n").encode(), "", "utf-8"),
        (lambda text: text.encode("utf-8-sig"), "", "utf-8"),
        (lambda text: text.rstrip("\n").encode(), "", "utf-8"),
        (lambda text: (text + "\n \n").encode(), "", "utf-8"),
        (lambda text: gzip.compress(text.encode()), ".gz", "utf-8"),
        (lambda text: text.encode("utf-16"), "", "utf-16"),
        (lambda text: text.encode("cp1252"), "", "cp1252"),
    ],
)
def test_every_format_has_one_digest_however_it_was_saved(tmp_path, corpus, save, ending, encoding):
    write(tmp_path, FORMATS["a"](PAIRS))
    write(folder := tmp_path / "mes données", FORMATS[corpus](PAIRS), save, ending)
    text = checked(folder / (corpus + ending * ("." in corpus)), encoding=encoding)
    assert text.held_out["valid"] == PAIRS
    assert text.digests == checked(tmp_path / "a").digests


AWKWARD = st.sampled_from(["\u2028", "\x85", "\x0c", "\r", " ", '"', "&amp;", "<seg>", "]]>", "\\"])
SENTENCES = st.lists(AWKWARD | st.characters(codec="utf-8", min_codepoint=33), max_size=6).map(
    lambda parts: "".join(parts).replace("\ufeff", "").strip()
)


@pytest.mark.parametrize("corpus", FORMATS)
@given(pairs=st.lists(st.tuples(SENTENCES, SENTENCES), max_size=8))
def test_no_reader_shifts_one_side_against_the_other(tmp_path_factory, corpus, pairs):
    folder, pairs = tmp_path_factory.getbasetemp() / "shift", [*pairs, ("Ende.", "End.")]
    write(folder, FORMATS[corpus](pairs))
    assert read(folder / corpus) == pairs


def test_only_a_line_feed_ends_a_line(tmp_path):
    write(tmp_path, {"a.de": (sentence := "a\u2028b\x85c\x0cd\te\rf"), "a.en": "x"})
    assert read(tmp_path / "a") == [(sentence, "x")]


def test_files_are_named_one_by_one_in_a_list_or_as_the_shell_completes_them(tmp_path):
    write(tmp_path, FORMATS["a"](PAIRS) | FORMATS["c"](PAIRS) | {"x.txt": "1", "y.txt": "2"})
    named = {"source": tmp_path / "x.txt", "target": tmp_path / "y.txt"}
    corpora = [named, *(tmp_path / name for name in ("a.", "a.en", "c-src.de.sgm"))]
    assert read(corpora) == [("1", "2"), *PAIRS * 3]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ([("EN", "DE", "credit")], None),
        ([("A title", "", ""), (), ("English", "Deutsch", "")], None),
        ([("eng_text", "German sentence", "id")], None),
        ([("target", "source", "by")], None),
        ([("source", "target", "by")], ["en", "de"]),
        ([], ["en", "de", "credit"]),
    ],
)
def test_a_tables_header_or_data_columns_says_which_column_is_which(tmp_path, header, columns):
    rows = [(target, source, "CC BY" if source else "") for source, target in PAIRS]
    table = write_table(tmp_path / "a.txt", header + rows)
    assert read(table, columns=columns) == PAIRS
    assert not doubts(table, columns=columns)


def test_a_first_pair_that_speaks_of_languages_is_no_header(tmp_path):
    pairs = [("Deutsch ist leicht", "English is easy")]
    assert read(write_table(tmp_path / "a.tsv", pairs)) == pairs


def test_markup_gives_the_text_as_meant(tmp_path):
    source = """<DOC docid=1><seg id=1>AT&T &amp; R&D &notes; &copy 1 < 2</seg><seg id="2"/>
        <seg id='3'>&#252;&auml;&amp;lt;
          <![CDATA[a &amp; b]]></seg></DOC>"""
    write(tmp_path, {"a.de.sgm": source, "a.en": "1\n2\n3"})
    expected = ["AT&T & R&D &notes; &copy 1 < 2", "", "üä&lt; a &amp; b"]
    assert [source for source, _ in read(tmp_path / "a")] == expected


def test_iwslts_training_files_lose_their_metadata(tmp_path):
    pairs = [("<url>x</url>", "<url>y</url>"), *PAIRS]
    write(tmp_path, {f"train.tags.de-en{name[1:]}": t for name, t in FORMATS["a"](pairs).items()})
    assert read(tmp_path / "train.tags.de-en") == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.de", "a\nb\nc\n", "a.de has 3 lines, but .*a.en has 2"),
        ("a.de", "a\n" * 9000 + "b", "a.de has 9,001 lines"),
        ("a.de", "a\nü\n".encode("latin-1"), "a.de, line 2: not UTF-8.*data.encoding"),
        ("a.de", "a\nb\n".encode("utf-16-le"), "a.de, line 1: not UTF-8.*data.encoding"),
        ("t.tsv", "a\tb\rc\td\r", "carriage return alone"),
        ("t.tsv", "a\tb\nc\n", "t.tsv, line 2: expected at least 2 fields"),
        ("t.jsonl", '{"de": "a", "en": "b"}\n{"de": ', "t.jsonl, line 2"),
        ("t.jsonl", '{"de": "\\ud800", "en": "b"}', "t.jsonl, line 1"),
        ("t.jsonl", "[" * 100_000, "t.jsonl: the JSON is broken"),
        ("t.jsonl", '{"de": "a", "en": "b"}\n' + "[" * 100_000, "t.jsonl, line 2"),
        ("t.json", '[["a", "b"], ' * 30 + "[" * 100_000, "t.json: the JSON is broken"),
        ("t.tsv.gz", gzip.compress(b"a\tb\n" * 99)[:-9], "t.tsv.gz is damaged or cut off"),
        ("t.tsv", "\n", "holds no sentence pairs"),
        ("x.de.xml", markup("a"), "x.de.xml has 1 segments, but .* has 2"),
        ("x.de.xml", markup("ab").replace('"7"', '"8"'), "line 4 has segment 0 of document 8"),
        ("x.de.xml", markup("ab").replace("</seg>", "", 1), "line 4: <seg> and </seg>"),
        ("x.de.xml", markup("ab")[:-25], "line 5: <seg> and </seg>"),
        ("y.de", "a", "Found .*y.de, but no y.en"),
    ],
    # Parallel workers must agree on a test's name, and gzip's bytes hold the time.
    ids=lambda value: "bytes" if isinstance(value, bytes) else value[:20],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    write(tmp_path, {"a.en": "a\nb\n", "x.en.xml": markup("ab"), name: content})
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_line_of_a_gigabyte_is_refused_in_a_few_megabytes(tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(b"a" * 10**6) * 1000)
    tracemalloc.start()
    with pytest.raises(InputError, match="line 1: over the limit of 1 MB"):
        read(tmp_path / "a.tsv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def with_targets(targets):
    return [(source, target) for (source, _), target in zip(TOY, targets, strict=True)]


TARGETS = [target for _, target in TOY]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*TOY[:9], ("Tom", "Tom")], "identical in 1 of the 10 pairs, first on line 10"),
        (with_targets(["-", *TARGETS[:-1]]), r"from about line \d: .* 1 line late"),
        (with_targets([*TARGETS[:305], *TARGETS[307:], *"ab"]), r"30\d: .* 2 lines early"),
        (with_targets(random.Random(0).sample(TARGETS, 600)), "do not go together"),
        ([(a, f"▁{b}".replace(" ", " ▁")) for a, b in TOY], "subwords with ▁"),
        ([(a, "ཀ་ཁ་" * len(b)) for a, b in TOY], "bleu_tokenizer to char"),
        ([(a, f"{b} .") for a, b in TOY], "look tokenised.*bleu_tokenizer to none"),
        ([(a, b.replace("a", "a@@ ")) for a, b in TOY], "split into subwords.*sed -E"),
    ],
    ids=range(8),
)
def test_what_may_be_wrong_gets_a_warning(tmp_path, rows, message):
    assert not doubts(write_table(tmp_path / "de-en.tsv", TOY))
    assert re.search(
        message, doubts(write_table(tmp_path / "de-en.tsv", rows), bleu_tokenizer="13a")
    )


@pytest.mark.parametrize(
    ("form", "tokenizer"),
    [("&quot;{}&apos;s.&quot;", "13a"), ("&quot; {} &apos;s &quot;", "none")],
)
def test_moses_escapes_are_reported_and_kept_and_do_not_make_text_tokenised(
    tmp_path, form, tokenizer
):
    pairs = [TOY[0], *((source, form.format(target)) for source, target in TOY[1:50])]
    table = write_table(tmp_path / "de-en.tsv", pairs)
    text = checked(table)
    assert text.held_out["valid"] == list(text.training()) == pairs
    assert text.bleu_tokenizer == tokenizer
    assert re.search("49 of the 50 pairs have Moses's escapes.* line 2", doubts(table))


@pytest.mark.parametrize(
    ("path", "languages", "pairs"),
    [
        *(("multi30k/train", f"{source} en", 29_000) for source in ("de", "fr", "cs")),
        ("multi30k/val", "de en", 1014),
        ("multi30k/test_2016_flickr", "de en", 1000),
        ("iwslt14-de-en/train-part", "de en", 42_418),
        ("iwslt14-de-en/valid", "de en", 7283),
        ("iwslt14-de-en/test", "de en", 6750),
        ("tatoeba/eng-deu.tsv.gz", "en de", 169_197),
        ("originals/IWSLT14.TED.dev2010.de-en", "de en", 887),
        ("originals/newstest2014-deen", "en de", 3003),
        ("originals/iwslt17.validation.jsonl", "de en", 888),
    ],
)
def test_real_corpora_have_their_counts_and_no_false_shift(corpora, path, languages, pairs):
    source, target = languages.split()
    text = checked(corpora / path, source=source, target=target)
    empty = path.endswith("train-part")
    assert (text.splits["train"]["pairs"], text.splits["valid"]["pairs"]) == (pairs - empty, pairs)
    assert (text.bleu_tokenizer == "none") == path.startswith("iwslt14")
    # The standard IWSLT14 test set really has a run of pairs that are one line apart.
    shifts = set(re.findall(r"shifted .* line (\d+)", "\n".join(text.notes.warnings)))
    assert shifts == ({"1796"} if path == "iwslt14-de-en/test" else set())
