import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.options import ClusterFile
from curriculum_search.cli.output import say
from curriculum_search.mlflow_server import HOST, serving
from trainers.errors import InputError


def ui(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="The study; by default the latest in studies/."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: ClusterFile = None,
) -> None:
    """Open a study in MLflow's UI, on loopback."""
    from curriculum_search.cli import on_cluster
    from curriculum_search.execution.cluster.remote import Head
    from curriculum_search.report.mlflow_database import ready_database, shared_uri
    from curriculum_search.report.tracking import Tracker
    from curriculum_search.study.description import DESCRIPTION
    from curriculum_search.study.study import Study

    if cluster:
        _require_free(port)
        on_cluster.ui(Head(cluster), folder, port)
    if folder is None:
        studies = [*Path().glob(DESCRIPTION), *Path("studies").glob(f"*/{DESCRIPTION}")]
        if not studies:
            raise InputError("There is no study here or in studies/. Give its folder.")
        folder = max(studies, key=lambda path: path.stat().st_mtime).parent
    tracker, uri = Tracker(Study.open(folder)), shared_uri()
    if uri and uri.startswith(("http", "databricks")):
        say(f"The study's MLflow is a server already. Open {uri}/{tracker.page()}")
        return
    _require_free(port)
    say("Starting MLflow.")
    address = f"http://{HOST}:{port}/{tracker.page()}"
    with serving(uri or ready_database(folder), folder, port) as server:
        say(f"Open {address} (Ctrl-C stops MLflow)")
        raise typer.Exit(server.wait())


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None
