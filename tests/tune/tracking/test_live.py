"""The runs of trials that have not ended."""

import json
import random
from dataclasses import replace

import pytest
import torch
from mlflow import MlflowClient
from mlflow.entities import ViewType

import casn
from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record, read_trial, trial_path
from analysis.record.sweep import Record
from tune.events import Listener, TrialResult
from tune.execution.local import LocalExecutor
from tune.sweep import prepare
from tune.tracking import callback
from tune.tracking.callback import MlflowCallback
from tune.tracking.sync import MlflowSync, sync


@pytest.fixture
def trial(small, run_here, tmp_path, monkeypatch):
    """The one trial of the sweep in `tmp_path`, evaluated at the steps 0, 5 and 10."""
    monkeypatch.setattr(callback, "LIVE_SECONDS", 0)
    monkeypatch.setattr(callback, "ROUND_SECONDS", 0.02)
    spec = small(algorithms="casn-irm", search__trials=1, tracking__log_models=False)
    (ran,) = run_here(spec, tmp_path)
    return ran


def unstarted(folder):
    return Record(folder, read_record(folder).manifest, [])


def attempt(trial, evaluations, later=0.0):
    """As another attempt reports it, `later` seconds after the one on record."""
    times = [when + later for when in trial.times]
    return replace(trial, steps=trial.steps[:evaluations], times=times)


def seen(folder, view=ViewType.ALL):
    """The status of each run but the summary, and its points of bound/m."""
    client = MlflowClient(f"{sqlite_uri(folder / 'mlflow.db')}?timeout=31")
    experiment = client.get_experiment_by_name("small")
    runs = client.search_runs([experiment.experiment_id], run_view_type=view) if experiment else []
    return [
        (run.info.status, sorted((p.step, p.value) for p in history))
        for run in runs
        if "casn.summary" not in run.data.tags
        for history in [client.get_metric_history(run.info.run_id, "bound/m")]
    ]


def curve(trial, evaluations=3):
    return list(zip(trial.steps, trial.metrics["bound/m"], strict=True))[:evaluations]


def test_points_arrive_while_it_trains(small, wait_until, tmp_path, monkeypatch):
    monkeypatch.setattr(callback, "LIVE_SECONDS", 0)
    monkeypatch.setattr(callback, "ROUND_SECONDS", 0.02)
    spec = small(algorithms="casn-irm", search__trials=1, tracking__log_models=False)
    pending = []

    class Watcher(Listener):
        def on_evaluation(self, trial, index):
            wait_until((tmp_path / "mlflow.json").exists)
            wait_until(lambda: seen(tmp_path) == [("RUNNING", curve(trial, index + 1))], 30)
            pending.append(casn.load_results(tmp_path / "mlflow.db").trials.empty)

    prepare(spec, tmp_path, (), None, None).run_on(
        LocalExecutor(torch.device("cpu")),
        lambda _, queue: [MlflowCallback(queue.record, None), Watcher()],
    )
    (path,) = tmp_path.glob("trials/*")
    assert seen(tmp_path) == [("FINISHED", curve(read_trial(path)))]
    assert pending == [True] * 3
    assert casn.load_results(tmp_path / "mlflow.db").complete


def test_a_short_trial_has_no_run_until_it_ends(trial, wait_until, tmp_path, monkeypatch):
    monkeypatch.setattr(callback, "LIVE_SECONDS", 3600)
    live = MlflowCallback(unstarted(tmp_path), None)
    live.on_trial_start(trial)
    live.on_evaluation(trial, 0)
    with live:
        wait_until((tmp_path / "mlflow.json").exists)
        assert seen(tmp_path) == []
        live.on_trial_end(TrialResult(trial))
        live.on_sweep_end()
    assert seen(tmp_path) == [("FINISHED", curve(trial))]


