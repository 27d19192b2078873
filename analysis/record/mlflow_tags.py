"""The record as MLflow tags, from which a reader gets a thousand whole trials with one request.

MLflow's metrics would take a request for each run and name. As with the sweep folder, every later
release must read what this one wrote.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

SWEEP, TRIAL, IS_SUMMARY = "casn.sweep", "casn.trial", "casn.summary"
STARTED = "casn.started"
"""The last tag of a trial's result, so a run has it only once its trial has ended."""
# The UI hides the tags that begin with `mlflow.`, and these are not for people.
PACKED_TRIAL = "mlflow.casn.trial"
"""On a run: its trial, with the bound terms as its only metrics."""
PACKED_SWEEP = "mlflow.casn.sweep."
"""On the experiment, followed by a sweep's id: its manifest, and where it ran."""
LENGTH = 4900
"""Some stores limit a tag to 5,000 characters."""


def pack(name: str, content: Any) -> dict[str, str]:
    """The tags NAME.1, NAME.2, … with the compressed content, and last NAME with their number."""
    compressed = zlib.compress(json.dumps(content, separators=(",", ":")).encode(), level=1)
    text = base64.b64encode(compressed).decode()
    parts = [text[start : start + LENGTH] for start in range(0, len(text), LENGTH)]
    return {f"{name}.{i}": part for i, part in enumerate(parts, 1)} | {name: str(len(parts))}


def unpack(name: str, tags: Mapping[str, str]) -> Any:
    """None if they are absent, or if zlib's checksum finds them half written or altered."""
    try:
        text = "".join(tags[f"{name}.{i + 1}"] for i in range(int(tags[name])))
        return json.loads(zlib.decompress(base64.b64decode(text)))
    except (KeyError, ValueError, zlib.error):
        return None
