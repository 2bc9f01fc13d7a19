import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curriculum_search.cli.console import print_json, say
from curriculum_search.cli.interrupts import interruptible, resumable
from curriculum_search.cli.options import AsJson, DataFolder, Overrides, StoreAddress
from curriculum_search.next_steps import command
from trainers.errors import InputError
from trainers.progress import Progress, Watcher

if TYPE_CHECKING:
    from curriculum_search.space.space import Space
    from curriculum_search.tracking.training_run import TrainingRun
    from trainers.data.dataset import Dataset
    from trainers.data.text import Text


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
    from trainers.saved.upgrade import recipe_version

    with resumable():
        begun = recipe_version(out)
        if origin and origin.resolve() == out.resolve():
            raise InputError("--out must differ from --from. Choose another --out.")
        start = [f"start_from={json.dumps(str(origin), ensure_ascii=False)}"] if origin else []
        space = Space.load(recipe, data, [*(overrides or []), *start], {"version": begun})
        if space.file.version == begun != FORMAT_VERSION:
            say(f"{out} was begun with the defaults of format {begun}, and goes on with them.")
        result = _train(space, out, store, threads, mlflow)
    if result and as_json:
        print_json(result)
    elif result:
        print(f"valid_bleu {result['valid_bleu']:.2f} ({result['signature']})")
        if result["metric"] != "bleu":
            print(f"valid_score {result['valid_score']:.2f} ({result['metric']})")
        translate = command("translate", out, trust_plugins=bool(space.file.registry.plugins))
        lines = "sentences" if space.only_recipe().reads_text else "paths"
        say(f"Next:\n  {translate} < {lines}.txt")


def _train(
    space: "Space", out: Path, store: str | None, threads: int | None, mlflow: bool
) -> dict[str, Any] | None:
    recipe, text = space.only_recipe(), _corpus(space, store or out / "store")

    import torch

    from curriculum_search.cli.bars import Bars
    from curriculum_search.plan import warnings
    from trainers.saved.writing import claimed
    from trainers.standalone import train_standalone
    from trainers.store import open_store
    from trainers.training.distributed import process_group

    torch.set_num_threads(threads or space.search.cpus_per_trial)
    kept, claim = (
        open_store(store or out / "store"),
        claimed(out, store, space.file.version),
    )
    with process_group() as group, claim if group.is_main else nullcontext(), Bars() as bars:
        if group.is_main:
            say(f"Training {space.typical.trajectory.schedule.label}")
            for warning in warnings(space):
                say(f"Warning: {warning}")
        watchers: list[Watcher] = [bars.watch] if group.is_main else []
        run = _mlflow_run(space, out, text.key) if mlflow and group.is_main else None
        watchers += [run.watch] if run else []

        def tell(progress: Progress) -> None:
            for watcher in watchers:
                watcher(progress)

        result = None
        try:
            with interruptible(tell) as watch:
                result = train_standalone(recipe, space.metric, text, out, kept, watch, group)
        finally:
            if run:
                run.end(result)
    return result


def _corpus(space: "Space", store: str | Path) -> "Text | Dataset":
    """An export whose files are read differently now may have its corpus in the store."""
    from trainers.data.dataset import exported_dataset
    from trainers.store import open_store

    space.require_libraries()
    try:
        return space.check_text()
    except InputError:
        data = space.typical.recipe.data
        if data == "demo" or not (dataset := exported_dataset(data, open_store(store))):
            raise
    say(
        "The files do not give the corpus that data.digests names, but the store has it, and "
        "that is used. To train on the files, add --set data.digests=null."
    )
    return dataset


def _mlflow_run(space: "Space", out: Path, dataset: str) -> "TrainingRun":
    from curriculum_search.tracking.tracker import import_mlflow

    import_mlflow()
    from curriculum_search.tracking.training_run import TrainingRun

    return TrainingRun(space.typical, out, dataset)
