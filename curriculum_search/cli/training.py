"""The `train` command: one recipe to a model folder, here, as a Slurm job or on a cluster."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from curriculum_search.cli.console import print_json, print_stderr, resumable
from curriculum_search.cli.options import (
    AsJson,
    ClusterFile,
    DataFolder,
    DryRun,
    Overrides,
    Slurm,
    StoreAddress,
    check_launch_options,
)
from curriculum_search.formatting import format_command, typed_command
from trainers.errors import InputError, TrainingError

if TYPE_CHECKING:
    from curriculum_search.space.space import Space
    from trainers.data.dataset import Dataset
    from trainers.data.text import LoadedText

FETCH_FOLDER = ".fetching"
"""The folder inside `--out` that receives a model from a cluster, until all of it has arrived."""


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
        typer.Option(min=1, help="CPU threads of each process; by default search.cpus_per_trial."),
    ] = None,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Log the curve to MLflow, which `ui` opens.")
    ] = False,
    cluster: ClusterFile = None,
    slurm: Slurm = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Train one recipe. Again with the same --out, it resumes.

    For N GPUs of one machine, add --set search.gpus_per_trial=N.
    """
    from curriculum_search.train import is_under_torchrun

    check_launch_options(cluster, slurm, dry_run)
    if is_under_torchrun() and (cluster or slurm is not None):
        raise InputError(
            "--cluster and --slurm start their own processes. Leave out torchrun, and add "
            "--set search.gpus_per_trial=N."
        )
    result: dict[str, Any] | None
    with resumable():
        space = _load_recipe(recipe, out, origin, data, overrides or [], threads)
        if slurm is not None:
            _train_on_slurm(space, out, store, mlflow, slurm, dry_run, as_json)
        if cluster:
            result = _train_on_cluster(space, out, store, mlflow, cluster)
        else:
            result = _train_here(space, out, store, mlflow)
    if result:
        _print_result(result, space, out, as_json)


def _load_recipe(
    recipe: str,
    out: Path,
    origin: Path | None,
    data: Path | None,
    overrides: list[str],
    threads: int | None,
) -> "Space":
    """Read a recipe, with the options that change it, in the format that `out` was begun with."""
    from curriculum_search.space.space import Space
    from trainers.config.recipe import FORMAT_VERSION
    from trainers.model_files import recipe_version

    stored_version = recipe_version(out)
    overrides = list(overrides)
    if origin:
        if origin.resolve() == out.resolve():
            raise InputError("--out must differ from --from. Choose another --out.")
        overrides.append(f"start_from={json.dumps(str(origin), ensure_ascii=False)}")
    if threads:
        overrides.append(f"search.cpus_per_trial={threads}")
    space = Space.load(recipe, data, overrides, {"version": stored_version})
    if space.file.version == stored_version != FORMAT_VERSION:
        print_stderr(
            f"{out} was begun with the defaults of format {stored_version}, and goes on with them."
        )
    space.fixed_recipe()  # raises if it has a range
    return space


def _train_here(
    space: "Space", out: Path, store: str | None, mlflow: bool
) -> dict[str, Any] | None:
    """Train on this machine, and return the result. Under `torchrun`, only rank 0 has one."""
    from curriculum_search.cli.progress import training_progress
    from curriculum_search.train import TrainingRun

    store_address = store or str(out / "store")
    corpus = _load_corpus(space, store_address)
    return TrainingRun(space, corpus, out, store_address, mlflow).run(training_progress)


def _train_on_slurm(
    space: "Space",
    out: Path,
    store: str | None,
    mlflow: bool,
    slurm: str,
    dry_run: bool,
    as_json: bool,
) -> NoReturn:
    """Train in a batch job, which prints the result, and exit with its status."""
    from curriculum_search.cli.remote import Work, run_batch_job
    from curriculum_search.cluster.slurm import SbatchOptions

    def check_inputs() -> None:
        """Refuse what the job would, and exit if the model needs no job."""
        from curriculum_search.cli.progress import ProgressBars
        from curriculum_search.train import encoded_dataset
        from trainers.standalone import checked_graph, finished_result, lock_model_folder
        from trainers.store import open_store

        store_address = store or str(out / "store")
        corpus = _load_corpus(space, store_address)
        opened_store = open_store(store_address)
        with lock_model_folder(out, store, space.file.version):
            with opened_store.lease(), ProgressBars() as bars:
                dataset = encoded_dataset(corpus, opened_store, bars.on_progress)
            checked_graph(space.fixed_recipe(), space.metric, dataset, out)
            result = finished_result(out, space.metric)
        if result and not mlflow:  # MLflow may still lack its run
            _print_result(result, space, out, as_json)
            raise typer.Exit

    sbatch_lines = SbatchOptions(slurm).single_node_lines(space.search)
    run_batch_job(Work("training", out, typed_command()), sbatch_lines, dry_run, check_inputs)