def test_a_lost_worker_and_an_interrupt_stop_the_run(trial, wait_until, tmp_path):
    def interrupted():
        with MlflowCallback(unstarted(tmp_path), None) as live:
            wait_until((tmp_path / "mlflow.json").exists)
            live.on_trial_start(trial)
            live.on_evaluation(trial, 0)
            wait_until(lambda: seen(tmp_path) == [("RUNNING", curve(trial, 1))], 30)
            live.on_trial_lost(trial)
            wait_until(lambda: seen(tmp_path) == [("KILLED", curve(trial, 1))], 30)
            live.on_trial_start(trial)
            live.on_evaluation(attempt(trial, 2, later=60), 1)
            wait_until(lambda: seen(tmp_path) == [("RUNNING", curve(trial, 2))], 30)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert seen(tmp_path) == [("KILLED", curve(trial, 2))]


def test_a_sync_stops_the_run_that_a_killed_driver_left(trial, tmp_path):
    record = unstarted(tmp_path)
    MlflowSync(tmp_path, record.manifest, None).runs.put_live(attempt(trial, 2))
    assert seen(tmp_path) == [("RUNNING", curve(trial, 2))]
    assert sync(record, None).runs.ended == {}
    assert seen(tmp_path) == [("KILLED", curve(trial, 2))]


def test_an_unfinished_run_as_4239641_tagged_it_goes_on(trial, tmp_path):
    record = unstarted(tmp_path)
    mirror = MlflowSync(tmp_path, record.manifest, None)
    tags = {"casn.sweep": record.manifest.id, "mlflow.casn.live": trial.key}
    run = mirror.client.create_run(mirror.experiment.id, tags=tags).info.run_id
    assert casn.load_results(tmp_path / "mlflow.db").trials.empty
    assert sync(read_record(tmp_path), None).runs.ended == {trial.key: run}
    assert seen(tmp_path) == [("FINISHED", curve(trial))]


@pytest.mark.parametrize("seed", range(2))
def test_no_kill_or_lost_answer_doubles_a_run_or_a_point(seed, trial, tmp_path, monkeypatch):
    rng, record = random.Random(seed), read_record(tmp_path)

    def unanswered(real):
        def call(*given, **named):
            answer = real(*given, **named)
            if rng.random() < 0.4:
                raise ConnectionError
            return answer

        return call

    with monkeypatch.context() as patch:
        for name in ("create_run", "log_batch", "update_run", "set_tag", "log_inputs"):
            patch.setattr(MlflowClient, name, unanswered(getattr(MlflowClient, name)))
        for later in range(1, 4):
            runs = MlflowSync(tmp_path, record.manifest, None).runs
            for evaluations in range(rng.randint(2, 4)):
                runs.put_live(attempt(trial, evaluations, later))
    assert [status for status, _ in seen(tmp_path)] == ["RUNNING"]
    sync(record, None)
    assert seen(tmp_path) == [("FINISHED", curve(trial))]


def test_an_attempt_that_gave_other_figures_leaves_none_of_them(trial, tmp_path):
    record = read_record(tmp_path)
    other = replace(trial, metrics=trial.metrics | {"bound/m": [0.125] * 3})
    MlflowSync(tmp_path, record.manifest, None).runs.put_live(attempt(other, 2))
    sync(record, None)
    assert seen(tmp_path, ViewType.ACTIVE_ONLY) == [("FINISHED", curve(trial))]


def test_a_failure_keeps_its_curves_and_its_retry_the_run(trial, tmp_path, mlflow_runs):
    path = trial_path(tmp_path, trial.key)
    whole, manifest = path.read_text(), read_record(tmp_path).manifest
    MlflowSync(tmp_path, manifest, None).runs.put_live(attempt(trial, 1))
    empty = {"steps": [], "times": [], "scores": {}, "metrics": {}}
    failed = replace(trial, status="failed", error="no room", started=1.0, **empty)
    path.write_text(json.dumps(vars(failed)))
    runs = sync(read_record(tmp_path), None).runs
    assert seen(tmp_path) == [("FAILED", curve(trial, 1))]
    runs.put_live(attempt(trial, 2, later=60))
    assert seen(tmp_path) == [("RUNNING", curve(trial, 2))]
    assert "casn.error" not in mlflow_runs(tmp_path)[1][0].data.tags
    path.write_text(whole)
    sync(read_record(tmp_path), None)
    assert seen(tmp_path) == [("FINISHED", curve(trial))]
