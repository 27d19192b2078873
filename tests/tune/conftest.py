import contextlib
import json
import os
import re
import socket
import subprocess
from types import SimpleNamespace

import pytest

import casn
from analysis.record.reader import read_record, trial_path
from analysis.record.schema import Cell


@pytest.fixture(scope="session")
def casn_ui(casn_command, free_port):
    """Runs `casn ui` on a folder for the length of a block."""

    @contextlib.contextmanager
    def serve(folder, port=None, **variables):
        command = [casn_command, "ui", folder, "--port", str(port := port or free_port())]
        environment = os.environ | variables
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as ui:
            try:
                address, uri = (
                    re.search(r"http\S+", ui.stdout.readline())[0],
                    f"http://127.0.0.1:{port}",
                )
                yield SimpleNamespace(folder=folder, address=address, uri=uri, port=port)
            finally:
                ui.terminate()

    return serve


@pytest.fixture(scope="session")
def served(small, run_here, casn_ui, tmp_path_factory):
    """`casn ui` on a finished sweep. Tests also use it as a server, under other sweep names.

    Of ERM's trials on the domain c, the first has failed and the second has diverged. Its final
    model is registered as `shipped`, and any request for another host goes to `proxy`.
    """
    folder = tmp_path_factory.mktemp("served") / "my sweep"
    spec = small(
        name="served", test_domains=["b", "c"], search__trials=3, space__delta=[0.3, 1, 12]
    )
    run_here(spec, folder)
    casn.refit(folder, folder.with_name("final.safetensors"), register="shipped")
    for trial in read_record(folder).cells[Cell("erm", ("c",), 0)].values():
        path = trial_path(folder, trial.key)
        faults = [
            {
                "status": "failed",
                "error": "OSError: no room",
                "steps": [],
                "times": [],
                "scores": {},
                "metrics": {},
            },
            {"status": "diverged", "error": "the loss is nan"},
            {},
        ]
        path.write_text(json.dumps(json.loads(path.read_text()) | faults[trial.index]))
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        casn_ui(folder, https_proxy=f"http://127.0.0.1:{proxy.getsockname()[1]}") as ui,
    ):
        ui.proxy = proxy
        yield ui