def _train_on_cluster(
    space: "Space", out: Path, store: str | None, mlflow: bool, cluster: Path
) -> dict[str, Any]:
    """Train on a cluster's worker, fetch the model folder into `out`, and return its result."""
    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.cli.remote import (
        Work,
        follow_on_head,
        send_corpora,
        sent_store,
        shared_store_address,
    )
    from curriculum_search.cluster.remote import HeadNode
    from curriculum_search.space.corpus import check_text
    from curriculum_search.train.request import TrainRequest
    from trainers.data.dataset import artefact_builders, prepare
    from trainers.standalone import (
        checked_graph,
        finished_result,
        lock_model_folder,
        move_model_files,
    )

    head = HeadNode.from_cluster_file(cluster)
    store_address = shared_store_address(head, store)
    with ProgressBars("Reading the corpus"):
        text = check_text(space)
    builders = artefact_builders(text)
    request = TrainRequest(
        path=space.file.path,
        values=space.file.versioned_values,
        dataset_key=text.key,
        sent_keys=list(builders),
        folder=out,
        store=store_address,
        mlflow=mlflow,
        resume_command=typed_command(),
    )
    with lock_model_folder(out, None, space.file.version):
        with ProgressBars() as bars:
            dataset = prepare(text, sent_store(), bars.on_progress)
        checked_graph(space.fixed_recipe(), space.metric, dataset, out)
        result = finished_result(out, space.metric)
        if result and not mlflow:  # MLflow may still lack its run
            return result
        send_corpora(head, space.name, builders)
        follow_on_head(head, Work("training", out, request.resume_command), request.to_json())
        print_stderr(f"Fetching the model from {head.cluster_name}.")
        head.fetch(request.folder_on_head, out / FETCH_FOLDER)
        move_model_files(out / FETCH_FOLDER, out)
        result = finished_result(out, space.metric)
    if not result:
        raise TrainingError(f"{out} arrived damaged. To fetch it again:\n  {typed_command()}")
    head.remove(request.outbox)
    return result


def _load_corpus(space: "Space", store: str) -> "LoadedText | Dataset":
    """Read the space's corpus from its files, or failing that, find it in the store.

    An exported recipe names its corpus by digests. Its files may now read differently, while the
    store still has the encoded dataset.
    """
    from curriculum_search.cli.progress import ProgressBars
    from curriculum_search.space.corpus import check_text, require_libraries
    from trainers.data.dataset import find_exported_dataset
    from trainers.store import open_store

    require_libraries(space)
    try:
        with ProgressBars("Reading the corpus"):
            return check_text(space)
    except InputError:
        data = space.typical.recipe.data
        dataset = None if data == "demo" else find_exported_dataset(data, open_store(store))
        if not dataset:
            raise
    print_stderr(
        "The files do not give the corpus that data.digests names, but the store has it, and "
        "that is used. To train on the files, add --set data.digests=null."
    )
    return dataset


def _print_result(result: dict[str, Any], space: "Space", out: Path, as_json: bool) -> None:
    """Print a finished model's validation scores, and the command that translates with it."""
    from curriculum_search.study.display import metric_name

    if as_json:
        print_json(result)
        return
    print(f"BLEU on the validation set: {result['valid_bleu']:.2f} ({result['signature']})")
    if result["metric"] != "bleu":
        print(f"{metric_name(space.metric)} on the validation set: {result['valid_score']:.2f}")
    next_command = format_command("translate", out, trust_plugins=bool(space.file.registry.plugins))
    input_name = "sentences" if space.fixed_recipe().is_text else "paths"
    print_stderr(f"The model is in {out}. Next:\n  {next_command} < {input_name}.txt")
