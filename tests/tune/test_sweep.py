"""Sweeps on a real Ray cluster, which these tests share. It has one logical GPU."""

import json
import os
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
from tune.search.space import resolve_rows
from tune.sweep import prepare

LOGICAL_GPUS = Path(__file__).parent / "execution/logical_gpus"
GREEDY = """
import casn

class Greedy(casn.Algorithm):
    def update(self, x, y, step):
        return {"size": len(bytearray(10**15 * (y.shape[1] - 8)))}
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
        patch.setenv("PYTHONPATH", str(LOGICAL_GPUS), prepend=os.pathsep)
        context = ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False)
    yield context
    ray.shutdown()


def workers(folder):
    return [json.loads(path.read_text())["worker"] for path in folder.glob("trials/*.json")]


def test_ray_gives_the_result_of_a_plain_loop(small, run_here, outcomes, mlflow_runs, tmp_path):
    spec = small(exogeneity=["base", "irm", "mmd"], search={"method": "tpe", "trials": 7})
    results = casn.run_sweep(spec, tmp_path / "ray")
    run_here(spec, tmp_path / "loop")
    assert results.complete
    assert outcomes(tmp_path / "ray") == outcomes(tmp_path / "loop")
    for checkpoint in (tmp_path / "loop" / "checkpoints").iterdir():
        twin = tmp_path / "ray" / "checkpoints" / checkpoint.name
        assert twin.read_bytes() == checkpoint.read_bytes()
    assert (tmp_path / "ray" / "table.md").read_text() == str(results)
    assert len(mlflow_runs(tmp_path / "ray")[1]) == 28
    assert len({worker["pid"] for worker in workers(tmp_path / "ray")}) <= 4  # Actors are reused.


@pytest.mark.slow
def test_scrambled_held_out_labels_change_no_proposal_or_selection(small, blobs, tmp_path):
    arrays = blobs()
    held_out = arrays["domain"] == "c"
    arrays["y"][held_out] = np.random.default_rng(0).permutation(arrays["y"][held_out])
    np.savez(tmp_path / "scrambled.npz", **arrays)
    settings = {"test_domains": ["a", "c"], "search": {"method": "tpe", "trials": 9}}
    true = casn.run_sweep(small(**settings), tmp_path / "true").trials
    spec = small(**settings, dataset=tmp_path / "scrambled.npz")
    scrambled = casn.run_sweep(spec, tmp_path / "scrambled").trials

    def decisions(trials, domain):
        cell = trials[trials.test_domain == domain]
        return cell.drop(columns=["test_accuracy", "test_score", "seconds", "key"])

    assert decisions(scrambled, "c").equals(decisions(true, "c"))
    # The scramble is real: it ruins that cell's score, and steers the cell that trains on it.
    winners = [t.query("selected and test_domain == 'c'").test_accuracy for t in (true, scrambled)]
    assert winners[1].max() < 0.55 < 0.7 < winners[0].min()
    assert not decisions(scrambled, "a").lr.equals(decisions(true, "a").lr)


@pytest.mark.slow
def test_a_trial_that_raises_gives_status_1(cli, small, tmp_path):
    (tmp_path / "greedy.py").write_text(GREEDY)
    space = {"batch_size": [8, 9]}
    spec = small(algorithms=f"{tmp_path}/greedy.py:Greedy", search={"method": "grid"}, space=space)
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    result = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out")
    assert result.status == 1
    assert "greedy/c/seed0/trial1 failed: MemoryError" in result.err
    assert "Provisional: greedy on c (seed 0: of 2 planned, 1 failed)" in result.out


@pytest.mark.slow
def test_the_command_joins_a_cluster_and_takes_shares_of_its_gpu(
    cluster, casn_command, small, tmp_path
):
    (tmp_path / "spec.yaml").write_text(small(resources={"gpus": 0.5}).model_dump_json())
    command = [casn_command, "sweep", "spec.yaml", "--address", cluster.address_info["gcs_address"]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("## small")
    assert "Trials run 2 at a time on CPUs, in fp32." in result.stderr  # The GPU's stand-in.
    assert "casn-irm is done: best validation accuracy" in result.stderr
    assert "small: 4 of 4 trials finished" in result.stderr
    assert {worker["gpus"] for worker in workers(tmp_path / "runs" / "small")} == {0.5}
    assert ray.get(ray.remote(lambda: "still up").remote()) == "still up"
    with pytest.raises(casn.InputError, match="Ray's largest node has 2 CPUs"):
        casn.run_sweep(small(resources={"cpus": 3}), tmp_path / "greedy")


@pytest.fixture
def save_backbone(tmp_path):
    """Writes red and blue images to images/, and gives a function that writes a ResNet to net/."""
    rng = np.random.default_rng(0)
    for domain in "abc":
        for name, colour in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
            (folder := tmp_path / "images" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.integers(100, size=(16, 16, 3)) + colour
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")

    def save(seed):
        torch.manual_seed(seed)
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        transformers.ResNetModel(config).save_pretrained(tmp_path / "net")
        transformers.ViTImageProcessor().save_pretrained(tmp_path / "net")

    save(0)
    return save


@pytest.mark.slow
def test_fine_tuning_a_users_algorithm_under_leave_one_out(
    small, save_backbone, run_here, outcomes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "smooth.py").write_text(
        "import casn, torch.nn.functional as F\n"
        "class Smooth(casn.Algorithm):\n"
        "    def update(self, x, y, step):\n"
        "        loss = F.cross_entropy(self.predict(x).mT, y, label_smoothing=0.1)\n"
        "        self.descend(loss)\n"
        "        return {'loss': loss}\n"
    )
    settings = {
        "dataset": "images",
        "model": {"backbone": "hf:./net", "frozen": False},
        "algorithms": ["smooth.py:Smooth"],
        "selection": "leave-one-domain-out",
        "space": {"lr": 0.01, "batch_size": 2},
        "train": {"steps": 4, "eval_every": 2, "precision": "fp32"},
    }
    results = casn.run_sweep(small(**settings), "ray")
    run_here(small(**settings), tmp_path / "loop")
    assert results.complete
    assert "fine-tuned, in fp32" in " ".join(str(results).split())
    assert outcomes("ray") == outcomes("loop")
    (kept,) = (tmp_path / "ray/checkpoints").iterdir()
    assert kept.read_bytes() == (tmp_path / "loop/checkpoints" / kept.name).read_bytes()
    code = resolve_rows(small(**settings))["smooth"].code.algorithm
    assert casn.load_model(kept, algorithm=code)(torch.rand(5, 3, 224, 224)).shape == (5, 2)
    for change, message in (
        ({"model__frozen": True}, "was fine-tuned and is now frozen"),
        ({"train__augment_validation": True}, "augment_validation was false"),
    ):
        with pytest.raises(casn.InputError, match=message):
            casn.run_sweep(small(**settings, **change), "ray")


@pytest.mark.slow
def test_skipped_images_are_in_the_record_and_the_table(small, save_backbone, tmp_path):
    (tmp_path / "images/a/red/0.png").write_bytes(b"no image")
    settings = {"model": {"backbone": "convnet-tiny"}, "data": {"skip_damaged": True}}
    spec = small(dataset=tmp_path / "images", algorithms="erm", search__trials=1, **settings)
    results = casn.run_sweep(spec, tmp_path / "out")
    assert results.complete
    assert "images, without 1 damaged image. Backbone: convnet-tiny, from scratch" in str(results)
    manifest = json.loads((tmp_path / "out/sweep.json").read_text())
    assert manifest["data"]["skipped"] == ["a/red/0.png"]


@pytest.mark.slow
def test_an_image_folders_features_are_computed_once(small, save_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))
    model = {"backbone": f"hf:{tmp_path / 'net'}", "frozen": True}
    spec = small(dataset=tmp_path / "images", model=model, space={"lr": 0.01}, algorithms="erm")
    assert casn.run_sweep(spec, tmp_path / "first").table().loc["erm", "c"] == 100
    shards = sorted(cache_folder().glob("*/*.npy"))
    written = [shard.stat().st_mtime_ns for shard in shards]
    shards[0].unlink()  # As if the first sweep had been interrupted.
    casn.run_sweep(spec, tmp_path / "second")
    same = [s.stat().st_mtime_ns == time for s, time in zip(shards, written, strict=True)]
    assert same == [False] + [True] * 5

    with pytest.raises(casn.InputError, match=r"needs model\.backbone and model\.frozen"):
        casn.run_sweep(small(dataset=tmp_path / "images"), tmp_path / "third")
    torn = tmp_path / "images" / "a" / "red" / "0.png"
    whole = torn.read_bytes()
    torn.write_bytes(whole[:20])
    with pytest.raises(casn.InputError, match=r"cannot be read.*\n  a/red/0\.png"):
        casn.run_sweep(spec, tmp_path / "third")
    torn.write_bytes(whole)
    save_backbone(1)
    with pytest.raises(casn.InputError, match=r"model\.backbone differs .* in its weights"):
        casn.run_sweep(spec, tmp_path / "first")


@pytest.mark.slow
def test_tune_forgets_ended_trials_and_keeps_the_actors_of_waiting_ones(
    small, monkeypatch, tmp_path, caplog
):
    from tune.execution import tuner as execution

    alive, most = weakref.WeakSet(), []
    original = execution.ResultCallback.on_trial_start

    def count(self, trial, **info):
        alive.add(trial)
        most.append(len(alive))
        original(self, trial, **info)

    monkeypatch.setattr("tune.execution.ray_compat.REMEMBERED", 2)
    monkeypatch.setattr(execution.ResultCallback, "on_trial_start", count)
    spec = small(algorithms="erm", search={"trials": 24, "early_stopping": True, "parallel": 2})
    assert set(casn.run_sweep(spec, tmp_path).trials.status) == {"finished", "stopped_early"}
    assert len(most) == 24
    assert "works otherwise" not in caplog.text
    assert max(most) < 12
    assert len({worker["pid"] for worker in workers(tmp_path)}) <= 2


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
