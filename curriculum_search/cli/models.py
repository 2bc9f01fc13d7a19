"""The commands for a single model: `train`, `translate`, `evaluate` and `convert`."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from curriculum_search.cli.console import interruptible, print_json, print_stderr, resumable
from curriculum_search.cli.options import (
    AsJson,
    BatchSize,
    BeamSize,
    DataFolder,
    Dedup,
    GroupSize,
    Iterations,
    ModelPath,
    Npd,
    Overrides,
    StoreAddress,
    Threads,
    TrustPlugins,
    UseTeacher,
)
from curriculum_search.formatting import format_command
from curriculum_search.output import (
    check_output_paths,
    encode_lines,
    is_stream,
    write_error_context,
    write_file,
)
from trainers.data.lines import MAX_LINE_BYTES, line_too_long_error
from trainers.errors import InputError
from trainers.progress import Progress, ProgressCallback

if TYPE_CHECKING:
    from curriculum_search.space.space import Space
    from trainers.data.dataset import Dataset
    from trainers.data.text import LoadedText


def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A space without ranges.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    origin: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Go on from this model folder's weights."),
    ] = None,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="CPU threads; by default search.cpus_per_trial, as in a trial."),
    ] = None,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Log the curve to MLflow, which `ui DIR` opens.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train one recipe, without Ray. Again with the same --out, it resumes."""
    from curriculum_search.space.space import Space
    from trainers.config.recipe import FORMAT_VERSION
    from trainers.model_files import recipe_version

    with resumable():
        begun = recipe_version(out)
        if origin and origin.resolve() == out.resolve():
            raise InputError("--out must differ from --from. Choose another --out.")
        start = [f"start_from={json.dumps(str(origin), ensure_ascii=False)}"] if origin else []
        space = Space.load(recipe, data, [*(overrides or []), *start], {"version": begun})
        if space.file.version == begun != FORMAT_VERSION:
            print_stderr(
                f"{out} was begun with the defaults of format {begun}, and goes on with them."
            )
        result = _train(space, out, store, threads, mlflow)
    if result and as_json:
        print_json(result)
    elif result:
        print(f"valid_bleu {result['valid_bleu']:.2f} ({result['signature']})")
        if result["metric"] != "bleu":
            print(f"valid_score {result['valid_score']:.2f} ({result['metric']})")
        translate = format_command(
            "translate", out, trust_plugins=bool(space.file.registry.plugins)
        )
        lines = "sentences" if space.fixed_recipe().is_text else "paths"
        print_stderr(f"Next:\n  {translate} < {lines}.txt")


def _train(
    space: "Space", out: Path, store: str | None, threads: int | None, mlflow: bool
) -> dict[str, Any] | None:
    recipe, text = space.fixed_recipe(), _corpus(space, store or out / "store")

    import torch

    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.plan import plan_warnings
    from trainers.standalone import lock_model_folder, train_standalone
    from trainers.store import open_store
    from trainers.training.distributed import process_group

    torch.set_num_threads(threads or space.search.cpus_per_trial)
    kept, claim = (
        open_store(store or out / "store"),
        lock_model_folder(out, store, space.file.version),
    )
    with (
        process_group() as group,
        claim if group.is_main else nullcontext(),
        ProgressBars() as bars,
    ):
        if group.is_main:
            print_stderr(f"Training {space.typical.training_spec.schedule.label}")
            for warning in plan_warnings(space):
                print_stderr(f"Warning: {warning}")
        watchers: list[ProgressCallback] = [bars.watch] if group.is_main else []
        tracker = None
        if mlflow and group.is_main:
            from curriculum_search.tracking.sync import TrainTracker

            tracker = TrainTracker(space.typical, out, text.key)
            watchers.append(tracker.on_progress)

        def tell(progress: Progress) -> None:
            for watcher in watchers:
                watcher(progress)

        with tracker or nullcontext():
            with interruptible(tell) as watch:
                result = train_standalone(recipe, space.metric, text, out, kept, watch, group)
            if tracker and result:
                tracker.conclude(result)
    return result


def _corpus(space: "Space", store: str | Path) -> "LoadedText | Dataset":
    """An export whose files are read differently now may have its corpus in the store."""
    from curriculum_search.space.corpus import check_text, require_libraries
    from trainers.data.dataset import find_exported_dataset
    from trainers.store import open_store

    require_libraries(space)
    try:
        return check_text(space)
    except InputError:
        data = space.typical.recipe.data
        if data == "demo" or not (dataset := find_exported_dataset(data, open_store(store))):
            raise
    print_stderr(
        "The files do not give the corpus that data.digests names, but the store has it, and "
        "that is used. To train on the files, add --set data.digests=null."
    )
    return dataset


def translate(
    model: ModelPath,
    npd: Npd = None,
    teacher: UseTeacher = False,
    beam: BeamSize = None,
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    nbest: Annotated[
        int, typer.Option(min=1, max=99, metavar="N", help="N lines for each line, best first.")
    ] = 1,
    scores: Annotated[
        bool, typer.Option("--scores", help="Begin each line with its score and a tab.")
    ] = False,
    batch_size: BatchSize = None,
    threads: Threads = None,
    trust_plugins: TrustPlugins = False,
) -> None:
    """Translate standard input to standard output, line for line."""
    from curriculum_search.decoding_options import decoding_method, open_model, widen_for_nbest

    folder = open_model(model, trust_plugins, threads)
    method = widen_for_nbest(
        nbest, decoding_method(folder, npd, teacher, k, dedup, iterations, beam), npd
    )
    translator = folder.translator(method, batch_size)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end as any filter does when `head` has enough
    for lines in _lines_as_they_come(cast(BufferedReader, sys.stdin.buffer)):
        if nbest > 1 or scores:
            found = chain.from_iterable(translator.translate_nbest(lines, method, nbest))
            written = [f"{score:.4f}\t{line}" if scores else line for line, score in found]
        else:
            written = translator.translate(lines, method)
        sys.stdout.buffer.write(encode_lines(written))
        sys.stdout.buffer.flush()


