"""The winners' models, and the final one."""

import shutil

import mlflow
import numpy as np
import pytest
import torch
from mlflow import MlflowClient

import casn
from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record
from tune.driver import default_observers
from tune.events import Listener
from tune.execution.local import LocalExecutor
from tune.sweep import prepare
from tune.tracking.models import log_final_model
from tune.tracking.sync import sync_folder
from tune.tracking.uris import tracking_uri

pytestmark = pytest.mark.usefixtures("brief_report")


@pytest.fixture
def agrees(blobs, monkeypatch):
    """Whether the model that MLflow loads from a folder's store predicts as a checkpoint does."""

    def check(folder, uri, checkpoint):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(read_record(folder)))
        model, x = mlflow.pyfunc.load_model(uri), blobs()["x"]
        assert model.metadata.signature.inputs.inputs[0].shape == (-1, 8)
        expected = casn.load_model(checkpoint).probabilities(x)
        return np.allclose(model.predict(x).filter(like="p:"), expected, atol=1e-6)

    return check


def models(folder):
    """By the key of its run's trial."""
    client = MlflowClient(sqlite_uri(folder / "mlflow.db"))
    found = client.search_logged_models([client.get_experiment_by_name("small").experiment_id])
    keys = [client.get_run(one.source_run_id).data.tags.get("casn.trial") for one in found]
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, found, strict=True))


def run_tracked(spec, folder, watcher):
    """Unlike `run_here`, with MLflow following it."""
    sweep, executor = prepare(spec, folder, (), None, None), LocalExecutor(torch.device("cpu"))
    sweep.run_on(executor, lambda *given: [*default_observers(*given), watcher])


def winners(folder):
    return set(casn.load_results(folder).trials.query("selected").key)


def test_a_finished_sweeps_winners_hold_their_models_and_no_second_copy(
    small, run_here, agrees, tmp_path
):
    run_here(small(), tmp_path)
    casn.run_sweep(small(), tmp_path)
    first = models(tmp_path)
    assert first.keys() == winners(tmp_path)
    best = casn.best_config(tmp_path)
    assert agrees(tmp_path, f"runs:/{best.mlflow_run}/model", best.checkpoint)
    weights = tmp_path.glob("mlflow-artifacts/**/*.safetensors")
    assert {one.stat().st_ino for one in weights} == {
        one.stat().st_ino for one in tmp_path.glob("checkpoints/*")
    }
    shutil.rmtree(tmp_path / "mlflow-artifacts/models" / first[best.checkpoint.stem].model_id)
    sync_folder(tmp_path, None)
    assert [one.model_id for one in models(tmp_path).values()] == [
        one.model_id for one in first.values()
    ]
    assert agrees(tmp_path, first[best.checkpoint.stem].model_uri, best.checkpoint)


def test_a_cells_model_is_there_while_other_trials_train(small, wait_until, agrees, tmp_path):
    early = {}

    class Watcher(Listener):
        def on_trial_start(self, trial):
            if trial.index == 1:
                early.setdefault("first", trial.row)
            if trial.index == 1 and trial.row != early["first"]:
                wait_until(lambda: (tmp_path / "mlflow.json").exists(), 60)
                wait_until(lambda: [m.status for m in models(tmp_path).values()] == ["READY"], 60)
                early["models"] = models(tmp_path)

    run_tracked(small(search__trials=2), tmp_path, Watcher())
    best = casn.best_config(tmp_path, algorithm=early["first"])
    ((key, model),) = early["models"].items()
    assert key == best.checkpoint.stem
    assert models(tmp_path).keys() == winners(tmp_path)
    assert models(tmp_path)[key].model_id == model.model_id
    assert agrees(tmp_path, model.model_uri, best.checkpoint)


def test_a_model_that_fails_while_others_train_is_logged_once_at_the_end(
    small, wait_until, tmp_path, monkeypatch, caplog
):
    finalize, refused = MlflowClient.finalize_logged_model, []

    def fails_once(*arguments):
        if not refused:
            refused.append(True)
            raise OSError("no room")
        return finalize(*arguments)

    class Watcher(Listener):
        ended = 0

        def on_trial_end(self, result):
            self.ended += 1
            if self.ended == 1:
                wait_until(lambda: refused, 60)

    monkeypatch.setattr(MlflowClient, "finalize_logged_model", fails_once)
    run_tracked(small(search__trials=1), tmp_path, Watcher())
    statuses = {key: model.status for key, model in models(tmp_path).items()}
    assert statuses == dict.fromkeys(winners(tmp_path), "READY")
    assert not [one for one in caplog.records if one.levelname == "WARNING"]


