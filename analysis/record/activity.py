"""Where a sweep's trials run or ran, and which run now.

The driver rewrites one file while it runs, and removes it at its end. It is no part of the record.
"""

import itertools
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.record.schema import Manifest, Trial, from_stored
from analysis.record.sweep import Record

ACTIVITY = "activity.json"
STALE_SECONDS = 60
"""The driver of an older file counts as dead. That leaves room for NFS and for unequal clocks."""
CPU = "CPU"


@dataclass(frozen=True, kw_only=True)
class Placement:
    at_once: int
    device: str
    """`CPU`, or the GPUs' model."""
    unused_gpus: Sequence[str] = ()
    """Those that failed while others succeeded."""

    def describe(self, manifest: Manifest) -> str:
        where = f"on {_plural(self.device)}, {_precision(manifest)}"
        unused = f" Not in use: {', '.join(self.unused_gpus)}." if self.unused_gpus else ""
        return f"Trials run {self.at_once} at a time {where}.{unused}"


@dataclass(frozen=True, kw_only=True)
class RunningTrial:
    trial: str
    key: str
    step: int | None
    """The steps done, or None before its first word."""
    host: str | None
    seconds: float
    """Since this attempt began."""
    seconds_since_step: float
    silent: bool


@dataclass(frozen=True, kw_only=True)
class Activity:
    machine: str
    pid: int
    placement: Placement | None
    running: list[RunningTrial]


def read_activity(folder: Path) -> Activity | None:
    """None unless a driver is alive."""
    try:
        with (folder / ACTIVITY).open("rb") as file:
            stored, written = json.load(file), os.fstat(file.fileno()).st_mtime
        parts: dict[str, Any] = {
            "placement": stored["placement"] and from_stored(Placement, stored["placement"]),
            "running": [from_stored(RunningTrial, one) for one in stored["running"]],
        }
        activity = from_stored(Activity, stored | parts)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    ended = activity.machine == machine_name() and not _is_alive(activity.pid)
    return None if ended or time.time() - written > STALE_SECONDS else activity


def describe_placement(record: Record) -> str | None:
    """How many trials run or ran at once, on which device, in which precision, if that is known."""
    activity = read_activity(record.folder)
    if activity and activity.placement:
        return activity.placement.describe(record.manifest)
    trials = [trial for trial in record.planned() if "device" in trial.worker]
    if not trials:
        return None
    devices = Counter(_plural(_device(trial)) for trial in trials)
    names = [f"{name} ({n})" if len(devices) > 1 else name for name, n in devices.most_common()]
    most = _most_at_once(trials)
    pace = f"up to {most}" if most > 1 else "1"
    return f"Trials ran {pace} at a time on {' and '.join(names)}, {_precision(record.manifest)}."


def describe_device(device: str, manifest: Manifest) -> str:
    return f"the {device}, {_precision(manifest)}"


def describe_failure(trial: Trial) -> str:
    log = trial.worker.get("log")
    return f"{trial.error} (log: {log} on {trial.worker['host']})" if log else str(trial.error)


def machine_name() -> str:
    """The same for processes that can see each other's ids, which two containers cannot."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_alive(pid: int) -> bool:
    with suppress(OSError):  # A killed process keeps its id until its parent has waited for it.
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _device(trial: Trial) -> str:
    return CPU if trial.worker["device"] == "cpu" else str(trial.worker.get("gpu", ""))


def _plural(device: str) -> str:
    return "CPUs" if device == CPU else f"{device} GPUs".strip()


def _precision(manifest: Manifest) -> str:
    """The sweep's is that of its backbone. A head is always in fp32."""
    if manifest.regime != "features":
        return f"in {manifest.precision}"
    return (
        f"in fp32, from features made in {manifest.precision}" if manifest.backbones else "in fp32"
    )


def _most_at_once(trials: list[Trial]) -> int:
    # A resumed trial's start is that of its first attempt.
    whole = [trial for trial in trials if trial.times and "resumed_at" not in trial.worker]
    starts = [(round(trial.started, 3), 1) for trial in whole]
    edges = sorted(starts + [(trial.times[-1], -1) for trial in whole])
    return max(itertools.accumulate(change for _, change in edges), default=1)
