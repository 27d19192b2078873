"""The cluster's nodes as they come and go, and how many trials they hold."""

import logging
import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from analysis.record.activity import CPU
from casn.algorithms.hyperparameters import Regime
from casn.errors import InputError, first_line
from tune.execution.gpus import Capacity, Gpu
from tune.execution.preflight import Hardware, Preflight, start_trying_gpu, try_device
from tune.execution.ray_compat import may_add_gpus
from tune.spec.model import regime_of
from tune.spec.resources import Allocation, Node, allocate, allocate_backbone, give_up_gpus
from tune.spec.schema import Spec

GROWTH_SECONDS = 900
"""For an autoscaler to add a node, and for any cluster to replace its last one."""
ANSWER_SECONDS = 120
GPU_SECONDS = 60
"""For a node to try its GPU. One whose GPUs are all busy is checked by its first worker."""
WATCH_SECONDS = 1
log = logging.getLogger("casn")


def autoscales() -> bool:
    """Ray does not say, but the heads that KubeRay and its own launcher start can be told."""
    launched = Path("~/ray_bootstrap_config.yaml").expanduser().exists()
    return launched or "KUBERAY_GEN_RAY_START_CMD" in os.environ


class NodePool:
    def __init__(self, spec: Spec, patience: float | None, joined: bool) -> None:
        """Waits up to `patience` for a node that fits a trial, and else raises an InputError."""
        self.grows = joined and autoscales()
        self.demand = 2 if self.grows else 1
        """How much work to have out for each slot. An autoscaler grows for what waits."""
        self.patience = GROWTH_SECONDS * self.grows if patience is None else patience * joined
        self.spec = spec
        self.memory = 0
        """The bytes that each trial reserves, where memory is scarcer than CPUs and GPUs."""
        self.nodes: dict[str, dict[str, Any]] = {}
        self.left_out: set[str] = set()
        """Nodes whose GPUs torch cannot use."""
        self.working: set[str] = set()
        """Nodes on which it has used one."""
        self.dead_gpus: set[Gpu] = set()
        if self.grows:
            self._wake_gpus()
        self.allocation = self._allocate(spec, joined)
        self.backbone = allocate_backbone(spec, self._sizes(), "Ray's largest node")
        """Where the backbone runs, which differs from the trials' if it is frozen."""
        self.hardware: list[Hardware] = []
        """Of the GPUs that were tried."""
        self.preflight: Preflight | None = None
        self.approved: set[str] = set()
        self.asked: dict[str, tuple[Any, float]] = {}
        self.capacity = Capacity(self.allocation.slots, {})
        self.watched_at = self.usable_at = time.monotonic()

    @property
    def slots(self) -> int:
        return self.capacity.slots

    @property
    def backbone_slots(self) -> int:
        return sum(self._room(self.backbone, name) for name in self.nodes.keys() & self.approved)

    @property
    def device(self) -> str:
        """The trials'."""
        names = sorted({one.device for one in self.hardware})
        return " and ".join(names) if self.allocation.gpus else CPU

    @property
    def max_concurrent(self) -> int:
        """How many trials to have out."""
        return max(1, self.slots * self.demand)

    def inspect(self, preflight: Preflight | None) -> None:
        """Check every node that could run a trial, now and as others join."""
        self.preflight = preflight
        self._await_answers()
        if not self.backbone.gpus:
            return
        self._try_gpus()
        if self.left_out:
            sizes = self._sizes()
            self.allocation = allocate(self.spec, sizes, "Ray's largest node")
            self.backbone = allocate_backbone(self.spec, sizes, "Ray's largest node")
        if 0 < self.backbone.gpus < 1 and any(one.exclusive for one in self.hardware):
            log.info("A GPU is in exclusive mode, so each worker gets a whole GPU.")
            self.allocation = replace(self.allocation, gpus=math.ceil(self.allocation.gpus))
            self.backbone = replace(self.backbone, gpus=1)
        self._await_answers()

    def fit_to_memory(self, need: int) -> None:
        """Run no more trials than fit, if each needs so many bytes. A node gets at least one."""
        self.memory = 0
        self._count()
        room = {name: self._room(self.allocation, name) for name in self.nodes}
        have = {name: self._memory(name) for name in room if room[name]}
        if all(have[name] >= need * room[name] for name in have):
            return
        before, self.memory = self.slots, min(need, *have.values())
        self._count()
        if self.slots < before:
            log.info(
                "A trial may need %.1f GB, so there is memory for %d at a time, and not for %d.",
                *(need / 1e9, self.slots, before),
            )

    def cannot_open(self, gpu: Gpu, fault: str) -> None:
        """The fault is the whole node's, such as its driver, unless a GPU has worked there."""
        if gpu.node not in self.working:
            self.leave_out(gpu.node, fault)
        elif gpu not in self.dead_gpus:
            self.dead_gpus.add(gpu)
            log.warning(
                "%s cannot be opened, so this run stops using it. `nvidia-smi` there shows "
                "whether it is broken.",
                gpu,
            )

    def leave_out(self, name: str, fault: str) -> None:
        """torch cannot use this node's GPUs. It raises if the spec asks for one."""
        if name not in self.left_out:
            self._list()
            give_up_gpus(self.spec, _title(self.nodes[name]) if name in self.nodes else name, fault)
            self.left_out.add(name)
            self._count()

    def native_precision(self) -> str:
        """What `auto` means for the backbone on the workers, which may differ from the driver."""
        if not self.hardware:
            share = self.backbone
            answer = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(try_device).remote(share)
            while not ray.wait([answer], timeout=1)[0]:
                self.watch()
            if isinstance(found := ray.get(answer), str):
                raise InputError(f"A node has a GPU that torch cannot use: {found}.")
            self.hardware.append(found)
        return "bf16" if all(one.precision == "bf16" for one in self.hardware) else "fp32"

    def watch(self, embedding: bool = False) -> None:
        """Call this often. It raises if a new node is unfit, or none has been left for too long."""
        now = time.monotonic()
        if now - self.watched_at < WATCH_SECONDS:
            return
        self.watched_at, before = now, self.backbone_slots if embedding else self.slots
        self._count()
        slots = self.backbone_slots if embedding else self.slots
        limit = max(self.patience, GROWTH_SECONDS)
        if slots or before:
            self.usable_at = now
        if before and not slots:
            log.info("The cluster has no room for a trial. Waiting %s for a node.", _span(limit))
        if now - self.usable_at > limit:
            raise OSError(
                "The cluster has lost every node that fits a trial. Finished trials are saved. "
                "Add a node, and run the same command to resume."
            )

    def _list(self) -> None:
        self.nodes = {one["NodeID"]: one for one in ray.nodes() if one["Alive"]}

    def _size(self, name: str) -> Node:
        resources = self.nodes[name]["Resources"]
        gpus = 0 if name in self.left_out else resources.get("GPU", 0)
        return Node(resources.get("CPU", 0), gpus)

    def _sizes(self) -> list[Node]:
        self._list()
        return list(map(self._size, self.nodes))

    def _room(self, allocation: Allocation, name: str) -> int:
        slots = allocation.slots_on(self._size(name))
        return min(slots, self._memory(name) // self.memory) if self.memory else slots

    def _memory(self, name: str) -> int:
        """What was free when Ray started there, less its store for the data."""
        return int(self.nodes[name]["Resources"].get("memory", 0))

    def _count(self) -> None:
        self._list()
        nodes, share = self.nodes, self.allocation.gpus
        room = {name: self._room(self.allocation, name) for name in nodes}
        self.asked = {name: asked for name, asked in self.asked.items() if room.get(name)}
        for name in filter(room.get, nodes.keys() - self.approved):
            if self._passes(nodes[name]):
                self.approved.add(name)
        used = {name: room[name] for name in nodes.keys() & self.approved if room[name]}
        # Ray fills one GPU before the next, so a node that is short of CPUs leaves some untouched.
        gpus = {name: math.ceil(n / int(1 / share + 1e-9)) for name, n in used.items() if share}
        self.capacity = Capacity(sum(used.values()), gpus)

    def _await_answers(self) -> None:
        self._count()
        while self.asked:
            time.sleep(0.05)
            self._count()

    def _try_gpus(self) -> None:
        names = [name for name in self.nodes if self._room(self.backbone, name)]
        answers = [start_trying_gpu(name, self.backbone) for name in names]
        done, late = ray.wait(answers, num_returns=len(answers), timeout=GPU_SECONDS)
        for answer in late:
            ray.cancel(answer, force=True)
        for answer in done:
            with suppress(ray.exceptions.RayError):  # Its workers will show what is wrong.
                name, found = names[answers.index(answer)], ray.get(answer)
                if isinstance(found, str):
                    self.leave_out(name, found)
                else:
                    self.working.add(name)
                    self.hardware.append(found)

    def _wake_gpus(self) -> None:
        """Left to the defaults, fine-tuning would settle for the CPUs of an autoscaler's head."""
        spec, seconds = self.spec, min(self.patience, GROWTH_SECONDS)
        wanted = spec.resources.gpus is None and regime_of(spec) is Regime.FINE_TUNING
        if not wanted or any(node.gpus for node in self._sizes()) or not may_add_gpus():
            return
        log.info(
            "No node has a GPU yet. Waiting %s for the cluster to add one. To fine-tune on CPUs, "
            "set resources.gpus to 0.",
            _span(seconds),
        )
        demand = ray.util.placement_group([{"CPU": spec.resources.cpus, "GPU": 1}])
        deadline = time.monotonic() + seconds
        try:
            while not any(node.gpus for node in self._sizes()):
                if time.monotonic() >= deadline:
                    log.warning("The cluster added no GPU, so fine-tuning goes on with CPUs.")
                    return
                time.sleep(0.5)
        finally:
            ray.util.remove_placement_group(demand)

    def _passes(self, node: dict[str, Any]) -> bool:
        if self.preflight is None:
            return True
        name, title = node["NodeID"], _title(node)
        if name not in self.asked:
            self.asked[name] = self.preflight.start(name), time.monotonic()
        answer, since = self.asked[name]
        try:
            facts = ray.get(answer, timeout=0)
        except ray.exceptions.RayError as error:
            # A node that is dying fails too, and is gone from the list before the time is up.
            if time.monotonic() - since < ANSWER_SECONDS:
                return False
            raise OSError(
                f"{title} cannot run tasks ({first_line(error)}). Mend or remove it."
            ) from error
        del self.asked[name]
        self.preflight.check(title, facts)
        return True

    def _allocate(self, spec: Spec, joined: bool) -> Allocation:
        allocate(spec, [Node(2**20, 2**10)], "no node")  # What no node could mend needs no wait.
        deadline, demand = time.monotonic() + self.patience, None
        try:
            while True:
                try:
                    return allocate(spec, self._sizes(), "Ray's largest node")
                except InputError as error:
                    if time.monotonic() >= deadline:
                        hint = " If the cluster will grow, give it time with --wait-for-nodes."
                        raise InputError(f"{error}{hint * joined}") from None
                if demand is None:
                    wanted = {"CPU": spec.resources.cpus, "GPU": spec.resources.gpus or 0}
                    demand = ray.util.placement_group([wanted])  # An autoscaler sees this.
                    log.info(
                        "No node has the %g CPUs and %g GPUs of a trial yet. Waiting %s for the "
                        "cluster to grow.",
                        *(*wanted.values(), _span(self.patience)),
                    )
                time.sleep(0.5)
        finally:
            if demand is not None:
                ray.util.remove_placement_group(demand)


def _title(node: dict[str, Any]) -> str:
    address, name = node["NodeManagerAddress"], node["NodeID"][:8]
    return f"The node {node['NodeManagerHostname']} ({address}, {name})"


def _span(seconds: float) -> str:
    return "without limit" if math.isinf(seconds) else f"up to {seconds:g} s"
