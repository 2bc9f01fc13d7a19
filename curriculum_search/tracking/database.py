"""Where a study's MLflow is: a server that the user names, or a database in the study's folder."""

import glob
import logging
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from curriculum_search.environment import cluster_setting

DATABASE, ARTEFACTS = "mlflow.db", "mlflow-artifacts"

log = logging.getLogger(__name__)


class DeletedExperiment(Exception):
    """The user has deleted the experiment, and MLflow keeps its name taken."""


def shared_uri() -> str | None:
    """The MLflow that the user or the cluster file names, for all studies."""
    port = cluster_setting("mlflow_port")
    return os.environ.get("MLFLOW_TRACKING_URI") or (port and f"http://127.0.0.1:{port}")


def artefact_root(folder: Path) -> str:
    return (folder.resolve() / ARTEFACTS).as_uri()


def ready_database(folder: Path) -> str:
    """The URI of the folder's database, once it is whole and points at the folder's artefacts."""
    path = database_in(folder)
    try:
        if path.exists() and not _is_whole(path):
            aside = path.replace(path.with_name(f"{path.name}.damaged"))
            log.warning("%s was damaged, and is now %s. Its runs are made again.", path, aside.name)
        if not path.exists():
            _create(path)
        _follow_move(path)
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None
    return _uri(path)


def database_in(folder: Path) -> Path:
    """A newer MLflow upgrades a database as it opens it, and an older one then refuses that file.
    So the older one gets a file of its own, in which the runs are made again."""
    path = folder.resolve() / DATABASE
    return path.with_name(f"mlflow-{version('mlflow')}.db") if _is_newer(path) else path


def _is_newer(path: Path) -> bool:
    migrations = Path(str(files("mlflow") / "store" / "db_migrations" / "versions"))
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        for (revision,) in database.execute("SELECT version_num FROM alembic_version"):
            return not any(migrations.glob(f"{glob.escape(revision)}*"))
    return False


def _uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def _is_whole(path: Path) -> bool:
    """MLflow adds its default experiment last."""
    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute("SELECT 1 FROM experiments").fetchone())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return False
        raise


def _create(path: Path) -> None:
    """Aside, because MLflow takes many steps, and cannot go on from the middle of one."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=path.parent) as aside:
        draft = Path(aside, DATABASE)
        MlflowClient(_uri(draft)).search_experiments()
        if not path.exists():
            draft.replace(path)


def _follow_move(path: Path) -> None:
    """MLflow keeps absolute paths, and has no call that changes them."""
    values = {"root": artefact_root(path.parent), "ours": f"file:%/{ARTEFACTS}"}
    moved = (
        "SELECT experiment_id FROM experiments "
        "WHERE artifact_location LIKE :ours AND artifact_location != :root"
    )
    with closing(sqlite3.connect(path)) as database, database:
        if database.execute(moved, values).fetchone():
            for change in (
                "runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts'",
                "experiments SET artifact_location = :root",
            ):
                database.execute(f"UPDATE {change} WHERE experiment_id IN ({moved})", values)
