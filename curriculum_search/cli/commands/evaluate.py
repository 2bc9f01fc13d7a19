from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from curriculum_search.cli.console import print_json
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
from curriculum_search.output.files import as_lines, is_stream, write_file
from curriculum_search.output.saving import explained_failure, require_places
from trainers.errors import InputError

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
    from curriculum_search.evaluating import Evaluation, as_text
    from curriculum_search.study.words import metric_name
    from trainers.decoding.assessment import assess
    from trainers.decoding.methods import Beam, Method
    from trainers.inputs import read_to_score, read_translations
    from trainers.metrics.scorer import Scorer

    if output:
        _require_new(output)
    folder, options = (
        open_model(model, trust_plugins, threads),
        (npd, teacher, k, dedup, iterations, beam),
    )
    method, tokenizer = decoding_method(folder, *options), folder.bleu_tokenizer
    if metric not in folder.metrics:
        raise InputError(f"--metric is {metric}. {model} has {', '.join(folder.metrics)}.")
    sources, references = read_to_score(folder.data(), tokenizer, files, overrides or [])

    def decoded(own: Any, method: Method) -> Callable[[], dict[str, Any]]:
        return partial(
            assess, own.translator(method, batch_size), method, sources, references, tokenizer
        )

    def read(path: Path) -> Callable[[], dict[str, Any]]:
        written = read_translations(path, len(sources))
        return lambda: Scorer(references, tokenizer).scores(written) | {"translations": written}

    # Both systems are opened before either is decoded, which may take hours.
    systems = [read(hypotheses) if hypotheses else decoded(folder, method)]
    is_teachers = isinstance(method, Beam) and not (method.is_students or hypotheses)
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
        with explained_failure(output):
            write_file(output, as_lines(own["translations"]))
    evaluation = Evaluation(sources, references, tokenizer, folder.metrics[metric])
    found = evaluation.findings(own, others[0] if others else None)
    if as_json:
        print_json(found)
    else:
        print(as_text(found, metric_name(evaluation.metric), against))


def _require_new(output: Path) -> None:
    require_places([output])
    if not is_stream(output) and output.exists() and output.stat().st_size:
        raise InputError(f"{output} exists. Choose another name for --output.")
