import gc
import itertools
import json
import logging
import os
import random
import shutil
import socket
import sys
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import pytest

import casn

SHARED = Path(__file__).resolve().parents[2] / "shared"
SITE = Path(__file__).with_name("site")

gc.set_threshold(50_000)  # As in SITE.


def pytest_collection_modifyitems(items):
    """The files with slow tests go first, so that quick ones fill the workers' time at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session")
def unavailable():
    """Call it with a reason where outside material is missing. CI must have all of it."""

    def skip_or_fail(reason):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return skip_or_fail


@pytest.fixture(scope="session")
def shared(unavailable):
    if not (SHARED / "reference").is_dir():
        unavailable("needs the reference values and PACS samples in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test touches the user's feature cache, Ray cluster or MLflow server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # Else they starve beside the other tests.
        patch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def browser(unavailable):
    """Real Chromium under Playwright."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="session")
def blobs():
    """Makes the arrays of a table: three overlapping classes, shifted in each domain."""

    def make(domains=("a", "b", "c"), size=100, width=8, classes=3, seed=0):
        rng = np.random.default_rng(seed)
        domain = np.repeat(np.arange(len(domains)), size)
        y = rng.integers(classes, size=len(domain))
        centres = rng.normal(size=(classes, width))
        shifts = 0.5 * rng.normal(size=(len(domains), width))
        x = centres[y] + shifts[domain] + rng.normal(size=(len(y), width))
        return {"x": x.astype(np.float32), "y": y, "domain": np.array(domains)[domain]}

    return make


@pytest.fixture(scope="session")
def casn_command():
    return str(Path(sys.executable).with_name("casn"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit status and both outputs."""
    from casn.__main__ import main

    def run(*arguments, program="casn"):
        log = logging.getLogger("casn")
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [program, *map(str, arguments)])
            patch.setattr(log, "handlers", [])
            patch.setattr(log, "propagate", True)
            with pytest.raises(SystemExit) as stop:
                main()
        log.setLevel(logging.NOTSET)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def output_of(cli):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*words):
        result = cli(*words)
        assert result.status == 0, result.err
        return result.out

    return run


@pytest.fixture
def stored(tmp_path):
    """Unpacks all that a release left behind, `format-1` or `format-2`, and gives the folder."""

    def unpack(release):
        with tarfile.open(Path(__file__).parent / f"compatibility/{release}.tar.xz") as archive:
            archive.extractall(tmp_path / release, filter="data")
        return tmp_path / release

    return unpack


@pytest.fixture(scope="session")
def table_file(blobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "blobs.npz"
    np.savez(path, **blobs())
    return path


@pytest.fixture(scope="session")
def small(table_file):
    """Makes the spec of a sweep of two quick cells. `search__trials` sets search.trials."""

    def make(**changes):
        settings = {
            "name": "small",
            "dataset": table_file,
            "algorithms": ["erm", "casn"],
            "exogeneity": ["irm"],
            "test_domains": ["c"],
            "seeds": [0],
            "search": {"trials": 2},
            "space": {"lr": {"low": 1e-4, "high": 1e-2, "log": True}},
            "train": {"steps": 11, "eval_every": 5, "patience": None},
            "resources": {"gpus": 0},
        }
        return casn.load_spec(settings, {k.replace("__", "."): v for k, v in changes.items()})

    return make


@pytest.fixture(scope="session")
def run_here():
    """Runs a sweep's real trials without Ray, up to `workers` at once, ending in random order."""
    import torch

    from tune.events import Listener
    from tune.execution.local import LocalExecutor
    from tune.sweep import prepare

    def run(spec, folder, redo=(), workers=1, order=0, stop_after=None, observers=()):
        ran, rng = [], random.Random(order)

        class Shuffled(LocalExecutor):
            def requests(self, queue):
                out = []
                while len(ran) != stop_after:
                    while len(out) < workers and (request := queue.take()):
                        out.append(request)
                    if not out:
                        return
                    yield out.pop(rng.randrange(len(out)))

        class Collector(Listener):
            def on_trial_end(self, result):
                ran.append(result.trial)

        torch.set_num_threads(1)
        sweep = prepare(spec, folder, redo, None, None)
        sweep.run_on(Shuffled(torch.device("cpu")), lambda *_: [Collector(), *observers])
        return ran

    return run


@pytest.fixture(scope="session")
def without_ray():
    """Within its block, `casn sweep` and `run_sweep` train in this process. All else is real."""
    import torch

    from tune.execution.local import LocalExecutor

    executor = LocalExecutor(torch.device("cpu"))
    return lambda: mock.patch("tune.execution.on_ray.RayExecutor", return_value=executor)


@pytest.fixture(scope="session")
def outcomes():
    """Gives all that a sweep folder says, except for times."""
    return lambda folder: casn.load_results(folder).trials.drop(columns=["seconds", "key"]).to_csv()


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)

    return wait


@pytest.fixture(scope="session")
def alive():
    """Gives those of some processes that have not ended."""

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE and process.is_running()
        except psutil.NoSuchProcess:
            return False

    return lambda processes: list(filter(running, processes))


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def mlflow_runs():
    """Gives a client and the trials' runs, from a sweep folder or a server."""
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    from analysis.record.mlflow_uris import sqlite_uri

    timeouts = itertools.count(60)

    def read(where, name="small", view=ViewType.ALL):
        if not isinstance(where, str):
            # MLflow keeps its connection for each URI, even to a file that was since replaced.
            where = f"{sqlite_uri(where / 'mlflow.db')}?timeout={next(timeouts)}"
        client = MlflowClient(where)
        experiment = client.get_experiment_by_name(name).experiment_id
        runs = client.search_runs([experiment], run_view_type=view)
        return client, [run for run in runs if "casn.trial" in run.data.tags]

    return read


@pytest.fixture
def brief_report(monkeypatch):
    """The real report takes seconds. This one lists the runs that it would link to."""
    written = []

    def listing(records):
        written.append(records[0].links and records[0].links.runs)
        return json.dumps(written[-1])

    monkeypatch.setattr("analysis.report.page.html_report", listing)
    return written
