"""The commands for a trained model: `translate`, `evaluate` and `convert`."""

import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from curriculum_search.cli.console import print_json, print_stderr
from curriculum_search.cli.options import (
    AsJson,
    BatchSize,
    BeamSize,
    Dedup,
    GroupSize,
    Iterations,
    ModelPath,
    Npd,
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
    method = decoding_method(folder, npd, teacher, k, dedup, iterations, beam)
    method = widen_for_nbest(nbest, method, npd)
    translator = folder.translator(method, batch_size)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end as any filter does when `head` has enough
    for sentences in _read_line_batches(cast(BufferedReader, sys.stdin.buffer)):
        if nbest > 1 or scores:
            hypotheses = chain.from_iterable(translator.translate_nbest(sentences, method, nbest))
            lines = [f"{score:.4f}\t{text}" if scores else text for text, score in hypotheses]
        else:
            lines = translator.translate(sentences, method)
        sys.stdout.buffer.write(encode_lines(lines))
        sys.stdout.buffer.flush()


def _read_line_batches(stdin: BufferedReader) -> Iterator[list[str]]:
    """Yield the complete lines that each read gives: one as it is typed, or many from a file."""
    num_lines = 0
    partial_line = b""
    while True:
        chunk = stdin.read1(1 << 18)
        if not chunk and not partial_line:
            return
        *lines, partial_line = (partial_line + (chunk or b"\n")).split(b"\n")
        first_line = lines[0] if lines else partial_line  # the only one that spans several reads
        if len(first_line) > MAX_LINE_BYTES:
            raise line_too_long_error("Standard input", num_lines + 1)
        yield [_decode_line(line, number) for number, line in enumerate(lines, num_lines + 1)]
        num_lines += len(lines)


def _decode_line(line: bytes, line_number: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"Standard input, line {line_number}: not UTF-8. Convert it first."
        ) from None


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
    lowercase: Annotated[
        bool, typer.Option("--lowercase", help="Ignore case in every score.")
    ] = False,
    hypotheses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score these translations, not the model's.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="For a paired test: a model, a file, or `teacher`."),
    ] = None,
    robustness: Annotated[
        bool,
        typer.Option(
            "--robustness", help="Also score the corpus in capitals, with tags, and so on."
        ),
    ] = False,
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
    from trainers.decoding.robustness import evaluate_robustness
    from trainers.inputs import read_evaluation_corpus, read_translations
    from trainers.metrics.scoring import Scorer

    if output:
        _require_new_file(output)
    folder = open_model(model, trust_plugins, threads)
    decoding_options = (npd, teacher, k, dedup, iterations, beam)
    method = decoding_method(folder, *decoding_options)
    tokenizer = folder.bleu_tokenizer
    if metric not in folder.metrics:
        raise InputError(f"--metric is {metric}. {model} has {', '.join(folder.metrics)}.")
    if robustness and hypotheses:
        raise InputError("--robustness translates with the model. Leave out --hypotheses.")
    if robustness and not folder.data().is_text:
        raise InputError(f"--robustness changes source text, and {model} reads none. Leave it out.")
    sources, references = read_evaluation_corpus(folder.data(), tokenizer, files, overrides or [])

    def model_scorer(system_folder: Any, method: Method) -> Callable[[], dict[str, Any]]:
        """Load a model, and return a function that decodes the sources and scores the result."""
        translator = system_folder.translator(method, batch_size)
        return partial(evaluate_decoding, translator, method, sources, references, tokenizer)

    def file_scorer(path: Path) -> Callable[[], dict[str, Any]]:
        """Read a file of translations, and return a function that scores them."""
        lines = read_translations(path, len(sources))
        return lambda: Scorer(references, tokenizer).scores(lines) | {"translations": lines}

    # Both systems are opened before either is decoded, which may take hours.
    score_system = file_scorer(hypotheses) if hypotheses else model_scorer(folder, method)
    score_baseline = None
    decodes_teacher = isinstance(method, Beam) and not (method.uses_student or hypotheses)
    if against == "teacher":
        if decodes_teacher and method == Beam(folder.beam):
            raise InputError(
                "That compares the teacher with itself. Leave out --teacher or --beam."
            )
        score_baseline = model_scorer(folder, Beam(folder.beam))
    elif against and Path(against).is_dir():
        baseline = open_model(Path(against), trust_plugins, threads)
        data_sections = [folder.data(), baseline.data()]
        if len({(data.source, data.target) for data in data_sections}) > 1:
            raise InputError(f"{model} and {against} have different languages. Give another model.")
        # With the same teacher or none, the baseline is decoded as its own recipe says.
        if decodes_teacher and baseline.teacher_digest in (folder.teacher_digest, None):
            score_baseline = model_scorer(baseline, decoding_method(baseline))
        else:
            score_baseline = model_scorer(baseline, decoding_method(baseline, *decoding_options))
    elif against:
        score_baseline = file_scorer(Path(against))
    system_scores = score_system()
    baseline_scores = score_baseline() if score_baseline else None
    if output:
        _require_new_file(output)
        with write_error_context(output):
            write_file(output, encode_lines(system_scores["translations"]))
    evaluation = Evaluation(sources, references, tokenizer, folder.metrics[metric], lowercase)
    results = evaluation.results(system_scores, baseline_scores)
    if robustness:
        print_stderr("Translating the corpus again under each perturbation.")
        translate_lines = partial(folder.translator(method, batch_size).translate, method=method)
        rows = evaluate_robustness(translate_lines, sources, references, tokenizer)
        results["robustness"] = [asdict(row) for row in rows]
    if as_json:
        print_json(results)
    else:
        print(format_evaluation(results, metric_name(evaluation.metric), against))


