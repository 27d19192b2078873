"""Checking that a node can run our trials: our version, the data, the folder and its GPU."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from casn.errors import InputError
from casn.models.device import UnusableGpuError, device_name, native_precision
from tune.spec.resources import Allocation

log = logging.getLogger("casn")


def _make_probe() -> Callable[[list[str], str], dict[str, Any]]:
    # A nested function travels by value, so it also runs on a node that lacks CaSN.
    def probe(data: list[str], signal: str) -> dict[str, Any]:
        import hashlib
        import importlib.metadata
        import importlib.util
        import tempfile

        facts: dict[str, Any] = {"code": None, "torch": None, "mark": None}
        if (found := importlib.util.find_spec("casn")) and found.origin:
            # Installs from git share one version number, so the source is compared.
            root, sha = Path(found.origin).parents[1], hashlib.sha256()
            for package in ("analysis", "casn", "tune"):
                for file in sorted((root / package).rglob("[!.]*.py")):
                    sha.update(file.read_bytes())
            facts["code"] = sha.hexdigest()[:8]
        if importlib.util.find_spec("torch"):
            facts["torch"] = importlib.metadata.version("torch")
        facts["unseen"] = [path for path in data if not os.access(path, os.R_OK)]
        try:
            tempfile.TemporaryFile(dir=Path(signal).parent).close()
            facts["mark"] = Path(signal).read_text()
        except OSError:
            pass
        return facts

    return probe


@dataclass(frozen=True, kw_only=True)
class Preflight:
    folder: Path
    signal: Path
    mark: str
    """The signal file's text, which tells the folder from a node's own of the same name."""
    data: list[str]
    """Paths that each node must see."""
    needs_folder: bool
    """Without the folder a node can train, but not save snapshots."""
    own: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.own.update(_make_probe()([], str(self.signal)))

    def start(self, node_id: str) -> Any:
        placement = NodeAffinitySchedulingStrategy(node_id, soft=False)
        task = ray.remote(num_cpus=0, scheduling_strategy=placement)(_make_probe())
        return task.remote(self.data, str(self.signal))

    def check(self, node: str, facts: dict[str, Any]) -> None:
        faults = []
        if facts["code"] is None or facts["torch"] is None:
            faults.append("lacks CaSN: install it in the Python that runs Ray there")
        elif facts["code"] != self.own["code"]:
            faults.append(
                f"has another version of CaSN (source {facts['code']}, and {self.own['code']} "
                "here): install the same on both"
            )
        if facts["unseen"]:
            faults.append(f"cannot read {facts['unseen'][0]}: mount the data at that path")
        if facts["mark"] != self.mark:
            fault = f"cannot see or write {self.folder}: choose an --out that all nodes share"
            if self.needs_folder or faults:
                faults.append(fault)
            else:
                log.warning("%s %s. Until then, its lost trials start again.", node, fault)
        if faults:
            raise InputError("\n".join(f"{node} {fault}." for fault in faults))
        if facts["torch"] != self.own["torch"]:
            log.warning(
                "%s has torch %s, not %s, so results depend on where a trial runs.",
                *(node, facts["torch"], self.own["torch"]),
            )


class Hardware(NamedTuple):
    device: str
    precision: str
    """What `auto` means on it."""
    exclusive: bool = False
    """Whether the node has a GPU that takes only one process."""


def try_device(allocation: Allocation) -> Hardware | str:
    """In a worker: its device, or why torch cannot use it."""
    try:
        device = allocation.claim()
    except UnusableGpuError as error:
        return str(error)
    exclusive = bool(allocation.gpus) and _has_exclusive_gpu()
    return Hardware(device_name(device), native_precision(device), exclusive)


def _has_exclusive_gpu() -> bool:
    """torch does not tell. AMD's GPUs have neither this mode nor this program."""
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    found = shutil.which(query[0])
    return bool(found) and b"Exclusive" in subprocess.run(query, capture_output=True).stdout


def start_trying_gpu(node_id: str, allocation: Allocation) -> Any:
    placement = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(num_cpus=0, num_gpus=allocation.gpus, scheduling_strategy=placement)
    return task(try_device).remote(allocation)
