"""Sweeps on a real Ray cluster whose nodes come and go. Its head runs no trials."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
from PIL import Image
from ray.cluster_utils import Cluster

import casn
from casn._shadowing import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_report")]
LOGICAL_GPUS = {"LOGICAL_GPUS": "1"}
MOODY = """
import ctypes, os, signal, sys, time
import casn, torch

class Moody(casn.Algorithm):
    hyperparameters = [casn.Hyperparameter(name="mood", default=0)]

    def update(self, x, y, step):
        mood = MOODS[self.hparams["mood"]]
        if mood == "leaks" and not step:
            torch.leak = b"x" * 1200 * 2**20
        if mood == "is greedy":
            torch.empty(2**60, dtype=torch.uint8)
        if mood == "segfaults":
            ctypes.string_at(0)
        if mood == "hangs":
            open(PLACE + "/hung", "w").close()
            os.kill(os.getpid(), signal.SIGSTOP)
        if mood == "exits":
            print("no licence", file=sys.stderr, flush=True)
            os._exit(3)
        if mood == "dawdles":  # For as long as the test wants.
            if step:  # On a busy machine, step 0 can outlast the time that a trial has to save.
                open(PLACE + "/running", "w").close()
            time.sleep(0.2 * os.path.exists(PLACE + "/slow"))
        if mood == "fills gpu 0" and os.environ["CUDA_VISIBLE_DEVICES"] == "0":
            raise torch.OutOfMemoryError("CUDA out of memory")
        (loss := torch.nn.functional.cross_entropy(self.predict(x).mT, y)).backward()
        for one in self.parameters():  # torch.optim would cost each worker seconds to import.
            one.data, one.grad = one.data - 0.01 * one.grad, None
        return {"loss": loss}
