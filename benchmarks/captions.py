"""Whether a captioner looks at its pictures, and whether memory grows with their number.

    python -m benchmarks.captions --study studies/flickr8k
    python -m benchmarks.captions --corpora CORPORA --pictures 300

The first scores the study's winner on the test set, as it is and with the pictures shuffled, beside
one caption for every picture. That is the training caption which scores best on validation. The
second trains on so many of Flickr8k's pictures, and then on ten times as many.
"""

import random
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sacrebleu.metrics.helpers import extract_all_word_ngrams
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from benchmarks.harness import Bench
from benchmarks.scale import run
from curriculum_search.export import trial_to_export
from curriculum_search.space.space import Space
from curriculum_search.study.study import Study
from trainers.config.decoding import decoding_method
from trainers.config.file import with_value
from trainers.config.yaml import write_yaml
from trainers.data.corpus import TARGET
from trainers.metrics import BLEU, References
from trainers.metrics.scoring import Scorer
from trainers.pipeline.evaluation import student_translator
from trainers.pipeline.pipeline import Pipeline

HELD_OUT, STEPS = 50, 100


def main() -> None:
    options = Bench(__doc__, study={"type": Path}, pictures={"type": int}).options
    if options.study:
        looks(Study.open(options.study))
    if options.pictures:
        for count in (options.pictures, 10 * options.pictures):
            memory(options.corpora, count)


def looks(study: Study) -> None:
    dataset, recipe = study.dataset, trial_to_export(study, None).recipe
    pipeline = Pipeline(recipe, dataset, study.store)
    translator = student_translator(pipeline.graph.scores, pipeline.workspace)
    names, references = dataset.held_out("test")
    scorer = Scorer(references, dataset.bleu_tokenizer)
    for title, own in (
        ("as they are", names),
        ("shuffled", random.Random(0).sample(names, len(names))),
    ):
        bleu = scorer.bleu(translator.translate(own, decoding_method(recipe)))
        print(f"The winner, with the pictures {title}: BLEU {bleu:.2f}")
    corpus = dataset.corpus
    captions = dataset.vocabulary.decode(corpus.sentence(n, TARGET) for n in range(len(corpus)))
    best = best_for_all(captions, dataset.held_out("valid")[1])
    print(f"'{best}' for every picture: BLEU {scorer.bleu([best] * len(names)):.2f}")


def best_for_all(captions: Sequence[str], references: References) -> str:
    """Scoring each through sacreBLEU would take hours, so the references are summed up first."""
    tokenise, bleu = Tokenizer13a(), BLEU("13a")
    holders, lengths = Counter[object](), Counter[tuple[int, ...]]()
    for own in references:
        ngrams, sizes = zip(*(extract_all_word_ngrams(tokenise(r), 1, 4) for r in own), strict=True)
        holders.update({(g, n) for found in ngrams for g in found for n in range(found[g])})
        lengths[tuple(sorted(sizes))] += 1
    nearest = {
        size: sum(min(own, key=lambda n: abs(n - size)) * count for own, count in lengths.items())
        for size in range(100)
    }

    def score(caption: str) -> float:
        ngrams, size = extract_all_word_ngrams(tokenise(caption), 1, 4)
        matches, totals = [0] * 4, [0] * 4
        for ngram, count in ngrams.items():
            matches[len(ngram) - 1] += sum(holders[ngram, n] for n in range(count))
            totals[len(ngram) - 1] += count * len(references)
        return bleu.score([size * len(references), nearest[size], *matches, *totals], 0)

    return max(dict.fromkeys(captions), key=score)


def memory(corpora: Path, pictures: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), Space.load("flickr8k", corpora, []).file.values["data"]
        for split, count in (("train", pictures), ("valid", HELD_OUT)):
            names = Path(data[split]["source"]).read_text().split()[:count]
            (folder / split).write_text("\n".join(names))
            data = with_value(data, f"{split}.source", str(folder / split))
        recipe = {
            "data": data | {"test": None, "vocab_size": 1000},
            "model": {"d_model": 32, "d_hidden": 64, "layers": 1},
            "teacher": {"steps": STEPS},
            "curriculum": {"total_steps": STEPS},
        }
        write_yaml(folder / "recipe.yaml", recipe)
        prepared = run("prepare", folder / "recipe.yaml", "--store", folder / "model/store")
        trained = run("train", folder / "recipe.yaml", "--out", folder / "model")
    print(
        f"{pictures:,} pictures: at most {prepared.peak_mb:,.0f} MB to prepare, and "
        f"{trained.peak_mb:,.0f} MB to train, distil and score"
    )


if __name__ == "__main__":
    main()
