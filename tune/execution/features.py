"""Computing a frozen backbone's features in parallel on Ray."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import ray

from casn.data.images.feature_cache import FeatureCache, Shard, embed
from casn.errors import InputError, first_line
from casn.models.device import UnusableGpuError, is_gpu_fault, warn_of_emulated_bf16
from casn.models.network import FrozenBackbone
from tune.execution.gpus import Gpu, own_gpu
from tune.execution.nodes import NodePool
from tune.progress import feature_progress
from tune.spec.resources import Allocation

log = logging.getLogger("casn")


class _Refusal(NamedTuple):
    """In place of features, from a worker whose GPU failed."""

    gpu: Gpu
    cause: str
    unusable: bool
    """torch could not even open it."""


class Embedder:
    def __init__(self, precision: str, allocation: Allocation) -> None:
        self.precision, self.allocation = precision, allocation
        self.backbone: FrozenBackbone | None = None

    def embed(self, shard: Shard, weights: list[Any]) -> tuple[Shard, np.ndarray | _Refusal]:
        try:
            # Ray cannot promise a restarted actor its constructor's objects. In a list, a
            # reference comes with each call at no cost.
            if self.backbone is None:
                device = self.allocation.claim()
                self.backbone = ray.get(weights[0]).to(device)
            return shard, embed(self.backbone, shard.files, self.precision)
        except UnusableGpuError as error:
            return shard, _Refusal(own_gpu(), str(error), unusable=True)
        except Exception as error:
            if not (self.allocation.gpus and is_gpu_fault(error)):
                raise
            return shard, _Refusal(own_gpu(), first_line(error), unusable=False)


def fill_cache(
    cache: FeatureCache, backbone: FrozenBackbone, precision: str, pool: NodePool
) -> None:
    missing, allocation = cache.missing(), pool.backbone
    if not missing:
        return
    kind = "GPUs" if allocation.gpus else "CPUs"
    log.info("Computing features on %s, in %s.", kind, precision)
    if precision == "bf16" != pool.native_precision():
        slow = {one.device for one in pool.hardware if one.precision != "bf16"}
        warn_of_emulated_bf16(" or ".join(sorted(slow)))
    remote = ray.remote(
        num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_restarts=2, max_task_retries=2
    )(Embedder)
    # Workers get the very weights that the cache's key was made from, and download nothing.
    weights = [ray.put(backbone)]
    actors = []

    def hire() -> Any:
        actors.append(remote.remote(precision, allocation))
        return actors[-1]

    try:
        with feature_progress(cache, missing) as advance:
            for shard, features in _embed_all(hire, list(missing), weights, pool):
                cache.store(shard, features)
                advance(len(features))
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, InputError):
            raise cause from None
        raise OSError(
            f"A worker failed while computing features: {first_line(cause)}. "
            "The finished ones are cached, and the same command goes on from there."
        ) from error
    finally:
        for actor in actors:
            ray.kill(actor)


def _embed_all(
    hire: Callable[[], Any], shards: list[Shard], weights: list[Any], pool: NodePool
) -> Iterator[tuple[Shard, np.ndarray]]:
    busy: dict[Any, Any] = {}
    # Their workers stay, idle, so that Ray gives those places to no other.
    refusals: list[_Refusal] = []
    while busy or shards:
        idle = [one for one in refusals if one.gpu.node in pool.nodes.keys() - pool.left_out]
        if idle and len(idle) >= pool.backbone_slots:
            raise OSError(
                f"No GPU could compute features; {idle[-1].gpu} said: {idle[-1].cause}. Free the "
                "GPUs, or set resources.gpus to 1 for a whole GPU each, or to 0 for CPUs."
            )
        while shards and len(busy) < max(1, pool.backbone_slots * pool.demand - len(idle)):
            actor = hire()
            busy[actor.embed.remote(shards.pop(), weights)] = actor
        for done in ray.wait(list(busy), timeout=1)[0]:
            actor, (shard, answer) = busy.pop(done), ray.get(done)
            if isinstance(answer, _Refusal):
                if answer.unusable:
                    pool.cannot_open(answer.gpu, answer.cause)
                elif all(one.gpu != answer.gpu for one in refusals):
                    log.warning("%s failed to compute features: %s.", answer.gpu, answer.cause)
                refusals.append(answer)
                shards.append(shard)
                continue
            yield shard, answer
            if shards:
                busy[actor.embed.remote(shards.pop(), weights)] = actor
            else:  # An actor whose node has died may be waiting for this one's place.
                ray.kill(actor)
        pool.watch(embedding=True)
