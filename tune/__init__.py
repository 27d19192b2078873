"""Many runs: the spec, planning, search, execution on Ray, the record and its mirror."""

import os

# Ray and MLflow read these as they are imported. A user's own setting wins.
for _name, _value in {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
    "MLFLOW_DISABLE_TELEMETRY": "true",
}.items():
    os.environ.setdefault(_name, _value)