"""
MOODS = (
    "calm",
    "leaks",
    "rests",
    "is greedy",
    "segfaults",
    "hangs",
    "exits",
    "dawdles",
    "fills gpu 0",
)


@pytest.fixture(scope="module")
def head():
    # With shutdown_at_exit, only the main thread could add nodes.
    cluster = Cluster(
        initialize_head=True,
        shutdown_at_exit=False,
        head_node_args={"num_cpus": 0, "include_dashboard": False},
    )
    with contextlib.chdir("/"):  # Workers would take our packages from the working folder.
        ray.init(address=cluster.address, log_to_driver=False)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def cluster(head):
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node)


@pytest.fixture
def moody(small, tmp_path):
    """Makes the spec of a grid over some moods, which run in the order of MOODS."""
    (tmp_path / "moody.py").write_text(f"PLACE, MOODS = {str(tmp_path)!r}, {MOODS}\n{MOODY}")
    settings = {
        "algorithms": f"{tmp_path}/moody.py:Moody",
        "search": {"method": "grid"},
        "tracking": {"log_models": False},
    }
    return lambda moods, **changes: small(
        **settings, space={"mood": list(map(MOODS.index, moods))}, **changes
    )


def trials(folder):
    stored = [json.loads(path.read_text()) for path in folder.glob("trials/*.json")]
    return sorted(stored, key=lambda trial: trial["index"])


def stopped_workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() == psutil.STATUS_STOPPED)
    return found


def test_a_request_that_no_node_fits_is_an_error_and_not_a_wait(cluster, small, tmp_path, caplog):
    caplog.set_level("INFO")
    with pytest.raises(casn.InputError, match=r" 0 CPUs.*--wait-for-nodes"):
        casn.run_sweep(small(), tmp_path)
    with pytest.raises(casn.InputError, match=r"resources\.gpus"):
        casn.run_sweep(small(resources={"gpus": 2}), tmp_path, wait_for_nodes=float("inf"))
    assert "Waiting" not in caplog.text
    with pytest.raises(casn.InputError, match=" 0 CPUs"):
        casn.run_sweep(small(), tmp_path, wait_for_nodes=1)
    assert "Waiting" in caplog.text


def test_a_growing_cluster_is_awaited_and_its_gpus_are_shared_without_excess(
    cluster, moody, wait_until, tmp_path, monkeypatch
):
    def grow():
        wait_until(lambda: "PENDING" in str(ray.util.placement_group_table()))  # Our demand.
        cluster.add_node(
            num_cpus=4, num_gpus=1, env_vars=LOGICAL_GPUS | {"CUDA_VISIBLE_DEVICES": "5"}
        )
        wait_until((tmp_path / "running").exists)
        cluster.add_node(
            num_cpus=1, num_gpus=1, env_vars=LOGICAL_GPUS | {"CUDA_VISIBLE_DEVICES": "7"}
        )
        wait_until(lambda: len({t["worker"]["pid"] for t in trials(tmp_path / "out")}) == 3)
        (tmp_path / "slow").unlink()

    monkeypatch.setenv("KUBERAY_GEN_RAY_START_CMD", "ray start --head")  # As on an autoscaler's.
    (tmp_path / "slow").touch()
    grower = threading.Thread(target=grow)
    grower.start()
    spec = moody(["dawdles"], seeds=range(80), resources={"gpus": 0.5}, keep="none")
    assert casn.run_sweep(spec, tmp_path / "out", wait_for_nodes=60).complete
    grower.join()
    ran, most = trials(tmp_path / "out"), Counter()
    for trial in ran:
        device, moment = trial["worker"]["gpu_ids"], trial["times"][1]
        beside = [t for t in ran if t["worker"]["gpu_ids"] == device]
        at_once = sum(t["times"][0] <= moment <= t["times"][-1] for t in beside)
        most[device] = max(most[device], at_once)
    assert most == {"5": 2, "7": 1}  # The second node has CPUs for only one.
    assert len({(t["worker"]["node"], t["worker"]["gpu_ids"]) for t in ran}) == 2


def test_trials_that_leak_crash_or_hang_cost_only_their_workers(
    cluster, moody, wait_until, tmp_path, monkeypatch
):
    def clock():  # An hour passes as the trial hangs.
        return time.monotonic() + 3600 * (tmp_path / "hung").exists()

    monkeypatch.setattr(
        "tune.execution.retries.time", SimpleNamespace(monotonic=clock, time=time.time)
    )
    cluster.add_node(num_cpus=1)
    spec = moody(MOODS[:7], recovery={"time_limit": 1000, "retries": 0})
    assert not casn.run_sweep(spec, tmp_path / "out").complete
    calm, leak, rest, greedy, segfault, hung, gone = ran = trials(tmp_path / "out")
    assert [trial["status"] for trial in ran] == ["finished"] * 3 + ["failed"] * 4
    first, same, second, still = (one["worker"]["pid"] for one in (calm, leak, rest, greedy))
    assert first == same != second == still
    assert re.search("memory.*batch_size", greedy["error"])
    assert re.search("Segmentation fault.*moody.py", segfault["error"])
    assert re.search("recovery.time_limit.*1000", hung["error"])
    assert re.search("os._exit.*no licence", gone["error"])
    crash_log, exit_log = (re.search(r"/\S+\.err", one["error"])[0] for one in (segfault, gone))
    assert "no licence" in Path(exit_log).read_text()
    assert greedy["worker"]["log"].endswith(".err")
    assert greedy["worker"]["log"] != crash_log  # That worker was replaced too.
    wait_until(lambda: not stopped_workers(), seconds=60)


def test_with_one_of_two_gpus_failing_all_30_trials_finish(cluster, moody, tmp_path):
    cluster.add_node(num_cpus=2, num_gpus=2, env_vars=LOGICAL_GPUS)
    spec = moody(["fills gpu 0"], seeds=range(30), resources={"gpus": 1})
    assert casn.run_sweep(spec, tmp_path / "out").complete
    assert Counter(trial["worker"]["gpu_ids"] for trial in trials(tmp_path / "out")) == {"1": 30}


def test_an_old_gpu_in_exclusive_mode_gets_one_trial_and_a_warning_of_bf16(
    cluster, small, tmp_path, caplog
):
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$*" in *--query-gpu=compute_mode*) echo Exclusive_Process; esac'
    )
    program.chmod(0o755)
    old = {"GPU_PRECISION": "fp32", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    cluster.add_node(num_cpus=2, num_gpus=1, env_vars=LOGICAL_GPUS | old)
    for domain, label, i in ((d, c, i) for d in "abc" for c in "xy" for i in range(5)):
        (folder := tmp_path / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (ord(domain), ord(label), i)).save(folder / f"{i}.png")
    spec = small(
        dataset=tmp_path / "images",
        algorithms=["erm"],
        search__trials=1,
        keep="none",
        model={"backbone": "convnet-tiny"},
        train={"steps": 1, "precision": "bf16"},
        space__batch_size=2,
        resources={"gpus": 0.25},
    )
    assert casn.run_sweep(spec, tmp_path / "out").complete
    workers = [trial["worker"] for trial in trials(tmp_path / "out")]
    warned = sum("train.precision" in message for message in caplog.messages)
    assert ([one["gpus"] for one in workers], warned) == ([1], 1)


def test_a_gpu_that_torch_cannot_use_stops_the_sweep_before_it_trains(cluster, small, tmp_path):
    node = cluster.add_node(num_cpus=1, num_gpus=1, env_vars={"CUDA_VISIBLE_DEVICES": "99"})
    fault = rf"{node.node_id[:8]}.*GPU.*torch"
    with pytest.raises(casn.InputError, match=fault):
        casn.run_sweep(small(resources={"gpus": 1}), tmp_path)
    assert not trials(tmp_path)


def test_a_preemption_uses_up_no_retry_and_an_interrupt_saves_the_trial_and_frees_the_cluster(
    cluster, moody, run_here, outcomes, wait_until, tmp_path, monkeypatch, request, caplog
):
    def disturb():
        wait_until((running := tmp_path / "running").exists)
        cluster.remove_node(node, allow_graceful=True)  # SIGTERM, as from Slurm or Kubernetes.
        wait_until(lambda: "pre-empted" in caplog.text)
        running.unlink()
        cluster.add_node(num_cpus=1)
        wait_until(running.exists)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts a background job with SIGINT ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr("tune.execution.on_ray.WORTH_SAVING_SECONDS", 0)
    node = cluster.add_node(num_cpus=1)
    (tmp_path / "slow").touch()
    spec = moody(["dawdles"], train__steps=300, recovery__retries=0)
    threading.Thread(target=disturb, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        casn.run_sweep(spec, tmp_path / "out")
    wait_until(lambda: ray.available_resources().get("CPU") == 1, seconds=60)

    (tmp_path / "slow").unlink()
    (resumed,) = run_here(spec, tmp_path / "out")
    run_here(spec, tmp_path / "calm")
    assert resumed.worker["resumed_at"] > 0
    assert outcomes(tmp_path / "out") == outcomes(tmp_path / "calm")
    assert not (tmp_path / "out/snapshots").exists()


def test_a_node_without_our_version_the_data_or_the_folder_is_named(
    cluster, small, cli, table_file, wait_until, unavailable, tmp_path
):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        unavailable("needs the right to make a mount namespace")
    for package in ("casn", "tune", "analysis"):
        shutil.copytree(ROOT / package, tmp_path / "old" / package)
    (tmp_path / "old/tune/extra.py").write_text("OLD = True")
    (disk := tmp_path / "disk").mkdir()
    data = shutil.copy(table_file, disk)
    (tmp_path / "spec.yaml").write_text(small(dataset=data).model_dump_json())
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', disk]
    node = psutil.Popen(
        [*hiding, *start, f"--address={cluster.address}"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "old")},
        cwd="/",
    )
    try:
        wait_until(lambda: ray.cluster_resources().get("CPU"))
        (name,) = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        result = cli("sweep", tmp_path / "spec.yaml", "--out", disk / "out", "--submitted")
    finally:
        node.terminate()
        node.wait()
    assert result.status == 2
    for named in ("version", data, f"{disk}/out"):
        assert re.search(f"{name[:8]}.*{re.escape(named)}", result.err)
    assert not trials(disk / "out")


def test_no_more_trials_run_at_once_than_memory_allows(cluster, moody, tmp_path, caplog):
    caplog.set_level("INFO")
    cluster.add_node(num_cpus=3, memory=800 * 10**6)
    assert casn.run_sweep(moody(["calm", "rests", "dawdles"]), tmp_path / "out").complete
    assert len({trial["worker"]["pid"] for trial in trials(tmp_path / "out")}) == 1
    assert re.search(r"memory for 1 .* 3\b", caplog.text)
