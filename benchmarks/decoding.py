"""One pass and NPD 9 against the cached teacher, on the reference recipe's validation set."""

from functools import partial

from benchmarks.harness import Bench, rate, ratios, spread, take_turns
from trainers.decoding.sequences import Tokens
from trainers.decoding.translator import Beam, Method, Parallel, Translator
from trainers.training.pipeline import Pipeline

PAPER = {"one pass": "27.6", "NPD 9": "16.0"}


def main() -> None:
    bench = Bench(__doc__)
    recipe = bench.reference()
    pipeline = Pipeline(recipe, bench.dataset(recipe), bench.store)
    pipeline.make_inputs()
    compare_decoding(pipeline, bench.options.rounds)


def compare_decoding(pipeline: Pipeline, rounds: int, sentences: int = 300) -> None:
    student, teacher = pipeline.student_translator(), pipeline.teacher_translator()
    methods = {
        "greedy": (teacher, Beam(1)),
        "beam 4": (teacher, Beam(4)),
        "one pass": (student, Parallel(1, dedup=True)),
        "NPD 9": (student, Parallel(9, dedup=True)),
    }
    dataset = pipeline.artefacts.dataset
    sources = dataset.vocabulary.encode(dataset.held_out("valid")[0][:sentences])
    batchings = {
        "Batch size 1": [[tokens] for tokens in sources[: sentences // 6]],
        "Full batches": [sources],
    }
    for title, batches in batchings.items():
        count = sum(map(len, batches))
        sides = {
            name: rate(partial(_decode, *how, batches), count) for name, how in methods.items()
        }
        take_turns(sides, 1)
        rates = take_turns(sides, rounds)
        print(f"{title}, in sentences a second")
        for name, values in rates.items():
            print(f"  {name}: {spread(values)}")
        for name, papers in PAPER.items():
            greedy, beam = (
                spread(ratios(rates[name], rates[to]), ".1f") for to in ("greedy", "beam 4")
            )
            print(
                f"  {name} is {greedy} times greedy and {beam} times beam 4; the paper has {papers}"
            )


def _decode(translator: Translator, method: Method, batches: list[list[Tokens]]) -> None:
    for batch in batches:
        translator.translate_tokens(batch, method)


if __name__ == "__main__":
    main()