def test_a_model_has_its_trials_name_and_scores(small, run_here, blobs, tmp_path):
    np.savez(table := tmp_path / "table.npz", **blobs(("a", "b", "+9.5%")))
    run_here(small(dataset=table, test_domains=["+9.5%"]), folder := tmp_path / "sweep")
    sync_folder(folder, None)
    client = MlflowClient(sqlite_uri(folder / "mlflow.db"))
    for row in ("erm", "casn-irm"):
        best = casn.best_config(folder, algorithm=row)
        model = models(folder)[best.checkpoint.stem]
        assert model.name == f"{row}_+9_5__seed0_trial{best.trial}"
        scores = {one.key: one.value for one in model.metrics}
        assert scores["selected/val_accuracy"] == best.val_accuracy
        assert scores["selected/test_accuracy"] == best.test_accuracy
        assert len(client.get_metric_history(best.mlflow_run, "selected/val_accuracy")) == 1


def test_a_beaten_winner_loses_its_model_unless_it_is_registered(small, run_here, tmp_path):
    space = {"space__lr": [1e-9], "search": {"method": "grid"}}
    run_here(small(**space), tmp_path)
    sync_folder(tmp_path, None)
    (key, model), _ = (before := models(tmp_path)).items()
    client = MlflowClient(sqlite_uri(tmp_path / "mlflow.db"))
    client.create_registered_model("mine")
    client.create_model_version("mine", model.artifact_location, model.source_run_id)
    run_here(small(**space | {"space__lr": [1e-9, 1e-2]}), tmp_path)
    sync_folder(tmp_path, None)
    assert not winners(tmp_path) & before.keys()
    assert models(tmp_path).keys() == winners(tmp_path) | {key}
    weights = tmp_path.glob("mlflow-artifacts/**/*.safetensors")
    assert {one.stem for one in weights} == winners(tmp_path) | {key}


@pytest.mark.parametrize(
    ("settings", "stop_after"),
    [({"tracking__log_models": False}, None), ({"keep": "none"}, None), ({}, 1)],
    ids=["turned off", "no checkpoint", "no final winner"],
)
def test_no_model_is_logged(settings, stop_after, small, run_here, tmp_path):
    run_here(small(algorithms="erm", **settings), tmp_path, stop_after=stop_after)
    sync_folder(tmp_path, None)
    assert (len(winners(tmp_path)), models(tmp_path)) == (1, {})


def test_a_damaged_checkpoint_costs_only_its_own_model(small, run_here, tmp_path, caplog):
    run_here(small(), tmp_path)
    damaged = casn.best_config(tmp_path, algorithm="erm").checkpoint
    damaged.write_bytes(b"damaged")
    sync_folder(tmp_path, None)
    assert models(tmp_path).keys() == winners(tmp_path) - {damaged.stem}
    assert damaged.name in caplog.text


def test_a_final_model_is_registered_and_outlasts_a_sync_and_a_move(
    small, run_here, agrees, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder, final = tmp_path / "a sweep", tmp_path / "final.safetensors"
    run_here(small(algorithms="erm"), folder)
    original = casn.best_config(folder).checkpoint
    shutil.copy(original, final)

    def logged(name):
        return log_final_model(read_record(folder), final, {"lr": 1e-5}, {"val": 0.5}, "Why.", name)

    assert agrees(folder, logged(None), final)
    assert [logged("mine"), logged("mine")] == ["models:/mine/1", "models:/mine/2"]
    final.write_bytes(b"overwritten in place")
    moved = folder.rename(tmp_path / "moved")
    sync_folder(moved, None)
    assert agrees(moved, "models:/mine/2", moved / "checkpoints" / original.name)
    assert casn.load_results(moved / "mlflow.db").trials.equals(casn.load_results(moved).trials)
    client = MlflowClient(sqlite_uri(moved / "mlflow.db"))
    run = client.get_run(client.get_model_version("mine", "2").run_id)
    held = run.info.status, run.info.lifecycle_stage, run.data.params, run.data.metrics
    assert held == ("FINISHED", "active", {"lr": "0.00001"}, {"val": 0.5})
    assert sorted(tmp_path.iterdir()) == [final, moved]


def test_a_final_model_that_mlflow_refuses_says_why(small, run_here, tmp_path):
    run_here(small(algorithms="erm"), tmp_path)
    checkpoint = casn.best_config(tmp_path).checkpoint
    with pytest.raises(casn.InputError, match=rf"a/b.*{checkpoint.name}"):
        log_final_model(read_record(tmp_path), checkpoint, {}, {}, "", "a/b")
