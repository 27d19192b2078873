import json
import logging
import os
import random
import re
import shutil
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, ViewType

import casn
from analysis.record.links import read_links
from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record, trial_path
from analysis.record.schema import Trial
from analysis.record.sweep import Record
from casn.algorithms.erm import ERM
from casn.metrics import METRICS
from tune.events import TrialResult
from tune.tracking import callback
from tune.tracking.callback import MlflowCallback
from tune.tracking.runs import SELECTED, as_parameters, curves, key_name
from tune.tracking.store import prepare_store
from tune.tracking.sync import sync

BOUND_TERMS = ["sf", "nc", "m", "risk", "upper", "kl_c", "kl_cbar", "pac_sf", "pac_m"]


@pytest.fixture
def mirrored(run_here, tmp_path):
    """Runs a sweep and mirrors it, in a folder with characters that mean something in a URI."""
    folder = tmp_path / "a b%20c?d#é"

    def run(spec, **options):
        run_here(spec, folder, **options)
        sync(read_record(folder), None)
        return folder

    return run


def count_points(folder):
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        return database.execute(
            "SELECT count(*), count(DISTINCT run_uuid || key || step) FROM metrics"
        ).fetchone()


def test_a_run_has_the_settings_and_the_bound_terms_by_step(small, mirrored, mlflow_runs):
    folder = mirrored(small())
    client, runs = mlflow_runs(folder)
    best = casn.best_config(folder, algorithm="casn")
    (run,) = (r for r in runs if r.info.run_name == f"casn-irm/c/seed0/trial{best.trial}")
    assert run.data.tags["casn.trial"] == best.checkpoint.stem
    assert (run.info.status, run.data.tags["casn.selected"]) == ("FINISHED", "true")
    expected = {"algorithm": "casn-irm", "test_domain": "c", "seed": "0", "exogeneity": "irm"}
    assert expected.items() <= run.data.params.items()
    assert [one.dataset.name for one in run.inputs.dataset_inputs] == ["blobs"]
    assert float(run.data.params["lambda"]) == best.hparams["lambda"]
    assert float(run.data.params["delta"]) == best.hparams["delta"]

    def history(name):
        return {m.step: m.value for m in client.get_metric_history(run.info.run_id, name)}

    for name in ["train/loss", *(f"{p}bound/{t}" for p in ("", "test/") for t in BOUND_TERMS)]:
        assert sorted(history(name)) == [0, 5, 10]
    assert history("val/accuracy")[best.step] == best.val_accuracy
    assert history("test/accuracy")[best.step] == run.data.metrics["selected/test_accuracy"]
    assert run.data.metrics["selected/test_accuracy"] == best.test_accuracy


def test_the_selected_tag_follows_the_winner(small, mirrored, mlflow_runs):
    winners = []
    for trials in (1, 6):
        folder = mirrored(small(search__trials=trials))
        table = casn.load_results(folder).trials
        tagged = [r for r in mlflow_runs(folder)[1] if "casn.selected" in r.data.tags]
        winners.append({run.data.tags["casn.trial"] for run in tagged})
        assert winners[-1] == set(table[table.selected].key)
    assert winners[0] != winners[1]


def test_a_copy_cut_short_is_completed_and_not_doubled(small, mirrored, mlflow_runs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_terminated", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            mirrored(small())
    folder = mirrored(small())
    assert [run.info.status for run in mlflow_runs(folder)[1]] == ["FINISHED"] * 4
    points, distinct = count_points(folder)
    assert points == distinct
    assert count_points(mirrored(small())) == (points, points)


def test_a_retried_trial_keeps_its_run(small, mirrored, mlflow_runs, monkeypatch):
    spec = small(algorithms="erm", search__trials=1)
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda *_: 1 / 0)
        (failed,) = mlflow_runs(mirrored(spec))[1]
    assert failed.info.status == "FAILED"
    assert "ZeroDivisionError" in failed.data.tags["casn.error"]
    (retried,) = mlflow_runs(mirrored(spec))[1]
    assert (retried.info.run_id, retried.info.status) == (failed.info.run_id, "FINISHED")
    assert not {"casn.error", "mlflow.note.content"} & retried.data.tags.keys()
    assert (failed.info.run_name, retried.info.run_name) == (
        "erm/c/seed0/trial0 (failed)",
        "erm/c/seed0/trial0",
    )


