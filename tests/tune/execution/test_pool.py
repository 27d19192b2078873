"""Which resources a sweep takes, on a cluster that is only a list of nodes."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import casn
from analysis.record.schema import Trial
from tune.events import Listener
from tune.execution import features, nodes
from tune.execution.gpus import Gpu
from tune.execution.nodes import NodePool
from tune.execution.preflight import Hardware
from tune.execution.retries import Dispatcher, GpuFault, Worker
from tune.execution.tuner import ResultCallback
from tune.search.queue import TrialRequest
from tune.spec.schema import RecoverySection

OLD = "The driver is too old. Install another"


@pytest.fixture
def cluster(monkeypatch):
    listed, answers, demands = [], {}, []

    def add(name, cpus, gpus=0, answer=None):
        place = {"NodeID": name, "NodeManagerHostname": name, "NodeManagerAddress": "here"}
        listed.append(place | {"Alive": True, "Resources": {"CPU": cpus, "GPU": gpus}})
        answers[name] = answer or Hardware("H100", "bf16")

    def demand(bundles):
        demands.extend(bundles)
        if state.scales_up:
            add("woken", 8, 1)

    util = SimpleNamespace(placement_group=demand, remove_placement_group=lambda group: None)
    fake = {"nodes": lambda: listed, "wait": lambda refs, **_: (refs, []), "get": answers.get}
    monkeypatch.setattr(
        nodes, "ray", SimpleNamespace(**fake, util=util, exceptions=nodes.ray.exceptions)
    )
    monkeypatch.setattr(nodes, "start_trying_gpu", lambda name, allocation: name)
    state = SimpleNamespace(add=add, demands=demands, scales_up=True)
    return state


def inspected(frozen=False, patience=None, **resources):
    model = {"backbone": "timm:resnet18", "frozen": frozen}
    spec = casn.load_spec({"dataset": "images", "model": model, "resources": resources})
    pool = NodePool(spec, patience, joined=True)
    pool.inspect(None)
    return pool


def test_an_unusable_gpu_that_was_not_asked_for_leaves_the_cpus(cluster, caplog):
    cluster.add("old", 16, 2, OLD)
    pool = inspected()
    assert (pool.slots, pool.device, pool.allocation.gpus) == (16, "CPU", 0)
    assert re.search(f"node old .*{OLD}", caplog.text)
    cluster.add("new", 8, 1)
    pool = inspected()
    assert (pool.slots, pool.device, pool.native_precision()) == (1, "H100", "bf16")


def test_an_unusable_gpu_that_was_asked_for_is_an_error_even_if_it_joins_later(cluster):
    cluster.add("new", 8, 1)
    pool = inspected(gpus=1)
    cluster.add("old", 8, 1, OLD)
    for meet in (lambda: pool.leave_out("old", OLD), lambda: inspected(gpus=1)):
        with pytest.raises(casn.InputError, match=f"node old .*{OLD}"):
            meet()


@pytest.mark.parametrize("joins_later", [False, True])
def test_a_gpu_that_dies_costs_neither_its_node_nor_the_sweep(cluster, caplog, joins_later):
    cluster.add("first", 8, 2)
    pool, node = inspected(gpus=1), "later" if joins_later else "first"
    trial = Trial(
        key="k",
        row="erm",
        train_domains="a",
        test_domains="b",
        seed=0,
        index=0,
        hparams={},
        selection="training-domain",
        metric="accuracy",
        tie_tolerance=0,
    )
    queue = SimpleNamespace(take=lambda: TrialRequest(trial))
    dispatcher = Dispatcher(queue, RecoverySection(), Listener())
    if joins_later:
        cluster.add(node, 8, 2)
        pool.inspect(None)
        pool.working.remove(node)
        dispatcher.gpus.ended("earlier", Gpu(node, node, "0"))
    results, worker = (
        ResultCallback(dispatcher, pool),
        Worker(0, node, node, None, Gpu(node, node, "1")),
    )
    dispatcher.hand_out("ticket")
    report = GpuFault(worker, "No CUDA GPUs are available")
    results.on_trial_result(SimpleNamespace(trial_id="ticket"), {"report": report})
    results.on_step_end()
    assert results.placement.at_once == (3 if joins_later else 1)
    assert results.placement.unused_gpus == [f"GPU 1 of {node}"]
    assert f"GPU 1 of {node}" in caplog.text
    assert [request.trial for request in dispatcher.again] == [trial]


def test_a_frozen_backbone_gets_the_gpu_and_the_heads_all_cpus(cluster):
    cluster.add("big", 64, 1)
    pool = inspected(frozen=True)
    assert (pool.backbone_slots, pool.native_precision()) == (4, "bf16")
    assert (pool.slots, pool.device) == (64, "CPU")


@pytest.mark.parametrize(
    ("possible", "scales_up", "demands", "device"),
    [(True, True, 1, "H100"), (True, False, 1, "CPU"), (False, True, 0, "CPU")],
)
def test_fine_tuning_wakes_gpu_workers(cluster, monkeypatch, possible, scales_up, demands, device):
    monkeypatch.setenv("KUBERAY_GEN_RAY_START_CMD", "ray start --head")
    monkeypatch.setattr(nodes, "may_add_gpus", lambda: possible)
    cluster.add("head", 4)
    cluster.scales_up = scales_up
    assert inspected(patience=0).device == device
    assert cluster.demands == [{"CPU": 1, "GPU": 1}] * demands


@pytest.fixture
def compute_features(monkeypatch):
    """Fills a cache with real embedders, which a stand-in for Ray puts on the GPUs in turn.

    Gives the GPU that computed each shard, and how many workers there were.
    """

    def fill(pool, shards, gpus, full=(), precision="bf16"):
        free, hired, cached, now = list(range(gpus)), [], {}, SimpleNamespace()

        def embed(*_):
            if now.gpu in full:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return [now.gpu]

        class Actor:
            def __init__(self, precision, allocation):
                on_cpu = SimpleNamespace(gpus=allocation.gpus, claim=lambda: "cpu")
                self.embedder, self.embed = features.Embedder(precision, on_cpu), self
                self.gpu = free.pop(0)
                hired.append(self)

            def remote(self, *arguments):
                now.gpu = self.gpu
                return Future(self.embedder.embed(*arguments))

        class Future:
            def __init__(self, value):
                self.value = value

        ray = SimpleNamespace(
            remote=lambda **_: lambda _: SimpleNamespace(remote=Actor),
            put=Future,
            get=lambda future: future.value,
            wait=lambda futures, **_: (futures[:1], []),
            kill=lambda actor: free.append(actor.gpu),
            exceptions=features.ray.exceptions,
        )
        monkeypatch.setattr(features, "ray", ray)
        monkeypatch.setattr(features, "embed", embed)
        monkeypatch.setattr(features, "own_gpu", lambda: Gpu("big", "big", str(now.gpu)))
        monkeypatch.setattr(features, "feature_progress", lambda *_: nullcontext(int))
        cache = SimpleNamespace(
            missing=lambda: [SimpleNamespace(files=number) for number in range(shards)],
            store=lambda shard, found: cached.update({shard.files: found[0]}),
        )
        features.fill_cache(cache, torch.nn.Identity(), precision, pool)
        return cached, len(hired)

    return fill


def test_features_are_computed_as_long_as_one_gpu_works(cluster, compute_features):
    cluster.add("big", 8, 2)
    pool = inspected(frozen=True, gpus=1)
    assert compute_features(pool, shards=9, gpus=2, full={0}) == (dict.fromkeys(range(9), 1), 2)
    with pytest.raises(OSError, match=r"GPU 1 of big.*out of memory"):
        compute_features(pool, shards=9, gpus=2, full={0, 1})


@pytest.mark.parametrize(("autoscaler", "hired"), [(False, 4), (True, 8)])
def test_computing_features_asks_an_autoscaler_for_more(
    cluster, compute_features, monkeypatch, autoscaler, hired
):
    monkeypatch.setattr(nodes, "autoscales", lambda: autoscaler)
    cluster.add("first", 4, 1)
    cached, workers = compute_features(inspected(frozen=True), shards=20, gpus=20)
    assert (len(cached), workers) == (20, hired)


def test_a_gpu_in_exclusive_mode_gets_one_worker_and_the_heads_keep_the_cpus(cluster):
    cluster.add("big", 64, 2, Hardware("A100", "bf16", exclusive=True))
    pool = inspected(frozen=True)
    assert (pool.backbone_slots, pool.slots) == (2, 64)


@pytest.mark.parametrize(("precision", "warned"), [("bf16", True), ("fp32", False)])
def test_an_old_gpu_that_would_compute_features_in_bf16_is_named(
    cluster, compute_features, caplog, precision, warned
):
    cluster.add("new", 4, 1)
    cluster.add("old", 4, 1, Hardware("V100", "fp32"))
    compute_features(inspected(frozen=True), shards=1, gpus=1, precision=precision)
    assert ("V100" in caplog.text, "H100" in caplog.text) == (warned, False)
