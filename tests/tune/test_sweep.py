"""Sweeps on a real Ray cluster, which these tests share. It has one logical GPU.

Each sweep starts workers that import torch, which takes longer than all else in these tests.
"""

import json
import runpy
import socket
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
import transformers
from PIL import Image

import casn
from casn.data.images.feature_cache import cache_folder
from tune.events import Listener
from tune.execution.on_ray import ClusterOptions, RayExecutor
from tune.execution.tuner import ResultCallback
from tune.sweep import prepare

OWN = """
import casn, torch

class Smooth(casn.Algorithm):
    def update(self, x, y, step):
        loss = torch.nn.functional.cross_entropy(self.predict(x).mT, y, label_smoothing=0.1)
        self.descend(loss)
        return {"loss": loss}

def narrow():
    return torch.nn.Conv2d(3, 2, 8, 8)

def wide():
    return torch.nn.Conv2d(3, 12, 8, 8)
"""
WAITING = """
import os, time
import casn

class Waiting(casn.Algorithm):
    def update(self, x, y, step):
        deadline = time.monotonic() + 60
        while step and not os.path.exists(PLACE):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return {}
"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGICAL_GPUS", "1")
        context = ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False)
    yield context
    ray.shutdown()


def workers(folder):
    return [json.loads(path.read_text())["worker"] for path in folder.glob("trials/*.json")]


def test_ray_gives_the_result_of_a_plain_loop_and_holds_few_workers_and_trials(
    small, run_here, outcomes, mlflow_runs, tmp_path, monkeypatch, caplog
):
    remembered, counts, start = weakref.WeakSet(), [], ResultCallback.on_trial_start

    def count(self, trial, **info):
        remembered.add(trial)
        counts.append(len(remembered))
        start(self, trial, **info)

    monkeypatch.setattr("tune.execution.ray_compat.REMEMBERED", 2)
    monkeypatch.setattr(ResultCallback, "on_trial_start", count)
    search = {"method": "tpe", "trials": 7, "early_stopping": True}
    spec = small(exogeneity=["base", "irm", "mmd"], search=search)
    results = casn.run_sweep(spec, tmp_path / "ray")
    run_here(spec, tmp_path / "loop")
    assert set(results.trials.status) == {"finished", "stopped_early"}
    assert outcomes(tmp_path / "ray") == outcomes(tmp_path / "loop")
    for checkpoint in (tmp_path / "loop" / "checkpoints").iterdir():
        twin = tmp_path / "ray" / "checkpoints" / checkpoint.name
        assert twin.read_bytes() == checkpoint.read_bytes()
    assert (tmp_path / "ray" / "table.md").read_text() == str(results)
    assert len(mlflow_runs(tmp_path / "ray")[1]) == len(counts) == 28
    assert len({worker["pid"] for worker in workers(tmp_path / "ray")}) <= 2  # Actors are reused.
    assert max(counts) < 12
    assert f"Ray {ray.__version__}" not in caplog.text  # It has all the internals that we use.


@pytest.mark.slow
def test_the_command_joins_a_cluster_and_takes_shares_of_its_gpu(
    cluster, casn_command, small, tmp_path
):
    spec = small(algorithms="erm", search__trials=1, resources={"gpus": 0.5}, keep="none")
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    command = [casn_command, "sweep", "spec.yaml", "--address", cluster.address_info["gcs_address"]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("## small")
    assert ("2 at a time" in result.stderr, "1 of 1" in result.stderr) == (True, True)
    assert {worker["gpus"] for worker in workers(tmp_path / "runs" / "small")} == {0.5}
    assert ray.get(ray.remote(lambda: "still up").remote()) == "still up"
    with pytest.raises(casn.InputError, match=r"resources\.cpus.* 2 CPUs"):
        casn.run_sweep(small(resources={"cpus": 3}), tmp_path / "greedy")


@pytest.fixture
def on_images(small, brief_report, tmp_path, monkeypatch):
    """Makes the spec of a sweep of red and blue images. Its networks are in the user's own file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))
    Path("own.py").write_text(OWN)
    rng = np.random.default_rng(0)
    for domain in "abc":
        for name, colour in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
            (folder := tmp_path / "images" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.integers(100, size=(16, 16, 3)) + colour
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")
    settings = {
        "dataset": "images",
        "algorithms": ["own:Smooth"],
        "search": {"trials": 1},
        "space": {"lr": 0.01, "batch_size": 2},
        "train": {"steps": 4, "eval_every": 2, "precision": "fp32"},
        "tracking": {"log_models": False},
    }
    return lambda **changes: small(**settings | changes)


@pytest.mark.slow
def test_fine_tuning_a_users_algorithm_under_leave_one_out(on_images, run_here, outcomes):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    for part in (transformers.ResNetModel(config), transformers.ViTImageProcessor()):
        part.save_pretrained("net")
    model = {"backbone": "hf:./net", "frozen": False, "image_size": 32}
    spec = on_images(model=model, selection="leave-one-domain-out")
    assert casn.run_sweep(spec, "ray").complete
    run_here(spec, "loop")
    assert outcomes("ray") == outcomes("loop")
    (kept,) = Path("ray/checkpoints").iterdir()
    assert kept.read_bytes() == Path("loop/checkpoints", kept.name).read_bytes()
    model = casn.load_model(kept, algorithm=runpy.run_path("own.py")["Smooth"])
    assert len(model.predict("images/c")) == 10
    for key, value in (("model.frozen", True), ("train.augment_validation", True)):
        with pytest.raises(casn.InputError, match=key):
            casn.run_sweep(casn.load_spec(spec, {key: value}), "ray")


@pytest.mark.slow
def test_workers_compute_only_the_features_that_the_cache_lacks(on_images, run_here, outcomes):
    spec = on_images(
        model={"backbone": ["own:narrow", "own:wide"], "frozen": True, "image_size": 16}
    )
    run_here(spec, "loop")
    shards = sorted(cache_folder().glob("*/*.npy"))
    written, lost = [shard.stat().st_mtime_ns for shard in shards], np.load(shards[0])
    shards[0].unlink()  # As if the first sweep had been interrupted.
    assert casn.run_sweep(spec, "ray").complete
    same = [s.stat().st_mtime_ns == time for s, time in zip(shards, written, strict=True)]
    assert same == [False] + [True] * 11
    np.testing.assert_array_equal(np.load(shards[0]), lost)
    assert outcomes("ray") == outcomes("loop")


@pytest.mark.slow
def test_a_long_trial_reports_its_step_and_evaluations_while_it_runs(small, cli, tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING.replace("PLACE", repr(str(tmp_path / "heard"))))
    heard, running = [], []

    class Ear(Listener):
        def on_evaluation(self, trial, index):
            heard.append(trial.steps[index])

        def on_progress(self, trial, host, step):
            running[:] = json.loads(cli("status", tmp_path / "out", "--json").out)["running"]
            if heard and running and running[0]["step"]:
                (tmp_path / "heard").touch()

    spec = small(algorithms=f"{tmp_path}/waiting.py:Waiting", search__trials=1)
    sweep = prepare(spec, tmp_path / "out", (), None, None)
    sweep.run_on(RayExecutor(sweep.spec, ClusterOptions(None, None, False)), lambda *_: [Ear()])
    assert heard == [0, 5, 10]
    assert [(one["step"], one["host"]) for one in running] == [(1, socket.gethostname())]
    assert casn.load_results(tmp_path / "out").complete
