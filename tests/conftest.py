import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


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
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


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

    def run(*arguments):
        log = logging.getLogger("casn")
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["casn", *map(str, arguments)])
            patch.setattr(log, "handlers", [])
            patch.setattr(log, "propagate", True)
            with pytest.raises(SystemExit) as stop:
                main()
        log.setLevel(logging.NOTSET)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
