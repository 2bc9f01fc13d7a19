import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.output import say
from curriculum_search.isolation import keep_to_this_machine
from trainers.errors import InputError

HOST = "127.0.0.1"


def ui(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="The study; by default the latest in studies/."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
) -> None:
    """Open a study in MLflow's UI, on loopback."""
    from curriculum_search.study import DESCRIPTION, Study
    from curriculum_search.tracking import Tracker, tracking_uri

    if folder is None:
        studies = [*Path().glob(DESCRIPTION), *Path("studies").glob(f"*/{DESCRIPTION}")]
        if not studies:
            raise InputError("There is no study here or in studies/. Give its folder.")
        folder = max(studies, key=lambda path: path.stat().st_mtime).parent
    study, uri = Study.open(folder), tracking_uri(folder)
    if uri.startswith("http"):
        say(f"MLFLOW_TRACKING_URI already names a server. Open {uri}")
        return
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None
    keep_to_this_machine()
    # The server asks the Docker daemon about itself as it starts.
    os.environ["DOCKER_HOST"] = f"unix://{folder.resolve() / 'no-docker.sock'}"
    tracker = Tracker(study)
    if not study.is_running():
        tracker.catch_up()
    say(f"Starting MLflow; Ctrl-C stops it. Open http://{HOST}:{port}/{tracker.page()}")
    options = ["--backend-store-uri", uri, "--host", HOST, "--port", str(port), "--workers", "1"]
    # Critical only: MLflow's assistant, which we do not use, fills the terminal with tracebacks.
    options += ["--no-serve-artifacts", "--uvicorn-opts", "--log-level critical"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options])
