"""`casn ui`: an MLflow server for a sweep's runs."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from analysis.env import PRIVACY
from analysis.errors import ResultsError
from analysis.record.links import UI_PORT, WORKFLOW, read_links, ui_port
from analysis.record.mlflow_uris import (
    DATABASE,
    is_server,
    sqlite_uri,
    without_login,
    without_secrets,
)
from analysis.record.reader import read_manifest
from casn.errors import InputError
from tune.tracking.relay import relaying
from tune.tracking.sync import sync_folder
from tune.tracking.uris import recorded_uri
from tune.tracking.views import view_script

HOST = "127.0.0.1"
log = logging.getLogger("casn")


def serve(folder: Path, port: int) -> None:
    """Run the MLflow UI on loopback until an interrupt."""
    uri = recorded_uri(folder)
    if uri and is_server(uri):
        print(f"This sweep is tracked on a server. Open {_landing(folder, without_secrets(uri))}")
        return
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Port {port} is not free. Choose another with --port.") from error
    with listener:
        _sync(folder, uri, port)
        _run(folder, uri, listener)


def _sync(folder: Path, uri: str | None, port: int) -> None:
    if port != ui_port(folder):
        with contextlib.suppress(OSError):  # For the report's links.
            (folder / UI_PORT).write_text(str(port))
    try:
        log.info(sync_folder(folder, uri))
    except (InputError, OSError) as error:
        # A running sweep keeps its own mirror, and a read-only folder can still be shown.
        if uri is None and not (folder / DATABASE).exists():
            raise
        if isinstance(error, OSError):
            log.warning("%s", error)


def _run(folder: Path, uri: str | None, listener: socket.socket) -> None:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    sweep = read_manifest(folder).id
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port)]
    environment = {
        **PRIVACY,
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": uri or sqlite_uri(folder / DATABASE),  # It may hold a login.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        # Its own process group, so that we can end its children and nothing else.
        server = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                address = _landing(folder, f"http://{HOST}:{listener.getsockname()[1]}")
                # With a saved view in the address, MLflow would keep none of the user's changes.
                address = f"{address.partition('?')[0]}?{WORKFLOW}"
                # A tab that shows another sweep loads the page again only if more than # differs.
                address = address.replace("#", f"?sweep={sweep[:8]}#")
                with relaying(listener, f"http://{HOST}:{port}", lambda: _script(folder)):
                    print(f"The MLflow UI is at {address} until Ctrl-C.", flush=True)
                    server.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        output.seek(0)
        said = without_login(output.read().decode(errors="replace"), uri or "")
        lines = said.strip().splitlines()
        raise OSError(f"The MLflow server stopped: {lines[-1] if lines else 'no cause'}")


def _landing(folder: Path, server: str) -> str:
    """The sweep's runs. MLflow's own first page does not show them."""
    links = read_links(folder)
    if links is None or links.server not in (None, server):
        return f"{server.rstrip('/')}/#/experiments?{WORKFLOW}"
    return replace(links, server=server).experiment_url


def _script(folder: Path) -> str:
    links = read_links(folder)
    try:
        return view_script(read_manifest(folder), links.experiment) if links else ""
    except ResultsError:  # The folder was moved or deleted meanwhile.
        return ""


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