def test_a_retry_that_overtakes_the_backlog_gets_its_scores(
    small, run_here, mlflow_runs, tmp_path, monkeypatch
):
    spec = small(algorithms="erm", search__trials=1)
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda *_: 1 / 0)
        run_here(spec, tmp_path)
    record = read_record(tmp_path)
    late = MlflowCallback(record, None)
    (retried,) = run_here(spec, tmp_path)
    record.add(retried)
    with late:
        late.on_trial_end(TrialResult(retried))
        late.on_sweep_end()
    (run,) = mlflow_runs(tmp_path)[1]
    assert run.data.metrics["selected/step"] in (0, 5, 10)


@pytest.mark.parametrize("change", [{}, {"space__erm": {"lr": 0.5}}])
def test_a_redone_row_has_one_active_run_per_trial(small, mirrored, mlflow_runs, change):
    mirrored(small())
    folder = mirrored(small(**change), redo="erm")
    _, runs = mlflow_runs(folder, view=ViewType.ACTIVE_ONLY)
    keys = sorted(run.data.tags["casn.trial"] for run in runs)
    assert keys == sorted(casn.load_results(folder).trials.key)
    assert len(set(count_points(folder))) == 1
    assert casn.load_results(folder / "mlflow.db").trials.equals(casn.load_results(folder).trials)


def test_a_moved_or_lost_store_is_repaired(
    cli, small, mirrored, brief_report, mlflow_runs, tmp_path
):
    folder = Path(shutil.move(mirrored(small()), tmp_path / "moved"))
    for _ in ("moved", "lost"):
        assert cli("sync", folder).status == 0
        client, runs = mlflow_runs(folder)
        (summary,) = client.search_runs([runs[0].info.experiment_id], "tags.casn.summary = 'true'")
        names = [file.path for file in client.list_artifacts(summary.info.run_id)]
        assert (len(runs), names) == (4, ["report.html", "table.csv", "table.md"])
        assert list(tmp_path.iterdir()) == [folder]
        (folder / "mlflow.db").unlink()


