"""Corpora as people publish them. Each gives the same pairs, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from xml.sax.saxutils import escape

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from trainers.data.loading import load_text
from trainers.data.settings import DataConfig
from trainers.errors import InputError

PAIRS = [
    ('Sie sagte "nein", und ging.', 'She said "no", and left.'),
    ("Grün & gut; <sehr>.", "Green & good; <very>."),
    ("Ein Hund bellt.", "A dog barks."),
]


def tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def quoted(rows, delimiter=",", quoting=csv.QUOTE_MINIMAL):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def as_parquet(records):
    parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def each(pairs, form):
    return "".join(form.format(*map(escape, pair), n=n) for n, pair in enumerate(pairs))


def side(pairs, index):
    return "".join(f"{pair[index]}\n" for pair in pairs)


def tmx(pairs):
    unit = '<tu><tuv xml:lang="EN-us"><seg>{1}</seg></tuv><tuv lang="de"><seg>{0}</seg></tuv></tu>'
    return f'<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><body>{each(pairs, unit)}</body></tmx>'


def xliff(pairs):
    unit = "<trans-unit><source>{1}</source><target>{0}</target></trans-unit>"
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en-US">'
        f"<body><group>{each(pairs, unit)}</group></body></file></xliff>"
    )


def xliff_2(pairs):
    segments = each(pairs, "<segment><source>{0}</source><target>{1}</target></segment>")
    return f'<xliff srcLang="de" trgLang="en"><file><unit>{segments}</unit></file></xliff>'


def wmt(pairs):
    parts = [("src", "de", "{0}"), ("ref", "en", "{1}"), ("hyp", "en", "A system's")]
    sides = (
        f'<{tag} lang="{code}"><p>' + each(pairs, f'<seg id="{{n}}">{text}</seg>') + f"</p></{tag}>"
        for tag, code, text in parts
    )
    return f"<dataset><collection><doc>{''.join(sides)}</doc></collection></dataset>"


def headed(*header):
    return lambda pairs: tsv([header, *((b, a) for a, b in pairs)])


def lines_of(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


LAYOUTS = {
    "ids.tsv": lambda pairs: tsv((f"1 00{n}", a, 9 * n, b) for n, (a, b) in enumerate(pairs)),
    "scores.tsv": lambda pairs: tsv((1 + n / 7, a, b) for n, (a, b) in enumerate(pairs)),
    "no-score.tsv": lambda pairs: tsv((*pair, n or "NA") for n, pair in enumerate(pairs)),
    "labels.tsv": lambda pairs: tsv((f"doc-{n}", "news", *pair) for n, pair in enumerate(pairs)),
    "codes.txt": lambda pairs: tsv(("deu", "eng", a, b) for a, b in pairs),
    "codes-backwards.txt": lambda pairs: tsv(("eng", b, "deu_Latn", a) for a, b in pairs),
    "both-ways.tsv": lambda pairs: tsv(
        [("src_lang", "tgt_lang", "src_text", "tgt_text")]
        + [("de", "en", a, b) if n % 2 else ("en", "de", b, a) for n, (a, b) in enumerate(pairs)]
    ),
    "scripts.tsv": headed("eng_Latn", "deu_Latn"),
    "regions.tsv": headed("English (UK)", "de-DE"),
    "dotted.tsv": headed("translation.en", "translation.de"),
    "camel.tsv": headed("targetText", "sourceText"),
    "all-quoted.tsv": lambda pairs: quoted(pairs, "\t", csv.QUOTE_ALL),
    "from-r.tsv": lambda pairs: quoted(pairs, "\t", csv.QUOTE_ALL).replace('""', '\\"'),
    "crawl.tsv": lambda pairs: tsv(
        (f"https://a.example/grün-{'und-' * n}gut/", f"a.example/{'very-' * n}good/", a, b, 0.5)
        for n, (a, b) in enumerate(pairs)
    ),
    "keys.tsv": lambda pairs: tsv(
        (f"menu.{'sub_' * n}title", "daily life", *pair) for n, pair in enumerate(pairs)
    ),
    "tabs.csv": tsv,
    "commas.csv": quoted,
    "a.tsv.xz": lambda pairs: lzma.compress(tsv(pairs).encode()),
    "a.csv.bz2": lambda pairs: bz2.compress(quoted(pairs, ";").encode()),
    "a.tsv.zst": lambda pairs: pyarrow.compress(tsv(pairs).encode(), "zstd", asbytes=True),
    "opus.zip": lambda pairs: zipped(
        {
            "README": "",
            "B.de-en.xml": "",
            "B.de-en.de": side(pairs, 0),
            "B.de-en.en": side(pairs, 1),
        }
    ),
    "one.zip": lambda pairs: zipped({"_about.txt": "", "deu.txt": tsv(pairs)}),
    "lists.json": json.dumps,
    "roles.jsonl": lambda pairs: lines_of({"id": 1, "tgt": b, "src": a} for a, b in pairs),
    "wrapped.json": lambda pairs: json.dumps(
        {"tags": ["x"], "data": [{"English": b, "German": a} for a, b in pairs]}, indent=1
    ),
}
FORMATS = {
    "pandas.tsv": lambda pairs: quoted([("", "de", "en"), *((7, *pair) for pair in pairs)], "\t"),
    "excel.csv": lambda pairs: "\ufeff" + quoted([("German", "English"), *pairs], ";"),
    "array.json": lambda pairs: json.dumps([{"translation": {"de": a, "en": b}} for a, b in pairs]),
    "a.parquet": lambda pairs: as_parquet([{"translation": {"en": b, "de": a}} for a, b in pairs]),
    "a.tmx": lambda pairs: tmx(pairs).encode("utf-16"),
    "a.xlf": xliff,
    "a.xliff.gz": lambda pairs: gzip.compress(xliff_2(pairs).encode()),
    "wmt.xml": wmt,
}


@pytest.fixture
def text_of(tmp_path):
    def read(name, content, **settings):
        path = tmp_path / name
        file = next((up for up in path.parents if up.suffix == ".zip"), path)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        text = load_text(
            DataConfig(
                **{
                    "source": "de",
                    "target": "en",
                    "train": path,
                    "valid": path,
                    "drop_overlap": False,
                }
                | settings
            )
        )
        text.doubts = " ".join({w for w in text.notes.warnings if "flatters" not in w})
        return text

    return read


@pytest.mark.parametrize("name", LAYOUTS | FORMATS)
def test_every_published_form_gives_the_same_pairs_and_shows_the_first(text_of, name):
    text = text_of(name, (LAYOUTS | FORMATS)[name](PAIRS))
    assert (text.held_out["valid"], text.doubts) == (PAIRS, "")
    assert text.notes.infos[0].endswith(f"\n  de: {PAIRS[0][0]}\n  en: {PAIRS[0][1]}")


PARTS = st.sampled_from([*'"\t\n,;<&\\ 1ü你', '""', "de", "]]>"])
SENTENCES = st.lists(PARTS, max_size=5).map("".join)


@pytest.mark.parametrize("name", FORMATS)
@given(pairs=st.lists(st.tuples(SENTENCES, SENTENCES), max_size=5))
def test_no_format_loses_or_shifts_a_sentence(tmp_path_factory, name, pairs):
    path, pairs = tmp_path_factory.getbasetemp() / name, [*pairs, *PAIRS]
    content = FORMATS[name](pairs)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    expected = [tuple(own.replace("\n", " ").strip() for own in pair) for pair in pairs]
    assert (
        load_text(
            DataConfig(source="de", target="en", train=path, valid=path, drop_overlap=False)
        ).held_out["valid"]
        == expected
    )


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("codes.txt", ["a", "b", "en", "de"]),
        ("ids.tsv", ["en", "de"]),
        ("lists.json", ["en", "de"]),
    ],
)
def test_data_columns_gives_the_order_and_never_makes_text_of_codes(text_of, name, columns):
    text = text_of(name, LAYOUTS[name](PAIRS), columns=columns)
    assert text.held_out["valid"] == [pair[::-1] for pair in PAIRS]
    assert "as data.columns says, but looks like en" in text.doubts


QUOTATIONS = [('"Ja"', '"Yes"'), ("Nein danke.", "No thanks.")]
RUNS_ON = [("Er sagt:", '"Stop'), ("Halt an.", 'now."')]
DOUBLED = ('"Ein ""Hund"""', "A dog")


