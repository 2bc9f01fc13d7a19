import time
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import AsJson, Dedup, GroupSize, ModelPath, Npd, UseTeacher
from curriculum_search.cli.output import print_json
from curriculum_search.cli.translate import open_model
from trainers.errors import InputError


def evaluate(
    model: ModelPath,
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="Sentences to translate.")],
    reference: Annotated[Path, typer.Argument(metavar="REFERENCE", help="Their translations.")],
    npd: Npd = None,
    teacher: UseTeacher = False,
    k: GroupSize = None,
    dedup: Dedup = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model's quality and speed."""
    from trainers.data.readers import read_sides
    from trainers.scoring import Scorer

    pairs = list(read_sides(source, reference))
    if not pairs:
        raise InputError(f"{source} holds no sentences. Check the path.")
    sources, references = zip(*pairs, strict=True)
    folder, method = open_model(model, npd, teacher, k, dedup)
    translator = folder.translator(method)
    translator.translate(sources[:1], method)  # the first call also pays for starting the device
    start = time.perf_counter()
    translations = translator.translate(sources, method)
    seconds = time.perf_counter() - start
    scores = Scorer(references, folder.bleu_tokenizer).scores(translations)
    speed = len(pairs) / seconds
    if as_json:
        print_json(
            scores | {"sentences": len(pairs), "seconds": seconds, "sentences_per_second": speed}
        )
    else:
        print(f"BLEU {scores['bleu']:.2f} ({scores['signature']})\nchrF {scores['chrf']:.2f}")
        print(f"{len(pairs):,} sentences in {seconds:.1f} s, {speed:,.0f} a second")
