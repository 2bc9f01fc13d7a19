"""The robustness report must show the failures of a system that has them."""

import re

from trainers.decoding.robustness import evaluate_robustness

SOURCES = ["Ein kleiner Hund läuft heute weg.", "Zwei große Kinder spielen dort Ball."] * 5


def results_of(translate_line):
    def translate(lines):
        return [translate_line(line) for line in lines]

    rows = evaluate_robustness(translate, SOURCES, [[source] for source in SOURCES], "13a")
    return {row.name: row for row in rows}


def test_a_system_that_knows_only_its_training_words_fails():
    known = set(re.findall(r"\w+", " ".join(SOURCES)))
    rows = results_of(
        lambda line: " ".join(w for w in re.findall(r"\w+", line) if w in known) + "."
    )
    assert round(rows["original"].bleu) == 100 and rows["upper case"].bleu < 1
    for name in ("no full stop", "tagged word", "URL", "emoji", "number", "no letters"):
        assert rows[name].survived == 0 < rows[name].lines


def test_a_system_that_copies_keeps_every_span_and_its_score():
    rows = results_of(str)
    assert all(row.survived == row.lines for row in rows.values())
    assert all(round(rows[name].bleu) == 100 for name in ("URL", "number", "tagged word"))
