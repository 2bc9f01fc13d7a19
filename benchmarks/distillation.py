"""Beam search with a beam of 4, against JoeyNMT's, with a `version: 1` teacher's weights in both.

Our decoder starts from the source's first token and JoeyNMT's from a fixed one, so the sentences
are those that begin with the commonest token. The two should then write the same translations.
"""

from collections import Counter

import torch
from joeynmt.search import search

from benchmarks.harness import FORMAT_1, Bench, changed, rate, ratios, spread, take_turns
from benchmarks.joey import as_joey, joey_batch
from trainers.data.corpus import SOURCE
from trainers.decoding.methods import Beam
from trainers.decoding.sequences import Tokens, batches_by_length, pad_batch, truncate_at_eos
from trainers.pipeline.evaluation import teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.training.runtime import Runtime

SENTENCES = 400
JOEY_BATCH_TOKENS = (128, 512, 2048)


def main() -> None:
    bench = Bench(__doc__)
    recipe = changed(bench.reference(), {f"teacher.{k}": v for k, v in FORMAT_1.items()})
    dataset = bench.dataset(recipe)
    pipeline = Pipeline(recipe, dataset, bench.store)
    pipeline.make(pipeline.graph.teacher)
    translator = teacher_translator(pipeline.graph.teacher, pipeline.workspace)
    teacher, corpus = translator.model, dataset.corpus
    sources = [corpus.sentence(pair, SOURCE) for pair in range(5000)]
    ((start, _),) = Counter(tokens[0] for tokens in sources).most_common(1)
    sources = [tokens for tokens in sources if tokens[0] == start][:SENTENCES]
    runtime = Runtime.choose(recipe.model, recipe.training, len(dataset.vocabulary))
    peer = as_joey(teacher, start)

    def ours() -> list[Tokens]:
        with runtime.autocast():
            return translator.translate_tokens(sources, Beam(4))

    @torch.no_grad()
    def theirs(batch_tokens: int) -> list[Tokens]:
        written = {}
        for indices in batches_by_length(sources, batch_tokens):
            batch = joey_batch(
                pad_batch([sources[i] for i in indices], teacher.device), None, start
            )
            output, *_ = search(peer, batch, -1, beam_size=4, beam_alpha=1.0)
            written |= dict(zip(indices, map(truncate_at_eos, output.tolist()), strict=True))
        return [written[index] for index in range(len(sources))]

    best = max(JOEY_BATCH_TOKENS, key=lambda tokens: rate(lambda: theirs(tokens), 1)())
    same = sum(a == b for a, b in zip(ours(), theirs(best), strict=True)) / len(sources)
    print(
        f"JoeyNMT is fastest with batches of {best} tokens. {same:.0%} of the translations agree."
    )
    sides = {"ours": rate(ours, len(sources)), "JoeyNMT": rate(lambda: theirs(best), len(sources))}
    rates = take_turns(sides, bench.options.rounds)
    for name, values in rates.items():
        print(f"{name}: {spread(values)} sentences a second")
    print(f"Ratio: {spread(ratios(rates['ours'], rates['JoeyNMT']), '.2f')}")


if __name__ == "__main__":
    main()
