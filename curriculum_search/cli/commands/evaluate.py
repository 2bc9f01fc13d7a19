from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curriculum_search.cli.console import print_json
from curriculum_search.cli.options import (
    AsJson,
    BatchSize,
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

if TYPE_CHECKING:
    from trainers.metrics.bootstrap import Measurement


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
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the translations in a new file."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A second model, for a paired test.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="data.columns, data.quoting or data.encoding."
        ),
    ] = None,
    batch_size: BatchSize = None,
    threads: Threads = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model's quality and speed."""
    from curriculum_search.decoding_options import decoding_method, open_model
    from trainers.decoding.assessment import assess
    from trainers.inputs import read_to_score
    from trainers.metrics import BLEU
    from trainers.metrics.bootstrap import Measurement

    if output:
        _require_new(output)
    folders = [open_model(path, trust_plugins, threads) for path in (model, against) if path]
    if len({(own.data().source, own.data().target) for own in folders}) > 1:
        raise InputError(f"{model} and {against} have different languages. Give another model.")
    methods = [decoding_method(folder, npd, teacher, k, dedup, iterations) for folder in folders]
    systems = [
        (own.translator(method, batch_size), method)
        for own, method in zip(folders, methods, strict=True)
    ]
    tokenizer = folders[0].bleu_tokenizer
    sources, references = read_to_score(folders[0].data(), tokenizer, files, overrides or [])
    results = [assess(*system, sources, references, tokenizer) for system in systems]
    translations, scores = [result.pop("translations") for result in results], results[0]
    if output:
        _require_new(output)  # decoding may have taken hours
        with explained_failure(output):
            write_file(output, as_lines(translations[0]))
    scores |= {"sentences": len(sources), "sentences_per_second": len(sources) / scores["seconds"]}
    if against:
        bleu = [Measurement(BLEU, tokenizer, sources, own, references) for own in translations]
        scores["against"] = {name: results[1][name] for name in ("bleu", "chrf")} | _paired(*bleu)
    if as_json:
        print_json(scores)
    else:
        print("\n".join(_lines(scores, against)))


def _require_new(output: Path) -> None:
    require_places([output])
    if not is_stream(output) and output.exists() and output.stat().st_size:
        raise InputError(f"{output} exists. Choose another name for --output.")


def _paired(own: "Measurement", other: "Measurement") -> dict[str, float]:
    import numpy as np

    from curriculum_search.verdict.statistics import Tails, lead, sentence_variance
    from trainers.metrics.bootstrap import paired_p_value

    scores, resampled = zip(*(([m.score()], [m.as_sacrebleu]) for m in (own, other)), strict=True)
    found = lead(np.array(scores), sentence_variance(np.array(resampled)), Tails.of_pairs(1))
    return {
        "lead": found.score,
        "low": found.low,
        "high": found.high,
        "p": paired_p_value([own], [other]),
    }


def _lines(scores: dict[str, Any], against: Path | None) -> list[str]:
    lines = [
        "BLEU {bleu:.2f} ({signature})",
        "chrF {chrf:.2f}",
        "{repeated:.1%} of the tokens repeat the one before, without NPD or dedup",
        "{sentences:,} sentences in {seconds:.1f} s, {sentences_per_second:,.0f} a second",
    ]
    paired = [
        "{model} has BLEU {bleu:.2f} and chrF {chrf:.2f}",
        "The lead over it is {lead:+.2f} BLEU (95% interval {low:+.2f} to {high:+.2f}).",
        "sacreBLEU's paired bootstrap gives p = {p:.3f}. It is one-sided, so the interval matches "
        "a threshold of 0.025.",
        "Both cover the choice of sentences alone. `compare` covers seed noise too.",
    ]
    own = [line.format(**scores) for line in lines]
    return own + [line.format(model=against, **scores["against"]) for line in paired if against]
