"""Sweeps on a real Ray cluster, which these tests share. It has one logical GPU."""

import json
import os
import signal
import subprocess
import threading

import numpy as np
import pytest
import ray
import torch
import transformers
from PIL import Image

import casn
from casn.data.features import cache_folder


@pytest.fixture(scope="module", autouse=True)
def cluster():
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
        return cell.drop(columns=["test_accuracy", "seconds", "key"])

    assert decisions(scrambled, "c").equals(decisions(true, "c"))
    # The scramble is real: it ruins that cell's score, and steers the cell that trains on it.
    winners = [t.query("selected and test_domain == 'c'").test_accuracy for t in (true, scrambled)]
    assert winners[1].max() < 0.55 < 0.7 < winners[0].min()
    assert not decisions(scrambled, "a").lr.equals(decisions(true, "a").lr)


def test_a_killed_worker_costs_no_trial(small, run_here, outcomes, wait_until, tmp_path):
    spec = small(search__trials=6, train={"steps": 150, "eval_every": 50})

    def kill_a_worker():
        wait_until(lambda: list(tmp_path.glob("ray/trials/*.json")))
        os.kill(workers(tmp_path / "ray")[0]["pid"], signal.SIGKILL)

    killer = threading.Thread(target=kill_a_worker)
    killer.start()
    casn.run_sweep(spec, tmp_path / "ray")
    killer.join()
    run_here(spec, tmp_path / "loop")
    assert outcomes(tmp_path / "ray") == outcomes(tmp_path / "loop")


def test_a_trial_that_raises_gives_status_1(cli, small, tmp_path):
    space = {"batch_size": [8, 10**15]}
    spec = small(algorithms="erm", search={"method": "grid"}, space=space)
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    result = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out")
    assert result.status == 1
    assert "erm/c/seed0/trial1 failed: MemoryError" in result.err
    assert "Provisional: erm on c (seed 0: of 2 planned, 1 failed)" in result.out


def test_the_command_joins_a_cluster_and_takes_shares_of_its_gpu(
    cluster, casn_command, small, tmp_path
):
    (tmp_path / "spec.yaml").write_text(small(resources={"gpus": 0.5}).model_dump_json())
    command = [casn_command, "sweep", "spec.yaml", "--address", cluster.address_info["gcs_address"]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("## small")
    assert "casn-irm/c/seed0 done: best validation accuracy" in result.stderr
    assert "small: 4 of 4 trials finished" in result.stderr
    assert {worker["gpus"] for worker in workers(tmp_path / "runs" / "small")} == {0.5}
    assert ray.get(ray.remote(lambda: "still up").remote()) == "still up"
    with pytest.raises(casn.InputError, match="Ray's largest node has 1 GPUs"):
        casn.run_sweep(small(resources={"gpus": 2}), tmp_path / "greedy")


def test_an_image_folders_features_are_computed_once(small, tmp_path, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))
    rng = np.random.default_rng(0)
    for domain in "abc":
        for name, colour in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
            (folder := tmp_path / "images" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.integers(100, size=(16, 16, 3)) + colour
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")

    def save_backbone(seed):
        torch.manual_seed(seed)
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        transformers.ResNetModel(config).save_pretrained(tmp_path / "net")
        transformers.ViTImageProcessor().save_pretrained(tmp_path / "net")

    save_backbone(0)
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
    torn.write_bytes(whole[:200])
    with pytest.raises(casn.InputError, match=r"red/0\.png cannot be read as an image"):
        casn.run_sweep(spec, tmp_path / "third")
    torn.write_bytes(whole)
    save_backbone(1)
    with pytest.raises(casn.InputError, match=r"model\.backbone differs .* in its weights"):
        casn.run_sweep(spec, tmp_path / "first")
