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
from curriculum_search.cli.output import print_json, say
from trainers.errors import InputError


def evaluate(
    model: ModelPath,
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="Sentences to translate.")],
    reference: Annotated[Path, typer.Argument(metavar="REFERENCE", help="Their translations.")],
    npd: Npd = None,
    teacher: UseTeacher = False,
    k: GroupSize = None,
    dedup: Dedup = None,
    iterations: Iterations = None,
    trust_plugins: TrustPlugins = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model's quality and speed."""
    from curriculum_search.decoding_options import decoding_method
    from trainers.data.checks import checked, incomparable
    from trainers.data.readers import read_sides
    from trainers.decoding.assessment import assess
    from trainers.pipeline.model_folder import ModelFolder

    def warn(warning: str) -> None:
        say(f"Warning: {warning}")

    pairs = [row[:2] for row in checked(read_sides(source, reference), reference, warn)]
    if not pairs:
        raise InputError(f"{source} holds no sentences. Check the path.")
    sources, references = zip(*pairs, strict=True)
    folder = ModelFolder(model, trust_plugins)
    method = decoding_method(folder, npd, teacher, k, dedup, iterations)
    translator = folder.translator(method)
    tokenizer, remedy = folder.description.bleu_tokenizer, "score with `sacrebleu --tokenize none`"
    if warning := incomparable(references, tokenizer, remedy):
        warn(warning)
    scores = assess(translator, method, sources, references, tokenizer)
    del scores["translations"]
    speed = len(pairs) / scores["seconds"]
    if as_json:
        print_json(scores | {"sentences": len(pairs), "sentences_per_second": speed})
    else:
        print(f"BLEU {scores['bleu']:.2f} ({scores['signature']})\nchrF {scores['chrf']:.2f}")
        print(f"{scores['repeated']:.1%} of the tokens repeat the one before, without NPD or dedup")
        print(f"{len(pairs):,} sentences in {scores['seconds']:.1f} s, {speed:,.0f} a second")