def _require_new_file(output: Path) -> None:
    """Raise InputError unless `output` can be written without overwriting anything."""
    check_output_paths([output])
    if not is_stream(output) and output.exists() and output.stat().st_size:
        raise InputError(f"{output} exists. Choose another name for --output.")


NUM_CHECK_SENTENCES = 1000
"""The most sentences on which a converted model is compared with the original."""


def convert(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")
    ],
    runtime: Annotated[
        Literal["onnx", "ctranslate2"],
        typer.Option("--format", help="ctranslate2 is for a model that ends at k = 1."),
    ] = "onnx",
    int8: Annotated[bool, typer.Option("--int8", help="Multiply in 8-bit integers.")] = False,
    teacher: Annotated[bool, typer.Option("--teacher", help="Convert the teacher.")] = False,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Write a model to deploy, with a script that needs no torch."""
    from trainers.deployment.conversion import ConversionRequest, convert
    from trainers.deployment.converted import SCRIPT_FILE, UNSUPPORTED_OPTIONS_MESSAGES
    from trainers.inputs import conversion_sample
    from trainers.metrics.scoring import Scorer
    from trainers.model_folder import ModelFolder

    original = ModelFolder(model, trust_plugins)
    request = ConversionRequest(original, runtime, int8, teacher)
    request.check()
    sample = conversion_sample(original, NUM_CHECK_SENTENCES)
    print_stderr(
        f"Converting {model}, which takes up to a minute. {UNSUPPORTED_OPTIONS_MESSAGES[runtime]}"
    )
    expected, actual = convert(request, output, sample.sources)
    num_agreeing = sum(map(str.__eq__, expected, actual))
    original_bleu = bleu = None
    if sample.references:
        scorer = Scorer(sample.references, original.bleu_tokenizer)
        original_bleu = scorer.bleu(expected)
        bleu = scorer.bleu(actual)
    if as_json:
        counts = {"sentences": len(actual), "agreeing": num_agreeing}
        print_json(counts | {"int8": int8, "bleu": bleu, "original_bleu": original_bleu})
    else:
        print(
            f"{num_agreeing:,} of {len(actual):,} translations of {sample.origin} equal the "
            "original's."
        )
        if int8 and bleu is not None and original_bleu is not None:
            change = f"from {original_bleu:.2f} to {bleu:.2f} ({bleu - original_bleu:+.2f})"
            print(f"On those sentences, int8 changes BLEU {change}.")
    print_stderr(f"Next:\n  {format_command('translate', output)}\n  python {output / SCRIPT_FILE}")