def _lines_as_they_come(stream: BufferedReader) -> Iterator[list[str]]:
    """All the whole lines that are waiting: one as it is typed, or many from a file."""
    seen, rest = 0, b""
    while (chunk := stream.read1(1 << 18)) or rest:
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        if len(lines[0] if lines else rest) > MAX_LINE_BYTES:  # only the first spans chunks
            raise line_too_long_error("Standard input", seen + 1)
        decoded = []
        for seen, line in enumerate(lines, seen + 1):  # noqa: B020 (counts on across chunks)
            try:
                decoded.append(line.decode("utf-8-sig"))
            except UnicodeDecodeError:
                raise InputError(
                    f"Standard input, line {seen}: not UTF-8. Convert it first."
                ) from None
        yield decoded


TEACHER = "teacher"


def evaluate(
    model: ModelPath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="CORPUS | SOURCE REFERENCE...",
            help="A corpus in any format, or sentences and one or more files of translations.",
        ),
    ],
    npd: Npd = None,
    teacher: UseTeacher = False,
    beam: BeamSize = None,
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the translations in a new file."),
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="For the score and the test: chrf, or a plugin's.")
    ] = "bleu",
    hypotheses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score these translations, not the model's.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="For a paired test: a model, a file, or `teacher`."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="How the corpus is read, or where its pictures are."
        ),
    ] = None,
    batch_size: BatchSize = None,
    threads: Threads = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model's quality and speed."""
    from curriculum_search.decoding_options import decoding_method, open_model
    from curriculum_search.evaluation import Evaluation, format_evaluation
    from curriculum_search.study.display import metric_name
    from trainers.decoding.assessment import evaluate_decoding
    from trainers.decoding.methods import Beam, Method
    from trainers.inputs import read_evaluation_corpus, read_translations
    from trainers.metrics.scoring import Scorer

    if output:
        _require_new(output)
    folder, options = (
        open_model(model, trust_plugins, threads),
        (npd, teacher, k, dedup, iterations, beam),
    )
    method, tokenizer = decoding_method(folder, *options), folder.bleu_tokenizer
    if metric not in folder.metrics:
        raise InputError(f"--metric is {metric}. {model} has {', '.join(folder.metrics)}.")
    sources, references = read_evaluation_corpus(folder.data(), tokenizer, files, overrides or [])

    def decoded(own: Any, method: Method) -> Callable[[], dict[str, Any]]:
        return partial(
            evaluate_decoding,
            own.translator(method, batch_size),
            method,
            sources,
            references,
            tokenizer,
        )

    def read(path: Path) -> Callable[[], dict[str, Any]]:
        written = read_translations(path, len(sources))
        return lambda: Scorer(references, tokenizer).scores(written) | {"translations": written}

    # Both systems are opened before either is decoded, which may take hours.
    systems = [read(hypotheses) if hypotheses else decoded(folder, method)]
    is_teachers = isinstance(method, Beam) and not (method.uses_student or hypotheses)
    if against == TEACHER:
        if is_teachers and method == Beam(folder.beam):
            raise InputError(
                "That compares the teacher with itself. Leave out --teacher or --beam."
            )
        systems.append(decoded(folder, Beam(folder.beam)))
    elif against and Path(against).is_dir():
        other = open_model(Path(against), trust_plugins, threads)
        if len({(own.data().source, own.data().target) for own in (folder, other)}) > 1:
            raise InputError(f"{model} and {against} have different languages. Give another model.")
        is_same = is_teachers and other.teacher_digest in (folder.teacher_digest, None)
        systems.append(decoded(other, decoding_method(other, *(() if is_same else options))))
    elif against:
        systems.append(read(Path(against)))
    own, *others = (system() for system in systems)
    if output:
        _require_new(output)
        with write_error_context(output):
            write_file(output, encode_lines(own["translations"]))
    evaluation = Evaluation(sources, references, tokenizer, folder.metrics[metric])
    found = evaluation.results(own, others[0] if others else None)
    if as_json:
        print_json(found)
    else:
        print(format_evaluation(found, metric_name(evaluation.metric), against))


def _require_new(output: Path) -> None:
    check_output_paths([output])
    if not is_stream(output) and output.exists() and output.stat().st_size:
        raise InputError(f"{output} exists. Choose another name for --output.")


CHECKED_SENTENCES = 1000


def convert(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")
    ],
    int8: Annotated[bool, typer.Option("--int8", help="Multiply in 8-bit integers.")] = False,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Write a model to deploy: ONNX graphs, and a script that needs no torch."""
    from trainers.deployment.conversion import convert, require_convertible
    from trainers.deployment.converted import SCRIPT_FILE, UNSUPPORTED_OPTIONS_MESSAGE
    from trainers.inputs import sample_source_sentences
    from trainers.model_folder import ModelFolder

    require_convertible(original := ModelFolder(model, trust_plugins))
    sentences, origin = sample_source_sentences(original, CHECKED_SENTENCES)
    print_stderr(f"Converting {model}, which takes up to a minute. {UNSUPPORTED_OPTIONS_MESSAGE}")
    agreeing = convert(original, output, int8, sentences)
    if as_json:
        print_json({"sentences": len(sentences), "agreeing": agreeing, "int8": int8})
    else:
        print(f"{agreeing:,} of {len(sentences):,} translations of {origin} equal the original's.")
    print_stderr(f"Next:\n  {format_command('translate', output)}\n  python {output / SCRIPT_FILE}")
