"""Bad GPUs. A stand-in for Ray places and ends the trials of the real dispatcher at random."""

import itertools
import random
from collections import Counter, deque
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from analysis.record.schema import Trial
from casn.models.device import UnusableGpuError, is_gpu_fault, open_gpu
from tune.events import Listener, TrialResult
from tune.execution.gpus import Capacity, Gpu, GpuHealth
from tune.execution.retries import Dispatcher, GpuFault, Heartbeat, Worker
from tune.search.queue import TrialRequest
from tune.spec.schema import RecoverySection


@pytest.fixture
def simulate(monkeypatch):
    """Runs 30 trials, of which `fails(index, gpu)` meet a fault. Gives the ends and the faults."""

    def run(gpus, shares, fails, order):
        cell = {"row": "erm", "train_domains": "a", "test_domains": "b", "seed": 0, "hparams": {}}
        waiting = deque(
            TrialRequest(
                Trial(
                    key=f"k{i}",
                    index=i,
                    selection="training-domain",
                    metric="accuracy",
                    tie_tolerance=0,
                    **cell,
                )
            )
            for i in range(30)
        )
        queue = SimpleNamespace(take=lambda: waiting.popleft() if waiting else None)
        ended, faults, listener, rng = [], [], Listener(), random.Random(order)
        listener.on_trial_end = lambda result: ended.append(result.trial)
        dispatcher = Dispatcher(queue, RecoverySection(retries=0), listener)
        capacity, tickets = Capacity(gpus * shares, {"n": gpus}), map(str, itertools.count())
        free = list(itertools.product(range(gpus), range(shares)))
        monkeypatch.setattr("ray.kill", free.append)
        running = []
        for _ in range(3000):
            while free and (request := dispatcher.hand_out(ticket := next(tickets))):
                place = free.pop(rng.randrange(len(free)))
                worker = Worker(place, "n", "host", None, Gpu("n", "host", str(place[0])))
                dispatcher.began(ticket)
                dispatcher.hear(ticket, Heartbeat(worker, None))
                running.append((ticket, request.trial, worker))
            if not running:
                assert sorted(trial.index for trial in ended) == list(range(30))
                return ended, faults
            ticket, trial, worker = running.pop(rng.randrange(len(running)))
            if fails(trial.index, worker.actor[0]):
                faults.append((trial.index, worker.actor[0]))
                result = TrialResult(replace(trial, status="failed"))
                dispatcher.move(ticket, GpuFault(worker, result))
            else:
                dispatcher.settle(ticket, TrialResult(trial))
                free.append(worker.actor)
            dispatcher.review_gpus(capacity)
        pytest.fail("the sweep does not end")

    return run


def failed(ended):
    return {trial.index for trial in ended if trial.status == "failed"}


@pytest.mark.parametrize(("gpus", "shares", "bad"), [(2, 1, 1), (2, 4, 1), (8, 1, 6)])
def test_bad_gpus_fail_no_trial_and_are_left_alone(simulate, gpus, shares, bad):
    for order in range(50):
        ended, faults = simulate(gpus, shares, lambda trial, gpu: gpu < bad, order)
        assert not failed(ended)
        assert max(Counter(gpu for _, gpu in faults).values()) <= 2 * shares


def test_a_bad_gpu_is_named_once(simulate, caplog):
    simulate(2, 1, lambda trial, gpu: gpu == 1, 0)
    (message,) = caplog.messages
    assert "GPU 1 of host" in message


@pytest.mark.parametrize(("gpus", "shares"), [(1, 1), (1, 4), (2, 1), (2, 4), (8, 1)])
@pytest.mark.parametrize("every", [1, 5])
def test_a_trial_too_large_for_every_gpu_fails_once_and_blames_none(
    simulate, caplog, gpus, shares, every
):
    for order in range(20):
        ended, _ = simulate(gpus, shares, lambda trial, gpu, n=every: trial % n == 0, order)
        assert failed(ended) == set(range(0, 30, every))
    assert not caplog.messages


