"""What one trial asks of the machine, and how many trials fit."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from casn.algorithms.hyperparameters import Regime
from casn.errors import InputError
from casn.models.device import open_gpu
from tune.spec.model import backbone_name, regime_of
from tune.spec.schema import Spec, spec_error

DEFAULT_GPU_SHARE = 0.25
"""A small network uses little of a GPU, and so does one process that decodes and embeds."""
DECODING_CPUS = 8
"""The most that a fine-tuning trial on a GPU takes by default, to decode and augment images."""
log = logging.getLogger("casn")


class Node(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    cpus: float
    gpus: float
    slots: int
    """How many trials can run at once."""

    def slots_on(self, node: Node) -> int:
        by_cpus = int(node.cpus / self.cpus + 1e-9)
        # A share cannot span two GPUs.
        return min(by_cpus, int(node.gpus) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpus

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.gpus else "cpu")

    def claim(self) -> torch.device:
        """In a worker: limit torch to this share of the machine, and give the device to use.

        It raises UnusableGpuError, and never takes a CPU in place of a GPU.
        """
        torch.set_num_threads(self.threads)
        return open_gpu() if self.gpus else self.device


def this_machine() -> Node:
    return Node(usable_cpus(), torch.cuda.device_count())


def usable_cpus() -> int:
    """Those that this process may run on, which `taskset` or a scheduler can make few."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def give_up_gpus(spec: Spec, where: str, fault: str) -> None:
    """torch cannot use the GPUs there. That is an error if the spec asks for one."""
    if spec.resources.gpus:
        raise InputError(
            f"{where} has a GPU that torch cannot use: {fault}. "
            "To train on CPUs, set resources.gpus to 0."
        )
    log.warning("%s has a GPU that torch cannot use, so it is left out: %s.", where, fault)


def gains_from_gpu(spec: Spec) -> bool:
    """Whether the sweep would use a GPU if it had one: to train, or only to embed."""
    asked = spec.resources.gpus
    return backbone_name(spec) is not None if asked is None else asked > 0


def job_resources(spec: Spec, node: Node) -> dict[str, float]:
    """The settings to pin in the spec of a job whose workers are like `node`.

    The job's driver may start before any worker, and could not fit the defaults to one. So pin
    these, with `load_spec(spec, job_resources(spec, node))`, and never `allocate`'s own figures:
    where heads train on CPUs, `resources.gpus` must stay unset, as 0 would keep the embedding off
    the workers' GPUs too. A `node` without GPUs pins 0, so the driver waits for none.
    """
    share = allocate(spec, [node], "each node of the job")
    if node.gpus and not share.gpus:
        return {"resources.cpus": share.cpus}
    return {"resources.cpus": share.cpus, "resources.gpus": share.gpus}


def allocate(spec: Spec, nodes: Sequence[Node], where: str) -> Allocation:
    """Fit a trial's request to the nodes, or say why no trial could ever start.

    Unless the spec asks, a head on features takes no GPU: its steps are too small to gain, and
    far fewer would run at once. For the spec of a submitted job, see `job_resources`.
    """
    shares = {Regime.FINE_TUNING: 1, Regime.SMALL_IMAGES: DEFAULT_GPU_SHARE, Regime.FEATURES: 0}
    return _fit(spec, nodes, where, shares[regime_of(spec)])


def allocate_backbone(spec: Spec, nodes: Sequence[Node], where: str) -> Allocation:
    """Where the backbone runs: in the trials, or if it is frozen, in workers that embed."""
    embeds = regime_of(spec) is Regime.FEATURES and backbone_name(spec)
    if embeds and any(node.gpus and node.cpus >= spec.resources.cpus for node in nodes):
        return _fit(spec, nodes, where, DEFAULT_GPU_SHARE)
    return allocate(spec, nodes, where)


def _fit(spec: Spec, nodes: Sequence[Node], where: str, default_gpus: float) -> Allocation:
    cpus, gpus = spec.resources.cpus, spec.resources.gpus
    most = Node(*map(max, zip(*nodes, strict=True)))
    fine_tuning = regime_of(spec) is Regime.FINE_TUNING
    if gpus is None:
        gpus = default_gpus if most.gpus else 0
    if fine_tuning and gpus and most.gpus and "cpus" not in spec.resources.model_fields_set:
        shares = [int(node.cpus / node.gpus * gpus) for node in nodes if node.gpus]
        cpus = max(1, min(DECODING_CPUS, *shares))
    for key, asked, limit in (("gpus", gpus, most.gpus), ("cpus", cpus, most.cpus)):
        if asked > limit:
            raise spec_error(
                spec,
                f"resources.{key} is {asked:g} for each trial, but {where} has "
                f"{limit:g} {key[:3].upper()}s. Lower it, or remove it to fit the machine.",
            )
    if 0 < gpus < 0.01 or gpus > 1:
        raise spec_error(
            spec, f"resources.gpus is {gpus:g}, but a trial uses one GPU or 0.01 to 1 of one."
        )
    slots = sum(map(Allocation(cpus, gpus, 0).slots_on, nodes))
    if not slots:
        raise spec_error(
            spec, f"no node has both {cpus:g} CPUs and {gpus:g} GPUs. Lower `resources`."
        )
    return Allocation(cpus, gpus, slots)
