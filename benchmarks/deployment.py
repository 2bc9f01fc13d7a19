"""Compare converted models in turns: BLEU on Multi30k, and speed from text to text on one thread.

    python -m benchmarks.deployment --corpora CORPORA --models CONVERTED...

Speed-ups are over the first model.
"""

import statistics
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, rate, ratios, spread, take_turns
from trainers.deployment.converted import ConvertedModel
from trainers.metrics.scoring import Scorer

SINGLE_SENTENCES = 200


def main() -> None:
    bench = Bench(__doc__, models={"type": Path, "nargs": "+", "required": True})
    dataset = bench.dataset(bench.reference())
    sources, references = dataset.held_out("valid")
    scorer = Scorer(references, dataset.bleu_tokenizer)
    systems = {}
    for path in bench.options.models:
        model = ConvertedModel(path)
        method = model.default_decoding()
        systems[path.name] = partial(model.translator(method).translate, method=method)
        print(f"{path.name}: BLEU {scorer.bleu(systems[path.name](sources)):.2f}")
    single_sentences = [[source] for source in sources[:SINGLE_SENTENCES]]
    for title, batches in (("Single sentences", single_sentences), ("Full batches", [sources])):
        count = sum(map(len, batches))
        timers = {
            name: rate(partial(translate_all, translate, batches), count)
            for name, translate in systems.items()
        }
        rates = take_turns(timers, bench.options.rounds)
        first_rates = next(iter(rates.values()))
        print(title)
        for name, model_rates in rates.items():
            speed_up = spread(ratios(model_rates, first_rates), ".2f")
            print(f"  {name}: {1000 / statistics.median(model_rates):.3f} ms, speed-up {speed_up}")


def translate_all(translate: partial[list[str]], batches: list[list[str]]) -> None:
    for lines in batches:
        translate(lines)


if __name__ == "__main__":
    main()