@pytest.mark.parametrize(("gpus", "shares"), [(2, 1), (2, 4), (4, 2)])
def test_large_trials_and_a_bad_gpu_are_told_apart(simulate, gpus, shares):
    for order in range(50):
        ended, _ = simulate(gpus, shares, lambda trial, gpu: gpu == 0 or trial % 3 == 0, order)
        assert failed(ended) == set(range(0, 30, 3))


def test_with_only_bad_gpus_left_the_sweep_stops():
    health, bad, good = GpuHealth(), Gpu("n", "old", "0"), Gpu("m", "spot", "0")
    for key in "ab":
        health.failed("ticket", bad, key)
        health.ended(key, good)
    assert health.to_release(Capacity(2, {"n": 1, "m": 1}), None) == []
    with pytest.raises(OSError, match="GPU 0 of old"):
        health.to_release(Capacity(1, {"n": 1}), None)


@pytest.fixture
def cuda_says(monkeypatch):
    ones = torch.ones

    def arrange(text, build="13.0"):
        def failing(*size, **options):
            if options.get("device") == "cuda":
                raise RuntimeError(text)
            return ones(*size, **options)

        monkeypatch.setattr(torch, "ones", failing)
        monkeypatch.setattr(torch.version, "cuda", build)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)

    return arrange


@pytest.mark.parametrize(
    ("cause", "build", "cure"),
    [
        ("The NVIDIA driver on your system is too old", "13.0", "CUDA 13.0"),
        ("CUDA error: no kernel image is available", "13.0", "model"),
        ("Torch not compiled with CUDA enabled", None, "CUDA$"),
    ],
)
def test_an_unusable_gpu_has_its_cause_and_its_cure(cuda_says, cause, build, cure):
    cuda_says(cause, build)
    with pytest.raises(UnusableGpuError, match=f"{cause}.*{cure}"):
        open_gpu()


@pytest.mark.parametrize(
    "cause",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "CUDA error: uncorrectable ECC error encountered",
        "CUDA error: unspecified launch failure",
    ],
)
def test_a_full_or_broken_gpu_does_not_condemn_its_node(cuda_says, cause):
    cuda_says(cause)
    assert open_gpu().type == "cuda"
    assert is_gpu_fault(RuntimeError(cause))


def test_a_convolution_without_room_is_the_gpus_fault_and_a_wrong_shape_is_not():
    assert is_gpu_fault(
        RuntimeError("GET was unable to find an engine to execute this computation")
    )
    assert is_gpu_fault(RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"))
    assert not is_gpu_fault(RuntimeError("mat1 and mat2 shapes cannot be multiplied"))


@pytest.fixture
def spec(tmp_path):
    for domain, label, i in itertools.product("abc", "xy", range(5)):
        (folder := tmp_path / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (ord(domain), ord(label), i)).save(folder / f"{i}.png")
    (spec := tmp_path / "spec.yaml").write_text(
        "{dataset: images, test_domains: [c], model: {backbone: convnet-tiny}, train: {steps: 1}}"
    )
    return spec


@pytest.mark.parametrize(("native", "warned"), [(False, True), (True, False)])
def test_train_warns_of_emulated_bf16(cli, spec, monkeypatch, native, warned):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_tile": native}, raising=False)
    settings = "train.precision=bf16", "resources.gpus=0", "space.batch_size=2"
    result = cli("train", spec, "--algorithm=erm", *(f"--set={one}" for one in settings))
    assert (result.status, "train.precision" in result.err) == (0, warned)


def test_train_stops_on_an_unusable_gpu_only_if_it_was_asked_for(cuda_says, cli, spec):
    cuda_says("The NVIDIA driver on your system is too old")
    asked = cli("train", spec, "--algorithm=erm", "--set=resources.gpus=1")
    assert (asked.status, asked.out) == (2, "")
    assert "The NVIDIA driver" in asked.err
    unasked = cli("train", spec, "--algorithm=erm")
    assert unasked.status == 0
    assert "The NVIDIA driver" in unasked.err
    assert "CPU" in unasked.err
