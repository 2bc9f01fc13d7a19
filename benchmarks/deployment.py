"""A converted one-pass model against its teacher in CTranslate2: text to text, on one thread.

    python -m benchmarks.deployment --corpora CORPORA --model MODEL [--peer OTHER_MODEL]
    python -m benchmarks.deployment --corpora CORPORA --objective ctc

MODEL is a folder trained on Multi30k De→En. --peer takes the teacher from another, and its student
too if that is autoregressive. With no model, both sides have random weights at the paper's IWSLT
size, and the peer is held to the length of each reference. Each side runs in fp32 and in int8, and
its faster one counts.
"""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import ctranslate
from benchmarks.harness import FORMAT_1, Bench, changed, rate, ratios, spread, take_turns
from trainers.config.recipe import Recipe
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import NAT, Beam
from trainers.deployment.converted import OnnxTranslator, network_settings
from trainers.deployment.export import export_graphs
from trainers.deployment.translate import Network
from trainers.metrics.scoring import Scorer
from trainers.model.transformer import Transformer
from trainers.model_folder import ModelFolder

SINGLE_SENTENCES = 200
TYPES = ("float32", "int8")
Translate = Callable[[Sequence[str]], list[str]]


def main() -> None:
    bench = Bench(
        __doc__,
        model={"type": Path},
        peer={"type": Path},
        objective={"default": "cross_entropy"},
    )
    with tempfile.TemporaryDirectory() as scratch:
        (trained if bench.options.model else at_random)(bench, Path(scratch))


def trained(bench: Bench, scratch: Path) -> None:
    options = bench.options
    folder, other = ModelFolder(options.model), ModelFolder(options.peer or options.model)
    sources, references = bench.dataset(bench.reference()).held_out("valid")
    method = replace(folder.nat_decoding(iterations=1), candidates=1)
    original = folder.translator(method)
    sides = converted(
        original.model, folder.recipe, original.length_ratio, folder.vocabulary, scratch
    )
    sides |= peers(other.translator(Beam(1)).model, other.vocabulary, scratch / "teacher")
    if other.recipe.decoding.k == 1:
        student = other.translator(other.default_decoding()).model
        sides |= peers(student, other.vocabulary, scratch / "student")
    expected = original.translate(sources, method)
    scorer = Scorer(references, folder.bleu_tokenizer)
    print(f"The original: BLEU {scorer.bleu(expected):.2f}")
    for (name, kind), translate in sides.items():
        found = translate(sources)
        equal = statistics.fmean(one == two for one, two in zip(found, expected, strict=True))
        agreement = f", {equal:.1%} equal to the original's" if name == "ours" else ""
        print(f"{name}, {kind}: BLEU {scorer.bleu(found):.2f}{agreement}")
    compare(
        "One sentence at a time", sides, [[s] for s in sources[:SINGLE_SENTENCES]], options.rounds
    )
    compare("Full batches", sides, [sources], options.rounds)


def at_random(bench: Bench, scratch: Path) -> None:
    recipe = bench.iwslt()
    curriculum = recipe.curriculum.with_overrides(objective=bench.options.objective)
    dataset = bench.dataset(recipe := recipe.model_copy(update={"curriculum": curriculum}))
    vocabulary, (sources, references) = dataset.vocabulary, dataset.held_out("valid")
    stride = len(sources) // (SINGLE_SENTENCES // 2)
    sources, targets = (
        sources[::stride],
        vocabulary.encode([own[0] for own in references[::stride]]),
    )
    lengths = {source: len(target) for source, target in zip(sources, targets, strict=True)}
    student, teacher = (
        Transformer(c, len(vocabulary))
        for c in (recipe.student_model, changed(recipe, FORMAT_1).model)
    )
    sides = converted(student, recipe, dataset.corpus.length_ratio, vocabulary, scratch)
    for name, translate in peers(teacher, vocabulary, scratch / "teacher").items():
        sides[name] = lambda lines, own=translate: own(lines, length=lengths[lines[0]])
    compare("One sentence at a time", sides, [[s] for s in sources], bench.options.rounds)


def converted(
    model: Transformer, recipe: Recipe, ratio: float, vocabulary: Vocabulary, scratch: Path
) -> dict[tuple[str, str], Translate]:
    sides, objective = {}, recipe.curriculum.chosen_objective()
    method = NAT(dedup=recipe.decoding.dedup and not objective.collapses)
    for kind in TYPES:
        export_graphs(model, recipe, ratio, scratch, int8=kind == "int8")
        translator = OnnxTranslator(Network(scratch, network_settings(recipe, 1)), vocabulary, 256)
        sides["ours", kind] = partial(translator.translate, method=method)
    return sides


def peers(
    model: Transformer, vocabulary: Vocabulary, folder: Path
) -> dict[tuple[str, str], Translate]:
    ctranslate.save(model, folder)
    return {
        (f"{folder.name}, {name}", kind): partial(
            ctranslate.Peer(folder, vocabulary, kind).translate, beam=beam
        )
        for name, beam in (("greedy", 1), ("beam 4", 4))
        for kind in TYPES
    }


def compare(
    title: str, sides: dict[tuple[str, str], Translate], batches: list[list[str]], rounds: int
) -> None:
    count = sum(map(len, batches))
    timed = {key: rate(lambda t=own: [*map(t, batches)], count) for key, own in sides.items()}
    rates, fastest = take_turns(timed, rounds), {}
    print(f"{title}, in ms a sentence")
    for name in dict.fromkeys(name for name, _ in sides):
        fastest[name] = max((rates[name, kind] for kind in TYPES), key=statistics.median)
        times = (f"{kind} {1000 / statistics.median(rates[name, kind]):.2f}" for kind in TYPES)
        lead = f"; ours is {spread(ratios(fastest['ours'], fastest[name]), '.2f')} times as fast"
        print(f"  {name}: {', '.join(times)}{'' if name == 'ours' else lead}", flush=True)


if __name__ == "__main__":
    main()
