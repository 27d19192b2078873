"""Which resources a sweep takes, on a cluster that is only a list of nodes."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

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
    assert "The node old (here, old) has a GPU that torch cannot use" in caplog.text
    cluster.add("new", 8, 1)
    pool = inspected()
    assert (pool.slots, pool.device, pool.native_precision()) == (1, "H100", "bf16")


def test_an_unusable_gpu_that_was_asked_for_is_an_error_even_if_it_joins_later(cluster):
    cluster.add("new", 8, 1)
    pool = inspected(gpus=1)
    cluster.add("old", 8, 1, OLD)
    for meet in (lambda: pool.leave_out("old", OLD), lambda: inspected(gpus=1)):
        with pytest.raises(casn.InputError, match=f"The node old .*{OLD}"):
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
    assert f"GPU 1 of {node} cannot be opened" in caplog.text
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


@pytest.mark.parametrize("full", [{0}, {0, 1}])
def test_features_are_computed_as_long_as_one_gpu_works(cluster, monkeypatch, full):
    cluster.add("big", 8, 2)
    pool, free, jobs = inspected(frozen=True, gpus=1), [0, 1], []

    class Actor:
        def __init__(self):
            self.gpu, self.embed = free.pop(0), self

        def remote(self, shard, weights):
            refusal = features._Refusal(Gpu("big", "big", str(self.gpu)), "full", unusable=False)
            jobs.append((shard, refusal if self.gpu in full else "features"))
            return len(jobs) - 1

    fake = {"wait": lambda refs, **_: (refs[:1], []), "kill": lambda actor: free.append(actor.gpu)}
    monkeypatch.setattr(features, "ray", SimpleNamespace(**fake, get=jobs.__getitem__))
    results = features._embed_all(Actor, list(range(9)), [], pool)
    if len(full) == 2:
        with pytest.raises(OSError, match="No GPU could compute features; GPU 1 of big said: full"):
            list(results)
    else:
        assert sorted(results) == [(shard, "features") for shard in range(9)]
        assert len(jobs) == 10


@pytest.mark.parametrize(("autoscaler", "hired"), [(False, 4), (True, 8)])
def test_computing_features_asks_an_autoscaler_for_more(cluster, monkeypatch, autoscaler, hired):
    monkeypatch.setattr(nodes, "autoscales", lambda: autoscaler)
    cluster.add("first", 4, 1)
    actors = []

    def hire():
        actors.append(SimpleNamespace(embed=SimpleNamespace(remote=lambda shard, _: shard)))
        return actors[-1]

    fake = {"wait": lambda refs, **_: (refs, []), "get": lambda shard: (shard, "features")}
    monkeypatch.setattr(features, "ray", SimpleNamespace(**fake, kill=lambda actor: None))
    assert len(list(features._embed_all(hire, list(range(20)), [], inspected(frozen=True)))) == 20
    assert len(actors) == hired


def test_a_gpu_in_exclusive_mode_gets_one_worker_and_the_heads_keep_the_cpus(cluster):
    cluster.add("big", 64, 2, Hardware("A100", "bf16", exclusive=True))
    pool = inspected(frozen=True)
    assert (pool.backbone_slots, pool.slots) == (2, 64)


@pytest.mark.parametrize(("precision", "warned"), [("bf16", True), ("fp32", False)])
def test_an_old_gpu_that_would_compute_features_in_bf16_is_named(
    cluster, monkeypatch, caplog, precision, warned
):
    cluster.add("new", 4, 1)
    cluster.add("old", 4, 1, Hardware("V100", "fp32"))
    monkeypatch.setattr(features, "ray", SimpleNamespace(remote=lambda **_: str, put=str))
    monkeypatch.setattr(features, "feature_progress", lambda *_: nullcontext())
    monkeypatch.setattr(features, "_embed_all", lambda *_: [])
    cache = SimpleNamespace(missing=lambda: ["shard"])
    features.fill_cache(cache, None, precision, inspected(frozen=True))
    assert ("V100" in caplog.text, "H100" in caplog.text) == (warned, False)
