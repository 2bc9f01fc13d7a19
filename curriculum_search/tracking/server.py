"""MLflow's server, on loopback and with no calls to anything else."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from curriculum_search.environment import keep_to_this_machine
from trainers.errors import TrainingError

HOST = "127.0.0.1"


@contextmanager
def serving(uri: str, folder: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """The server, once it answers. Artefacts that are sent to it go under `folder`."""
    keep_to_this_machine()
    # It asks the Docker daemon about itself as it starts.
    os.environ["DOCKER_HOST"] = f"unix://{folder.resolve() / 'no-docker.sock'}"
    os.environ.setdefault("PYTHONWARNINGS", "ignore")  # its libraries' deprecations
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
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *words]) as server:
        try:
            while not answers(port):
                if server.poll() is not None:
                    raise TrainingError("MLflow's server has not started. It says why above.")
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()


def answers(port: int) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
