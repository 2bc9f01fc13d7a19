"""Measure what the handling of real text costs on clean text, in BLEU and in time.

    python -m benchmarks.real_text SOURCE REFERENCE MODEL...

A model may be converted. "Plain" only normalises and encodes each whole line.
"""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from curriculum_search.decoding_options import decoding_method, open_model
from trainers.inputs import read_evaluation_corpus
from trainers.metrics import References
from trainers.metrics.scoring import Scorer
from trainers.text.normalisation import normalise_text
from trainers.text.words import WORD, word_key

Translate = Callable[[Sequence[str]], list[str]]
TIMED_SENTENCES = 200
ROUNDS = 5
PLACEHOLDER = "{0}"


def time_ratio(translate: Translate, baseline: Translate, lines: Sequence[str]) -> float:
    """Return the median ratio of CPU times. The systems take turns at each line."""
    ratios = []
    for round_number in range(ROUNDS):
        seconds = {translate: 0.0, baseline: 0.0}
        for index, line in enumerate(lines):
            for system in list(seconds)[:: 1 if (index + round_number) % 2 else -1]:
                start = time.thread_time()
                system([line])
                seconds[system] += time.thread_time() - start
        ratios.append(seconds[translate] / seconds[baseline])
    return median(ratios)


def with_placeholders(
    sources: Sequence[str], references: References, lexicon: dict[str, list[str]]
) -> tuple[list[str], list[list[str]]]:
    """Return the pairs in which a capitalised word and its translation can become a placeholder."""
    pairs = []
    for source, (reference, *_) in zip(sources, references, strict=True):
        for word in filter(str.istitle, WORD.findall(source)[:0:-1]):
            translation = re.escape(lexicon.get(word_key(word), [word])[0])
            masked, count = re.subn(rf"\b{translation}\b", PLACEHOLDER, reference)
            if count == 1 == source.count(word):
                pairs.append((source.replace(word, PLACEHOLDER), [masked]))
                break
    return [source for source, _ in pairs], [masked for _, masked in pairs]


def measure(path: Path, files: list[Path]) -> None:
    folder = open_model(path, trust_plugins=False, threads=1)
    method = decoding_method(folder)
    sources, references = read_evaluation_corpus(folder.data(), folder.bleu_tokenizer, files, [])
    scorer = Scorer(references, folder.bleu_tokenizer)
    translator = folder.translator(method)
    vocabulary = translator.vocabulary

    def plain(lines: Sequence[str]) -> list[str]:
        inputs = [vocabulary.encode_one(normalise_text(line)) for line in lines]
        return vocabulary.decode(translator.translate_tokens(inputs, method))

    def default(lines: Sequence[str]) -> list[str]:
        return translator.translate(lines, method)

    num_split = sum(len(translator.preprocess(source).inputs) > 1 for source in sources)
    cells = [
        f"plain {scorer.bleu(plain(sources)):.2f}",
        f"default {scorer.bleu(default(sources)):.2f}, with {num_split:,} lines split",
        f"time ratio {time_ratio(default, plain, sources[:TIMED_SENTENCES]):.3f}",
    ]
    profile = folder.profile
    masked_sources, masked_references = with_placeholders(sources, references, profile.lexicon)
    for name, stand_ins in (("stand-ins", profile.stand_ins), ("removed", [])):
        if masked_sources:
            folder.profile = replace(profile, stand_ins=stand_ins)
            translations = folder.translator(method).translate(masked_sources, method)
            bleu = Scorer(masked_references, folder.bleu_tokenizer).bleu(translations)
            cells.append(f"placeholders as nouns, {name} {bleu:.2f}")
    if profile.max_joined_length:
        folder.profile = replace(profile, max_joined_length=0)
        translations = folder.translator(method).translate(sources, method)
        cells.append(f"every sentence alone {scorer.bleu(translations):.2f}")
    print(f"{path.name}: {'; '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs=2, metavar="FILE")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    options = parser.parse_args()
    for path in options.models:
        measure(path, options.files)


if __name__ == "__main__":
    main()
