from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import (
    AsJson,
    Dedup,
    GroupSize,
    Iterations,
    ModelPath,
    Npd,
    TrustPlugins,
    UseTeacher,
)
from curriculum_search.cli.output import print_json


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
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="data.columns, data.quoting or data.encoding."
        ),
    ] = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model's quality and speed."""
    from curriculum_search.decoding_options import decoding_method
    from trainers.decoding.assessment import assess
    from trainers.pipeline.inputs import read_to_score
    from trainers.pipeline.model_folder import ModelFolder

    folder = ModelFolder(model, trust_plugins)
    method = decoding_method(folder, npd, teacher, k, dedup, iterations)
    translator = folder.translator(method)
    sources, references = read_to_score(folder, files, overrides or [])
    scores = assess(translator, method, sources, references, folder.description.bleu_tokenizer)
    del scores["translations"]
    speed = len(sources) / scores["seconds"]
    if as_json:
        print_json(scores | {"sentences": len(sources), "sentences_per_second": speed})
    else:
        print(f"BLEU {scores['bleu']:.2f} ({scores['signature']})\nchrF {scores['chrf']:.2f}")
        print(f"{scores['repeated']:.1%} of the tokens repeat the one before, without NPD or dedup")
        print(f"{len(sources):,} sentences in {scores['seconds']:.1f} s, {speed:,.0f} a second")