@pytest.mark.parametrize(
    ("rows", "settings", "expected", "warning"),
    [
        (QUOTATIONS, {}, QUOTATIONS, "^$"),
        (QUOTATIONS, {"quoting": "none"}, QUOTATIONS, "^$"),
        (QUOTATIONS, {"quoting": "csv"}, [("Ja", "Yes"), QUOTATIONS[1]], "^$"),
        (RUNS_ON, {}, RUNS_ON, "^$"),
        ([*PAIRS, DOUBLED], {}, [*PAIRS, DOUBLED], "line 4: .*data.quoting"),
        ([("de", "en"), *PAIRS], {"columns": ["en", "de"]}, PAIRS, "header has de in column 1"),
        ([("id", "one", "two"), (1, *PAIRS[0]), (2, *PAIRS[1])], {}, PAIRS[:2], "^$"),
        (
            [("de", "en", *PAIRS[0]), ("de", "fr", "Ein Hund", "Un chien")],
            {},
            PAIRS[:1],
            "1 of the rows .* such as de and fr, and are left out",
        ),
    ],
    ids=range(8),
)
def test_what_is_ambiguous_names_the_key_that_settles_it(
    text_of, rows, settings, expected, warning
):
    text = text_of("a.tsv", tsv(rows), **settings)
    assert text.held_out["valid"] == expected and re.search(warning, text.doubts)


