"""MLflow's backend: a server that the user names, or a SQLite database that `ui` serves.

Importing this module does not import MLflow.
"""

import glob
import json
import logging
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlencode

from curriculum_search.environment import cluster_setting, restrict_network
from trainers.errors import TrainingError

DATABASE = "mlflow.db"
ARTEFACTS = "mlflow-artifacts"
HOST = "127.0.0.1"

# The list of runs that the UI opens with: the best first, without teachers or repeats.
VIEW_ORDER = {
    "orderByKey": "metrics.`valid_score`",
    "orderByAsc": False,
    "searchFilter": "tags.role != 'confirmation' and tags.role != 'teacher'",
}
VIEW_PARAMS = ("at_steps", "sat_steps", "nat_steps", "ks", "window", "pacing", "objective")
VIEW_COLUMNS = {
    "selectedColumns": [
        "tags.`best`",
        "metrics.`valid_score`",
        "metrics.`confirmed_score`",
        *(f"params.`curriculum.{name}`" for name in VIEW_PARAMS),
    ],
    "columnWidths": {"tags.`mlflow.runName`": 380},
}
VIEW_NAME = "ranking"
"""An experiment's saved view is never overwritten, so a change to it needs a new name."""
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_NAME}"
"""The experiment tag that saves the view. A URL can give the order of runs, but not the columns."""
VIEW = json.dumps(VIEW_ORDER | VIEW_COLUMNS)

log = logging.getLogger(__name__)


class DeletedExperiment(Exception):
    """The user has deleted the experiment, and MLflow keeps its name taken."""


def shared_tracking_uri() -> str | None:
    """Return the URI of the MLflow that the user or the cluster file names for all studies.

    Without one, each study has a SQLite database in its folder.
    """
    port = cluster_setting("mlflow_port")
    cluster_uri = f"http://{HOST}:{port}" if port else None
    return os.environ.get("MLFLOW_TRACKING_URI") or cluster_uri


def artefact_root(folder: Path) -> str:
    """Return the URI under which the database in `folder` keeps its runs' artefacts."""
    return (folder.resolve() / ARTEFACTS).as_uri()


def prepare_database(folder: Path) -> str:
    """Return the URI of the folder's database, after creating or repairing it as needed.

    A damaged database is set aside, and a moved one is pointed at the folder's artefacts.
    """
    path = database_path(folder)
    try:
        if path.exists() and not _is_intact(path):
            backup = path.replace(path.with_name(f"{path.name}.damaged"))
            log.warning(
                "%s was damaged, and is now %s. Its runs are made again.", path, backup.name
            )
        if not path.exists():
            _create_database(path)
        _update_artefact_paths(path)
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None
    return _sqlite_uri(path)


def database_path(folder: Path) -> Path:
    """Return the path of the folder's database for the installed MLflow.

    A newer MLflow upgrades a database as it opens it, and an older one then refuses that file. So
    the older one gets a separate file, in which the runs are logged again.
    """
    path = folder.resolve() / DATABASE
    return path.with_name(f"mlflow-{version('mlflow')}.db") if _has_newer_schema(path) else path


def _has_newer_schema(path: Path) -> bool:
    """Return whether a database's schema revision is unknown to the installed MLflow."""
    migrations = Path(str(files("mlflow") / "store" / "db_migrations" / "versions"))
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        for (revision,) in database.execute("SELECT version_num FROM alembic_version"):
            return not any(migrations.glob(f"{glob.escape(revision)}*"))
    return False


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def _is_intact(path: Path) -> bool:
    """Return whether a database is readable and has the default experiment, which is added last."""
    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute("SELECT 1 FROM experiments").fetchone())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return False
        raise


def _create_database(path: Path) -> None:
    """Create a database atomically, since MLflow cannot resume an interrupted migration."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=path.parent) as temp_dir:
        temp_path = Path(temp_dir, DATABASE)
        MlflowClient(_sqlite_uri(temp_path)).search_experiments()
        if not path.exists():
            temp_path.replace(path)


def _update_artefact_paths(path: Path) -> None:
    """Point a moved database at its new folder. MLflow has no API to change its absolute paths."""
    parameters = {"root": artefact_root(path.parent), "pattern": f"file:%/{ARTEFACTS}"}
    moved_experiments = (
        "SELECT experiment_id FROM experiments "
        "WHERE artifact_location LIKE :pattern AND artifact_location != :root"
    )
    with closing(sqlite3.connect(path)) as database, database:
        if database.execute(moved_experiments, parameters).fetchone():
            for update in (
                "runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts'",
                "experiments SET artifact_location = :root",
            ):
                database.execute(
                    f"UPDATE {update} WHERE experiment_id IN ({moved_experiments})", parameters
                )


@contextmanager
def mlflow_server(uri: str, folder: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Run an MLflow server on the database at `uri`, and yield its process once it is healthy.

    Artefacts that are uploaded to it go under `folder`.
    """
    restrict_network()
    # The server would otherwise query the Docker daemon as it starts.
    os.environ["DOCKER_HOST"] = f"unix://{folder.resolve() / 'no-docker.sock'}"
    os.environ.setdefault("PYTHONWARNINGS", "ignore")  # its libraries' deprecations
    options = {
        "--backend-store-uri": uri,
        "--artifacts-destination": str(folder.resolve() / ARTEFACTS),
        "--host": HOST,
        "--port": str(port),
        "--workers": "1",
        # MLflow's assistant, which we do not use, fills the terminal with tracebacks.
        "--uvicorn-opts": "--log-level critical",
    }
    arguments = [argument for option in options.items() for argument in option]
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *arguments]) as server:
        try:
            while not is_healthy(port):
                if server.poll() is not None:
                    raise TrainingError("MLflow's server has not started. It says why above.")
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()


def is_healthy(port: int) -> bool:
    """Return whether the local MLflow server on `port` passes its health check."""
    try:
        with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def ui_fragment(experiment_ids: Sequence[str]) -> str:
    """Return the URL fragment that lists these experiments' runs in MLflow's UI."""
    if not experiment_ids:
        return ""
    query = {"workflowType": "machine_learning"}
    order = {key: str(value) for key, value in VIEW_ORDER.items()} | {"orderByAsc": "false"}
    if len(experiment_ids) > 1:
        query |= order | {"experiments": json.dumps(experiment_ids)}
        return f"#/compare-experiments/s?{urlencode(query)}"
    query |= order if shared_tracking_uri() else {"viewStateShareKey": VIEW_NAME}
    return f"#/experiments/{experiment_ids[0]}/runs?{urlencode(query)}"
