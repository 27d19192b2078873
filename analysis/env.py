"""Settings that Ray and MLflow take only from environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

PRIVACY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # Its server would fetch language models' prices from GitHub.
}
"""The libraries read some of these as they are imported, so import them under these too."""


@contextmanager
def defaulted(variables: Mapping[str, str]) -> Iterator[None]:
    """Set those that the user has not, for the length of the block."""
    added = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