def test_formatting_codes_are_no_text_and_a_missing_translation_is_counted(text_of):
    first = "A <bpt>&lt;b></bpt><hi>big</hi><!-- note --> dog<ph>{1}</ph>"
    content = tmx([("Ein Hund", "@"), *PAIRS]).replace("@", first)
    content = content.replace("</body>", '<tu><tuv lang="de"><seg>Allein</seg></tuv></tu></body>')
    text = text_of("a.tmx", content)
    assert text.held_out["valid"] == [("Ein Hund", "A big dog"), *PAIRS]
    assert "1 of its 5 units do not have both" in text.doubts


@pytest.mark.parametrize("form", [tmx, xliff, xliff_2])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('Ein<ph type="lb"/>Hund', "Ein Hund"),
        ("Ein<ph>&lt;br/&gt;</ph>Hund", "Ein Hund"),
        ("Ein<ph>\\line </ph>Hund", "Ein Hund"),
        ('Ein<x ctype="lb"/><x ctype="lb"/>7', "Ein 7"),
        ('Ein<ph subType="xlf:lb"/>Hund', "Ein Hund"),
        ("Ein<ept>&lt;/p></ept><bpt>&lt;p></bpt>Hund", "Ein Hund"),
        ('Ein<x id="4"/>Hund<x id="5"/>.', "Ein Hund."),
        ('<ph type="lb"/>Ein <ph type="lb"/>Hund', "Ein Hund"),
        ("Ein <bpt>&lt;b></bpt>H<ept>&lt;/b></ept>un<ph>&amp;shy;</ph>d", "Ein Hund"),
        ('一只<ph type="lb"/>狗', "一只狗"),
        ('Ein <mrk mtype="x-sdl-deleted">alter </mrk>Hund', "Ein Hund"),
    ],
)
def test_a_line_break_parts_two_words_and_formatting_does_not(text_of, form, written, expected):
    text = text_of("a.xml", form([("@", "A dog"), *PAIRS]).replace("@", written))
    assert text.held_out["valid"][0] == (expected, "A dog")


def test_a_partly_translated_paragraph_gives_its_translated_segments(text_of):
    def marked(sentences):
        mark = '<mrk mtype="seg" mid="{}">{}</mrk>'
        return [mark.format(n, escape(sentence)) for n, sentence in enumerate(sentences)]

    german, english = zip(*PAIRS, strict=True)
    source = f"<source>{escape(' '.join(english))}</source>"
    source += f"<seg-source><g>{' '.join(marked(english))}</g></seg-source>"
    units = [
        f"{source}<target>{' '.join(marked(['', german[1], '']))}</target>",
        f"{source}<target>{' '.join(reversed(marked(german)))}</target>",
        f"{source}<target>Alles in einem.</target>",
        '<source>A copy</source><target state="needs-translation">A copy</target>',
    ]
    body = "".join(f"<trans-unit>{unit}</trans-unit>" for unit in units)
    text = text_of("a.sdlxliff", xliff([]).replace("<group>", f"<group>{body}"))
    assert text.held_out["valid"] == [PAIRS[1], *PAIRS, ("Alles in einem.", " ".join(english))]
    assert "3 of its 8 units" in text.doubts


def test_wmts_further_translators_are_further_references(text_of):
    second = '<ref lang="en"><seg id="2">A dog is barking.</seg></ref></doc>'
    text = text_of("a.xml", wmt(PAIRS).replace("</doc>", second))
    assert text.held_out["valid"] == [*PAIRS[:2], (*PAIRS[2], "A dog is barking.")]
    assert list(text.training()) == PAIRS


