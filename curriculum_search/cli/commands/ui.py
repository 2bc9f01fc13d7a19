import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import say
from curriculum_search.cli.options import ClusterFile
from curriculum_search.tracking.server import HOST, serving
from trainers.errors import InputError


def ui(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A study or a model; by default, all of studies/."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: ClusterFile = None,
) -> None:
    """Open studies in MLflow's UI, on loopback."""
    from curriculum_search.cli import on_cluster
    from curriculum_search.cluster.remote import Head
    from curriculum_search.tracking.database import ready_database, shared_uri
    from curriculum_search.tracking.view import address

    if cluster:
        _require_free(port)
        on_cluster.ui(Head(cluster), folder, port)
    uri = shared_uri()
    if uri and uri.startswith(("http", "databricks")):
        say(f"MLflow is a server already. Open {uri}/{address(filled_in(folder)[1])}")
        return
    _require_free(port)
    home, experiments = filled_in(folder)
    say("Starting MLflow.")
    with serving(uri or ready_database(home), home, port) as server:
        say(f"Open http://{HOST}:{port}/{address(experiments)} (Ctrl-C stops MLflow)")
        raise typer.Exit(server.wait())


def filled_in(folder: Path | None) -> tuple[Path, list[str]]:
    """The folder of the database that has the studies, and their experiments in it."""
    from curriculum_search.study.description import DESCRIPTION
    from curriculum_search.study.study import Study
    from curriculum_search.tracking.database import DATABASE
    from curriculum_search.tracking.tracker import Tracker

    home = folder or (Path() if Path(DESCRIPTION).exists() else Path("studies"))
    if (home / DESCRIPTION).exists():
        return home, Tracker(Study.open(home)).fill_in()
    folders = sorted(path.parent for path in home.glob(f"*/{DESCRIPTION}"))
    if len(folders) == 1:
        return filled_in(folders[0])
    if not folders and (home / DATABASE).exists():  # of `train --mlflow`
        return home, ["1"]
    if not folders:
        raise InputError(f"{home} holds no study. Give the folder that `run` had as --out.")
    experiments = []
    for out in folders:
        say(f"Reading {out}.")
        try:
            experiments += Tracker(Study.open(out), home).fill_in()
        except InputError as error:
            say(f"Warning: {out} is left out. {error}")
    return home, list(dict.fromkeys(experiments))


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None
