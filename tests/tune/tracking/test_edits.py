"""What a user changes in MLflow stays, and all else still follows the sweep."""

from dataclasses import replace

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

import casn
from analysis.record.links import read_links
from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record
from casn.algorithms.erm import ERM
from tune.tracking.store import prepare_store
from tune.tracking.sync import MlflowSync, sync_folder

pytestmark = pytest.mark.usefixtures("brief_report")
NOTE = "mlflow.note.content"


def client_of(folder):
    return MlflowClient(sqlite_uri(folder / "mlflow.db"))


def experiments(client):
    """The number of runs in each."""
    found = client.search_experiments(ViewType.ALL)
    return {one.name: len(client.search_runs([one.experiment_id])) for one in found}


@pytest.fixture(params=["new", "stored"])
def folder(request, small, run_here, stored, tmp_path):
    """A finished sweep with its runs, of this release or of 4239641."""
    if request.param == "new":
        run_here(small(name="table", tracking__log_models=False), tmp_path)
        sync_folder(tmp_path, None)
        return tmp_path
    folder = stored("format-2") / "sweeps/table"
    prepare_store(folder / "mlflow.db")  # MLflow may be newer by now.
    return folder


def test_a_sync_keeps_every_edit(folder):
    client, links = client_of(folder), read_links(folder)
    experiment, runs = links.experiment, list(links.runs.values())
    for run in runs:
        client.update_run(run, name=f"my {run}")
        client.set_tag(run, NOTE, "My words.")
        client.set_tag(run, "mine", "yes")
    client.rename_experiment(experiment, "renamed")
    client.create_experiment("table")  # Someone else takes the name.
    client.set_experiment_tag(experiment, NOTE, "My words.")
    client.delete_experiment_tag(experiment, "mlflow.sharedViewState.casn-running")
    own = client.create_run(experiment, 0, {"casn.sweep": read_record(folder).manifest.id})
    before = experiments(client)

    for _ in range(2):
        sync_folder(folder, None)
        assert (experiments(client), read_links(folder).runs) == (before, links.runs)
        for run in map(client.get_run, runs):
            seen = run.info.run_name, run.data.tags[NOTE], run.data.tags["mine"]
            assert seen == (f"my {run.info.run_id}", "My words.", "yes")
        tags = client.get_experiment(experiment).tags
        assert (tags[NOTE], "mlflow.sharedViewState.casn-running" in tags) == ("My words.", False)
    assert client.get_run(own.info.run_id).info == own.info
    assert casn.load_results(folder / "mlflow.db", experiment="renamed").complete


def test_descriptions_that_nobody_edited_follow_the_sweep(folder):
    client, links = client_of(folder), read_links(folder)
    summary = links.runs["summary"]
    trials = casn.load_results(folder).trials.query("selected")
    for key in trials.key[:2]:
        before = client.get_run(summary).data.tags[NOTE]
        (folder / "trials" / f"{key}.json").unlink()
        sync_folder(folder, None)
        assert client.get_run(summary).data.tags[NOTE] != before
    assert f"/runs/{summary}" in client.get_experiment(links.experiment).tags[NOTE]


def test_a_resumed_sweep_keeps_edits_and_moves_only_if_its_spec_says_so(
    small, run_here, tmp_path, monkeypatch
):
    def resume(**changes):
        spec = small(algorithms="erm", tracking__log_models=False, **changes)
        run_here(spec, tmp_path)
        casn.run_sweep(spec, tmp_path)

    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda *_: 1 / 0)
        run_here(small(algorithms="erm", tracking__log_models=False), tmp_path)
    sync_folder(tmp_path, None)
    client, links = client_of(tmp_path), read_links(tmp_path)
    keys = casn.load_results(tmp_path).trials.sort_values("trial").key
    renamed, described = (links.runs[key] for key in keys)
    client.update_run(renamed, name="mine")
    client.set_tag(described, NOTE, "My words.")
    client.rename_experiment(links.experiment, "renamed")

    resume(search__trials=3)
    seen = [
        (run.info.run_name, run.data.tags.get(NOTE))
        for run in map(client.get_run, (renamed, described))
    ]
    assert seen == [("mine", None), ("erm/c/seed0/trial1", "My words.")]
    assert experiments(client) == {"Default": 0, "renamed": 4}
    casn.refit(tmp_path, tmp_path / "final", register="final")
    assert experiments(client) == {"Default": 0, "renamed": 5}
    resume(search__trials=3, tracking__experiment="another")
    assert experiments(client) == {"Default": 0, "renamed": 5, "another": 4}


@pytest.mark.parametrize("replaced", [False, True])
def test_edits_of_a_running_trial_outlast_its_end(replaced, small, run_here, tmp_path):
    """A run is replaced if its trial measures other values on a second attempt."""
    spec = small(algorithms="casn-irm", search__trials=1, tracking__log_models=False)
    (trial,) = run_here(spec, tmp_path)
    metrics = trial.metrics | ({"bound/m": [0.125] * 3} if replaced else {})
    mirror = MlflowSync(tmp_path, read_record(tmp_path).manifest, None)
    mirror.runs.put_live(replace(trial, steps=trial.steps[:2], metrics=metrics))
    client = client_of(tmp_path)
    (first,) = (run.info.run_id for run in client.search_runs(["1"]))
    client.update_run(first, name="mine")
    client.set_tag(first, NOTE, "My words.")
    client.log_metric(first, "my_metric", 1.0)

    sync_folder(tmp_path, None)
    run = client.get_run(read_links(tmp_path).runs[trial.key])
    assert (run.info.run_name, run.data.tags[NOTE]) == ("mine", "My words.")
    assert (run.info.status, run.info.run_id != first) == ("FINISHED", replaced)


def test_a_description_that_is_edited_while_the_sweep_runs_stays(small, run_here, tmp_path):
    run_here(small(algorithms="erm", tracking__log_models=False), tmp_path)
    sync_folder(tmp_path, None)
    running = MlflowSync(tmp_path, read_record(tmp_path).manifest, None)
    client, links = client_of(tmp_path), read_links(tmp_path)
    client.set_tag(links.runs["summary"], NOTE, "My words.")
    (tmp_path / "table.md").write_text("A later table.")
    running.put_summary()
    assert client.get_run(links.runs["summary"]).data.tags[NOTE] == "My words."
