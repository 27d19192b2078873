"""Turns what an earlier release stored into today's form."""

from typing import Any

NETWORK_OPTIONS = {"balance": "domains", "averaging": "none", "probe_steps": 0}
"""Formats 1 and 2 leave these out where they have these values."""


def migrated_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    for row in stored["rows"].values():
        if "space" in row:
            row["space"] |= {name: [value] for name, value in _left_out(row["space"]).items()}
    for grid in stored["plan"]["grids"].values():
        for hparams in grid:
            hparams |= _left_out(hparams)
    return stored


def migrated_trial(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"hparams": stored["hparams"] | _left_out(stored["hparams"])}


def _left_out(settings: dict[str, Any]) -> dict[str, Any]:
    names = list(NETWORK_OPTIONS) if "batch_size" in settings else []
    if all(name.startswith(("logistic_", "boosting_")) for name in settings):  # Or it has none.
        names = ["balance"]
    return {name: NETWORK_OPTIONS[name] for name in names if name not in settings}
