"""Lines as people write them: several sentences, invisible characters, numbers and names."""

import unicodedata
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_table
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.data.settings import DataConfig
from trainers.decoding.methods import NAT, Beam
from trainers.decoding.repeats import merge_repeated_tokens, mergeable_tokens
from trainers.decoding.sequences import batches_by_length
from trainers.decoding.translator import Translator
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer
from trainers.text.normalisation import normalise_text
from trainers.text.preprocessing import Preprocessor
from trainers.text.profile import CorpusProfile
from trainers.text.sentences import join_sentences, split_sentences

TOY = list(islice(demo_pairs("train"), 300))


def characters(text):
    return [*map(ord, text)]


@pytest.mark.parametrize(
    "written",
    [
        unicodedata.normalize("NFD", "Die Tür öffnet sich, finde ich."),
        "Die Tür öff\u00adnet sich, \ufb01nde ich.",
        "\ufeff Die\u00a0Tür\töffnet  sich,\u202ffinde\u200b ich.\u200e\r\n",
        "Die Tür öf\u200cfnet sich, finde ich.",
    ],
)
def test_text_that_looks_the_same_is_the_same(written):
    assert normalise_text(written) == "Die Tür öffnet sich, finde ich."


@pytest.mark.parametrize("word", ["می\u200cخواهم", "ශ්\u200dරී", "x² ½ ＡＢ"])
def test_joiners_that_spell_and_characters_that_look_different_stay(word):
    assert normalise_text(word) == word


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Ein Hund läuft.", "Wer ruft ihn?", "„Ich!“", "Er bleibt.", "3 Katzen gehen."]),
        ("de", ["Am 3. Mai kam Dr. Müller mit ca. 20 Gästen, z. B. Frau J. Roth.", "Es war 1990."]),
        ("de", ["Zum 150. Jahrestag gilt Art. 3 noch.", "Er rief: „Komm her. Jetzt.“", "Gut."]),
        ("de", ["das ist gut .", "und das auch ?", "ja ."]),
        ("en", ['"Wait!" Ann said.', "It costs 3.50 in the U.S. Army.", "He is 5.", "¿Y tú?"]),
        ("en", ["Sen. Lee (she left. He stayed.) read No. 7 on Feb. 3, 2020.", "Fine."]),
        ("ru", ["Он живёт на ул. Лесной.", "Она тоже."]),
        ("zh", ["他来了。", "她说：“好！”", "走吧？"]),
        ("ja", ["「雨だ。帰ろう。」と彼は言った。", "外は（まだ暗い。）静かだ。"]),
        ("hi", ["वह आया।", "वह गई।"]),
    ],
)
def test_a_line_is_split_into_its_sentences_and_joined_again(language, sentences):
    assert split_sentences(join_sentences(sentences), language) == sentences


def test_short_sentences_stay_together_up_to_the_corpus_length():
    line = "Ja. Gut. Das ist ein längerer Satz. Nein."
    assert split_sentences(line, "de", 20) == ["Ja. Gut.", "Das ist ein längerer Satz.", "Nein."]
    assert split_sentences(line, "de", 99) == [line]


@given(st.text("ab ,.!Z。\u00ad", max_size=60), st.integers(1, 12))
def test_nothing_of_a_line_is_lost_and_every_segment_fits(text, max_tokens):
    line = Preprocessor(CorpusProfile(), characters, max_tokens + 1)(text)
    assert all(len(tokens) <= max_tokens + 1 for tokens in line.inputs)
    copies = ("".join(map(chr, tokens[:-1])) for tokens in line.inputs)
    kept = normalise_text(line.postprocess(copies))
    assert kept.replace(" ", "").lower() == normalise_text(text).replace(" ", "").lower()


def test_a_sentence_that_is_too_long_is_cut_at_a_pause():
    line = Preprocessor(CorpusProfile(), characters, 26)("One two three, four five six seven")
    assert [tokens[:-1] for tokens in line.inputs] == [
        characters("One two three,"),
        characters("four five six seven"),
    ]


@pytest.mark.parametrize("method", [NAT(), Beam(2)])
def test_each_sentence_of_a_line_is_translated_as_it_is_alone(dataset, method):
    model = Transformer(
        ModelConfig(d_model=16, d_hidden=16, layers=1, zero_start=False), len(dataset.vocabulary)
    )
    translator = Translator(model, dataset.vocabulary, 1.2, 256)
    sentences = [f"{source}!" for source, _ in TOY[:3]]
    alone = translator.translate(sentences, method)
    line = "\u00a0".join(sentences)
    assert translator.translate(["", line], method) == ["", join_sentences(alone)] and all(alone)
    assert translator.translate_nbest([line], method, 2)[0][0][0] == join_sentences(alone)


def test_a_batch_size_keeps_the_budget_of_tokens():
    batches = batches_by_length([[1] * 250, *[[1] * 5] * 2000], 2048, batch_size=300)
    assert [*map(len, batches)][:3] == [8, 300, 300]


PIECES = ["▁the", "▁very", "▁Bora", "0", "▁7", "an", ".", "<0x80>", "谢", "的", "ा"]


@pytest.mark.parametrize(
    ("doubled", "merged"), [([1, 8], ["▁the", ".", "的"]), (None, ["▁the", "▁very", "."])]
)
def test_dedup_merges_only_what_is_no_number_no_part_of_a_word_and_not_meant(doubled, merged):
    mergeable, source = mergeable_tokens(PIECES, doubled), [2, 2, 0]
    kept = {
        piece: merge_repeated_tokens([n] * 3, source, mergeable) for n, piece in enumerate(PIECES)
    }
    assert [piece for piece, tokens in kept.items() if len(tokens) == 1] == merged
    assert {len(tokens) for tokens in kept.values()} == {1, 3}


def test_the_targets_say_which_words_repeat(tmp_path, store):
    pairs = [
        (source, f"{target} {'sehr sehr' if n % 2 else 'sehr'}")
        for n, (source, target) in enumerate(TOY)
    ]
    pairs += [("ta ta ta", "el el")]  # a typing error, and the source's repeats do not count
    data = DataConfig(
        source="xx", target="yy", train=write_table(tmp_path / "a", pairs), vocab_size=560
    )
    dataset = prepare(load_text(data), store)
    words = [dataset.vocabulary.pieces()[token] for token in dataset.repeatable_tokens]
    assert "▁sehr" in words and not {"▁el", "▁ta"} & {*words}