def test_a_corpus_inside_a_zip_is_named_by_its_path(text_of):
    files = {f"{n}.{code}": side(PAIRS, i) for n in "ab" for i, code in enumerate(["de", "en"])}
    assert text_of("two.zip/b", zipped(files)).held_out["valid"] == PAIRS
    with pytest.raises(InputError, match=r"holds a, b\. .* as in .*two\.zip/a"):
        text_of("two.zip", zipped(files))


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
CUT_OFF = ["a.tsv.xz", "a.csv.bz2", "a.tsv.zst", "opus.zip", "a.parquet", "a.tmx", "array.json"]
CHAT = [{"role": "user", "content": "Translate: Hund"}, {"role": "assistant", "content": "Dog"}]
SHARE_GPT = [{"from": turn["role"], "value": turn["content"]} for turn in CHAT]
NO_SOURCES = [("", target) for _, target in PAIRS]
REFUSED = [
    *((name, (LAYOUTS | FORMATS)[name](PAIRS)[:-12], "damaged|cut off|XML") for name in CUT_OFF),
    ("numbers.tsv", tsv(enumerate(a for a, _ in PAIRS)), "no two columns of text.*data.columns"),
    ("french.txt", tsv(("fra", "eng", *pair) for pair in PAIRS), "such as fra and eng"),
    ("french.tmx", tmx(PAIRS).replace('"de"', '"fr"'), "EN-us and fr. Check the language"),
    ("keys.jsonl", lines_of({"a": b, "b": a} for a, b in PAIRS), "has a, b, .*data.columns"),
    ("gap.jsonl", lines_of([{"de": "a", "en": "b"}, {"de": "c"}]), "line 2: .* no text as en"),
    ("bare.csv", "de,en\nJa, gern,Yes\n", "line 2 has 3 fields"),
    ("open.csv", 'de,en\na,b\n"Ja,Yes\nNein,No\n', "line 3: its quotes .*data.quoting"),
    ("commas.txt", quoted(PAIRS), "only one column.*name with .csv"),
    ("wide.txt", tsv(PAIRS).encode("utf-16"), "data.encoding, such as to cp1252 or utf-16"),
    ("long.json", json.dumps([["a" * 2**21, "b"]]), "limit of 1 MB"),
    ("excel.tsv", tsv([('"Ja, gern"', "Yes"), PAIRS[2]]), "line 1: .* set data.quoting to csv"),
    ("ids.tsv", tsv((f"doc-{n}", a) for n, (a, _) in enumerate(PAIRS)), "column 1 looks like ids"),
    ("urls.tsv", tsv((f"http://a.example/{a[0]}", a) for a, _ in PAIRS), "but .* addresses"),
    ("french.tsv", tsv([("French", "English"), *PAIRS]), "has French, English, and does not name"),
    ("de.po", 'msgid "A dog"\nmsgstr "Ein Hund"\n', "a gettext catalogue"),
    ("chat.jsonl", lines_of([{"messages": CHAT}] * 2), "holds chat messages"),
    ("chat.json", json.dumps([{"id": "a", "conversations": SHARE_GPT}]), "holds chat messages"),
    ("chat.parquet", as_parquet([{"messages": CHAT}]), "holds chat messages"),
    ("empty.tsv", tsv([("de", "en"), *NO_SOURCES]), "the de column is empty"),
    ("bare.tsv", tsv(NO_SOURCES), "column 1 is empty"),
    ("noted.tsv", tsv([("de", "en", "note"), *((*p, p[1]) for p in NO_SOURCES)]), "de column is"),
    ("null.jsonl", lines_of({"de": a, "en": None} for a, _ in PAIRS), "the en column is empty"),
    ("sheet.xlsx", zipped({}), "Save it as CSV"),
    ("other.xml", "<html/>", "is not TMX"),
    ("bomb.tmx", f'<!DOCTYPE tmx [<!ENTITY e0 "a">{BOMB}]><tmx><tu>&e9;</tu></tmx>', "not valid"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[row[0] for row in REFUSED])
def test_a_file_that_cannot_be_read_rightly_is_named(text_of, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*({message})"):
        text_of(name, content)


def test_xml_cannot_read_another_file(text_of, tmp_path):
    (tmp_path / "secret").write_text("secret")
    entity = f'[<!ENTITY e SYSTEM "{tmp_path}/secret">]'
    content = tmx([("@", "A dog")]).replace("@", "&e;").replace('SYSTEM "tmx14.dtd"', entity)
    with pytest.raises(InputError, match="not valid XML"):
        text_of("a.tmx", content)


def test_a_file_with_both_sides_is_not_taken_for_one(text_of, tmp_path):
    sides = {"source": tmp_path / "a.tsv", "target": tmp_path / "a.tsv"}
    with pytest.raises(InputError, match="not plain text in one language"):
        text_of("a.tsv", tsv(PAIRS), valid=sides)
