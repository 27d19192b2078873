import os
from pathlib import Path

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
