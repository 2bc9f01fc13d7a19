import sys
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import AsJson, DataFolder, Overrides, StoreAddress
from curriculum_search.cli.output import INTERRUPTED, command, print_json, say


def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A space without ranges.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="CPU threads; by default search.cpus_per_trial, as in a trial."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train one recipe, without Ray. Again with the same --out, it resumes."""
    from curriculum_search.cli.bars import Bars
    from curriculum_search.cli.interrupts import interruptible
    from curriculum_search.plan import warnings
    from curriculum_search.space.space import Space
    from trainers.store import open_store

    space = Space.load(recipe, data, overrides or [])
    chosen, text = space.only_recipe(), space.check_text()

    import torch

    from trainers.pipeline.model_folder import claim_folder
    from trainers.pipeline.standalone import train_standalone
    from trainers.progress import unwatched
    from trainers.training.distributed import process_group

    claim_folder(out, space.typical.graph, text.key)
    torch.set_num_threads(threads or space.search.cpus_per_trial)
    try:
        with process_group() as group, Bars() as bars:
            if group.is_main:
                say(f"Training {space.typical.trajectory.schedule.label}")
                for warning in warnings(space):
                    say(f"Warning: {warning}")
            kept = open_store(store or out / "store")
            with interruptible(bars.watch if group.is_main else unwatched) as watch:
                result = train_standalone(chosen, space.metric, text, out, kept, watch, group)
    except KeyboardInterrupt:
        say(f"Stopped. To resume:\n  {command(*sys.argv[1:])}")
        raise typer.Exit(INTERRUPTED) from None
    if result and as_json:
        print_json(result)
    elif result:
        print(f"valid_bleu {result['valid_bleu']:.2f} ({result['signature']})")
        if result["metric"] != "bleu":
            print(f"valid_score {result['valid_score']:.2f} ({result['metric']})")
        trust = ["--trust-plugins"] * bool(chosen.registry.plugins)
        say(f"Next:\n  {command('translate', out, *trust)} < sentences.txt")
