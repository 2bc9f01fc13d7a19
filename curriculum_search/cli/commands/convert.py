from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import print_json, say
from curriculum_search.cli.options import AsJson, ModelPath, TrustPlugins
from curriculum_search.next_steps import command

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
    from trainers.inputs import sentences_to_check
    from trainers.saved.conversion import convert, require_convertible
    from trainers.saved.converted import LEFT_OUT, SCRIPT
    from trainers.saved.model_folder import ModelFolder

    require_convertible(original := ModelFolder(model, trust_plugins))
    sentences, origin = sentences_to_check(original, CHECKED_SENTENCES)
    say(f"Converting {model}, which takes up to a minute. {LEFT_OUT}")
    agreeing = convert(original, output, int8, sentences)
    if as_json:
        print_json({"sentences": len(sentences), "agreeing": agreeing, "int8": int8})
    else:
        print(f"{agreeing:,} of {len(sentences):,} translations of {origin} equal the original's.")
    say(f"Next:\n  {command('translate', output)}\n  python {output / SCRIPT}")
