"""One pass and NPD 9 against the cached teacher, on the reference recipe's validation set."""

from functools import partial

from benchmarks.harness import Bench, rate, ratios, spread, take_turns
from trainers.decoding.methods import NAT, Beam, Method
from trainers.decoding.sequences import Tokens
from trainers.decoding.translator import Translator
from trainers.model.capture import replay_single_sentences
from trainers.pipeline.evaluation import student_translator, teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.training.runtime import uses_graphs

PAPER = {"one pass": "27.6", "NPD 9": "16.0"}


def main() -> None:
    bench = Bench(__doc__)
    recipe = bench.reference()
    pipeline = Pipeline(recipe, bench.dataset(recipe), bench.store)
    compare_decoding(pipeline, bench.options.rounds)


def compare_decoding(pipeline: Pipeline, rounds: int, sentences: int = 300) -> None:
    graph, workspace = pipeline.graph, pipeline.workspace
    pipeline.make(*graph.scores.inputs)
    student = student_translator(graph.scores, workspace)
    teacher = teacher_translator(graph.teacher, workspace)
    for one in (student, student.teacher, teacher):
        if isinstance(one, Translator) and uses_graphs(one.model.device):
            replay_single_sentences(one.model)  # as `translate` does
    methods = {
        "greedy": (teacher, Beam(1)),
        "beam 4": (teacher, Beam(4)),
        "one pass": (student, NAT(1, dedup=True)),
        "NPD 9": (student, NAT(9, dedup=True)),
    }
    dataset = workspace.dataset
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
        take_turns(sides, 1 + uses_graphs(student.model.device))  # the second round captures
        rates = take_turns(sides, rounds)
        print(f"{title}, in sentences a second")
        for name, values in rates.items():
            latency = f"; {spread([1000 / value for value in values], '.2f')} ms each"
            print(f"  {name}: {spread(values)}{latency if len(batches) > 1 else ''}")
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