@pytest.mark.slow
def test_a_server_that_hangs_does_not_hold_back_the_report(
    small, run_here, brief_report, tmp_path, caplog, monkeypatch
):
    run_here(small(algorithms="erm"), tmp_path)
    monkeypatch.setattr(callback, "PARTING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert casn.run_sweep(small(algorithms="erm"), tmp_path, tracking_uri=uri).complete
        assert (tmp_path / "report.html").exists()
        assert "casn sync" in caplog.text
    for thread in threading.enumerate():
        if thread.name == "casn-mlflow":
            thread.join()


def test_links_and_winners_follow_a_running_sweep(
    small, run_here, mlflow_runs, wait_until, tmp_path, monkeypatch
):
    monkeypatch.setattr(callback, "LINKS_SECONDS", 0.05)
    trials = run_here(small(search__trials=5), tmp_path, workers=4)
    record = Record(tmp_path, read_record(tmp_path).manifest, [])
    with MlflowCallback(record, None) as live:
        for count, trial in enumerate(trials, 1):
            record.add(trial)
            live.on_trial_end(TrialResult(trial))
            wait_until(lambda: not live.backlog)
            runs = {run.data.tags["casn.trial"]: run for run in mlflow_runs(tmp_path)[1]}
            winners = (record.rule.select(cell.values()) for cell in record.cells.values())
            tagged = {key for key, run in runs.items() if "casn.selected" in run.data.tags}
            assert (len(runs), tagged) == (count, {one.trial.key for one in winners if one})
        ids = {key: run.info.run_id for key, run in runs.items()}
        wait_until(lambda: read_links(tmp_path).runs == ids)
        live.on_sweep_end()


def test_a_store_deleted_during_a_sweep_gets_all_runs_again(
    small, run_here, mlflow_runs, wait_until, tmp_path
):
    run_here(small(), tmp_path)
    with MlflowCallback(read_record(tmp_path), None) as live:
        wait_until(lambda: not live.backlog)
        (tmp_path / "mlflow.db").unlink()
        live.on_sweep_end()
    assert len(mlflow_runs(tmp_path)[1]) == 4


def test_a_fault_in_the_report_fails_no_sweep(small, run_here, tmp_path, caplog, monkeypatch):
    run_here(small(), tmp_path)
    monkeypatch.setattr("analysis.report.page.html_report", lambda records: 1 / 0)
    assert casn.run_sweep(small(), tmp_path).complete
    assert re.search("report.html.*ZeroDivisionError", caplog.text)
    assert "summary" in read_links(tmp_path).runs


def test_a_new_run_takes_four_calls_and_a_whole_one_none(
    small, run_here, brief_report, tmp_path, monkeypatch
):
    calls, writing = [], ["create_run", "log_batch", "set_terminated", "log_inputs"]

    def spy(name):
        real = getattr(MlflowClient, name)
        return lambda *given, **named: calls.append(name) or real(*given, **named)

    for name in (*writing, "set_tag", "delete_tag", "update_run", "delete_run", "get_run"):
        monkeypatch.setattr(MlflowClient, name, spy(name))
    run_here(small(), tmp_path)
    for _ in range(2):
        sync(read_record(tmp_path), None)
        assert calls == writing * 4


def test_the_report_links_to_the_runs_and_the_summary_holds_it(
    small, run_here, brief_report, mlflow_runs, tmp_path
):
    run_here(small(), tmp_path)
    assert casn.run_sweep(small(), tmp_path).complete
    ids = {run.data.tags["casn.trial"]: run.info.run_id for run in mlflow_runs(tmp_path)[1]}
    (copy,) = tmp_path.glob("mlflow-artifacts/*/artifacts/report.html")
    assert (len(ids), json.loads(copy.read_text())) == (4, ids)


def test_a_copied_folder_keeps_its_artifacts_to_itself(small, mirrored, mlflow_runs, tmp_path):
    folder = mirrored(small(algorithms="erm"))
    sync(read_record(folder), None).put_summary()
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "table.md").write_text("changed")
    sync(read_record(copy), None).put_summary()
    for place in (folder, copy):
        (held,) = place.glob("mlflow-artifacts/*/artifacts/table.md")
        assert held.read_text() == (place / "table.md").read_text()
        assert all(r.info.artifact_uri.startswith(place.as_uri()) for r in mlflow_runs(place)[1])


def test_the_sweeps_metric_names_the_scores_and_picks_the_winners(small, mirrored, mlflow_runs):
    folder = mirrored(small(metric="auroc", search__trials=3))
    client, runs = mlflow_runs(folder)
    for row in ("erm", "casn-irm"):
        best = casn.best_config(folder, algorithm=row)
        (run,) = (r for r in runs if r.data.params["algorithm"] == row and SELECTED in r.data.tags)
        assert run.data.tags["casn.trial"] == best.checkpoint.stem
        stored = json.loads(trial_path(folder, best.checkpoint.stem).read_text())
        curve = client.get_metric_history(run.info.run_id, "test/auroc")
        assert [one.value for one in curve] == stored["scores"]["auroc"]["in"]["c"]
        kinds = "val/", "test/", "selected/val_", "selected/test_"
        assert {kind + name for kind in kinds for name in METRICS} <= run.data.metrics.keys()
        scores = [run.data.metrics[f"selected/{n}"] for n in ("val_auroc", "test_accuracy")]
        assert scores == [best.val_score, best.test_accuracy]
    tags = client.get_experiment_by_name("small").tags
    assert "selected/val_auroc" in tags["mlflow.sharedViewState.casn"]
    here, there = casn.load_results(folder), casn.load_results(folder / "mlflow.db")
    for metric in METRICS:
        assert there.table(metric=metric).to_csv() == here.table(metric=metric).to_csv()


