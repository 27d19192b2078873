"""Opening MLflow's client."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.env import PRIVACY, defaulted
from analysis.record.mlflow_uris import DATABASE, SQLITE, check_database, is_database, sqlite_uri
from tune.tracking.store import prepare_store

if TYPE_CHECKING:
    from mlflow import MlflowClient

CLIENT_SETTINGS = PRIVACY | {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # We retry, and without doubling a run.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
NO_POOL = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
"""MLflow keeps a URI's connections for good, even to a file that was since deleted or replaced."""


@contextmanager
def mlflow_session() -> Iterator[None]:
    """MLflow is used within this block. It logs nothing from this thread: we report its errors."""
    with defaulted(CLIENT_SETTINGS):
        import mlflow

        handlers, thread = logging.getLogger(mlflow.__name__).handlers, threading.get_ident()

        def from_elsewhere(record: logging.LogRecord) -> bool:
            # A handler may serve other loggers too.
            return record.thread != thread or not record.name.startswith(mlflow.__name__)

        for handler in handlers:
            handler.addFilter(from_elsewhere)
        try:
            yield
        finally:
            for handler in handlers:
                handler.removeFilter(from_elsewhere)


def open_client(folder: Path, uri: str | None) -> "MlflowClient":
    """Without a URI, that of the folder's own store, which is made or repaired first."""
    from mlflow import MlflowClient

    if uri is None:
        prepare_store(folder / DATABASE)
        # Connecting anew for each call would add a fifth to a run's cost. With its inode in the
        # URI, a file that is replaced gets a new pool.
        inode = (folder / DATABASE).stat().st_ino
        return MlflowClient(f"{sqlite_uri(folder / DATABASE)}?timeout=30.{inode}")
    if is_database(uri) and not uri.startswith(SQLITE):
        check_database(uri)
    with unpooled(uri):
        return MlflowClient(uri)


def unpooled(uri: str) -> AbstractContextManager[None]:
    """For a block in which MLflow first connects. Its model registry does so at its first use."""
    return defaulted(NO_POOL if uri.startswith(SQLITE) else {})
