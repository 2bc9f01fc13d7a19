"""MLflow's server, on loopback and with no calls to anything else."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from curriculum_search.isolation import keep_to_this_machine

HOST = "127.0.0.1"


def serve(uri: str, folder: Path, port: int) -> NoReturn:
    """Become the server. Artefacts that are sent to it go under `folder`."""
    keep_to_this_machine()
    # It asks the Docker daemon about itself as it starts.
    os.environ["DOCKER_HOST"] = f"unix://{folder.resolve() / 'no-docker.sock'}"
    options = {
        "--backend-store-uri": uri,
        "--artifacts-destination": str(folder.resolve() / "mlflow-artifacts"),
        "--host": HOST,
        "--port": str(port),
        "--workers": "1",
        # MLflow's assistant, which we do not use, fills the terminal with tracebacks.
        "--uvicorn-opts": "--log-level critical",
    }
    words = [word for option in options.items() for word in option]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *words])