def test_a_score_that_is_undefined_is_left_out():
    scores = {"out": {"a": [None, 0.7]}, "in": {"b": [None, None]}}
    trial = Trial(
        key="k", row="erm", train_domains=["a"], test_domains=["b"], seed=0, index=0, hparams={},
        metric="auroc", steps=[0, 5], times=[1.0, 2.0], scores={"auroc": scores},
        selection="training-domain", tie_tolerance=0,
    )  # fmt: skip
    assert [one for one in curves(trial) if "auroc" in one.name] == [("val/auroc", 0.7, 2000, 5)]


def test_small_numbers_sort_as_text_and_lose_nothing():
    rng = random.Random(0)
    numbers = sorted([0.0, 9e-05, 3e-4, 1.0, *(10 ** rng.uniform(-9, 0.99) for _ in range(300))])
    texts = [as_parameters({"lr": number})["lr"] for number in numbers]
    assert (sorted(texts), list(map(float, texts))) == (texts, numbers)


def test_mlflow_takes_any_name_that_we_make(small, mirrored, mlflow_runs):
    client, (run, *_) = mlflow_runs(mirrored(small(algorithms="erm", search__trials=1)))
    rng = random.Random(0)
    names = {"".join(rng.choices("a./ +é", k=rng.randint(1, 6))) for _ in range(400)} | {"x" * 300}
    made = set(map(key_name, names))
    client.log_batch(run.info.run_id, [Metric(name, 1.0, 0, 0) for name in made])
    assert made <= client.get_run(run.info.run_id).data.metrics.keys()
    assert key_name("test/bound/kl_c.v2") == "test/bound/kl_c.v2"


def test_a_run_that_the_store_refuses_holds_up_no_other(
    cli, small, run_here, brief_report, mlflow_runs, tmp_path
):
    run_here(small(tracking__log_models=False), tmp_path)
    prepare_store(tmp_path / "mlflow.db")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute(
            "CREATE TRIGGER picky BEFORE INSERT ON params WHEN NEW.value = 'erm' "
            "BEGIN SELECT RAISE(ABORT, 'no ERM here'); END"
        )
        refusal = cli("sync", tmp_path)
        statuses = sorted(run.info.status for run in mlflow_runs(tmp_path)[1])
        assert (refusal.status != 0, statuses) == (True, ["FINISHED"] * 2 + ["KILLED"] * 2)
        assert " 2 " in refusal.err
        assert "summary" in read_links(tmp_path).runs
        database.execute("DROP TRIGGER picky")
    assert cli("sync", tmp_path).status == 0
    assert [run.info.status for run in mlflow_runs(tmp_path)[1]] == ["FINISHED"] * 4
    assert len(set(count_points(tmp_path))) == 1


def test_sweeps_can_share_an_experiment(small, run_here, mlflow_runs, tmp_path):
    uri, team = sqlite_uri(tmp_path / "mlflow.db"), "/Shared/our team"
    for seed, name in enumerate(("first", "second")):
        spec = small(name=name, algorithms="erm", seeds=[seed], tracking__experiment=team)
        run_here(spec, tmp_path / name)
        sync(read_record(tmp_path / name), uri)
    names = sorted(run.data.tags["casn.name"] for run in mlflow_runs(tmp_path, team)[1])
    assert names == ["first"] * 2 + ["second"] * 2
    for name in ("first", "second"):
        read = casn.load_results(uri, experiment=f"{team}@{name}")
        assert read.trials.equals(casn.load_results(tmp_path / name, experiment=team).trials)


def test_tracking_leaves_the_process_as_it_was(small, run_here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    run_here(small(algorithms="erm"), tmp_path / "sweep")
    logger = logging.getLogger("mlflow")

    def settings():
        return dict(os.environ), logger.level, [list(one.filters) for one in logger.handlers]

    before = settings()
    record = read_record(tmp_path / "sweep")
    with MlflowCallback(record, None) as live:
        live.on_sweep_end()
    assert len(read_links(tmp_path / "sweep").runs) == 3
    assert (settings(), list(tmp_path.iterdir())) == (before, [tmp_path / "sweep"])
