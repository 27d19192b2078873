"""Reading a sweep from its mirror alone."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import casn
from analysis.record.links import read_links
from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record
from tune.tracking.sync import sync

RULES = ("training-domain", "leave-one-domain-out", "oracle")


@pytest.fixture(scope="module")
def swept(small, run_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept") / "sweep"
    run_here(small(), folder)
    sync(read_record(folder), None).put_summary()
    return folder


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy")


def execute(folder, statement, *values):
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        database.execute(statement, values)


def test_more_runs_than_a_page_holds(swept, monkeypatch):
    monkeypatch.setattr("analysis.sources.mlflow.PAGE", 1)
    assert casn.load_results(swept / "mlflow.db").trials.equals(casn.load_results(swept).trials)


def test_reading_changes_neither_the_store_nor_the_environment(folder):
    code = f"""
import os, casn
before = dict(os.environ)
assert casn.load_results({str(folder / "mlflow.db")!r}).complete
assert dict(os.environ) == before, os.environ.items() ^ before.items()
"""
    stored, files = (folder / "mlflow.db").read_bytes(), set(folder.iterdir())
    plain = {name: value for name, value in os.environ.items() if "MLFLOW" not in name}
    result = subprocess.run(
        [sys.executable, "-c", code], env=plain, cwd=folder, capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
    assert ((folder / "mlflow.db").read_bytes(), set(folder.iterdir())) == (stored, files)


def test_a_replaced_store_is_read_afresh(folder, swept):
    execute(folder, "UPDATE runs SET lifecycle_stage = 'deleted'")
    assert casn.load_results(folder / "mlflow.db").trials.empty
    (folder / "mlflow.db").unlink()
    shutil.copy(swept / "mlflow.db", folder)
    assert casn.load_results(folder / "mlflow.db").complete


@pytest.mark.parametrize("older", [False, True])
def test_a_foreign_or_older_database_is_left_as_it_is(folder, older):
    if older:
        execute(folder, "DROP TABLE input_tags")
        execute(folder, "UPDATE alembic_version SET version_num = '97727af70f4d'")
    else:
        (folder / "mlflow.db").unlink()
        execute(folder, "CREATE TABLE recipes (name TEXT)")
    before = (folder / "mlflow.db").read_bytes()
    with pytest.raises(casn.ResultsError, match="mlflow db upgrade"):
        casn.load_results(folder / "mlflow.db")
    assert (folder / "mlflow.db").read_bytes() == before


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (401, "Who are you?", "401.*login"),
        (403, '{"error_code": "PERMISSION_DENIED"}', "403.*login"),
        (403, "Invalid Host header", "--allowed-hosts"),
        (404, "<html>", "HTTP 404"),
        (200, "<html>", "HTTP 200"),
        (503, "Later", "503"),
    ],
)
def test_a_server_that_refuses_is_asked_once(status, body, expected):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        uri = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(casn.ResultsError) as refusal:
            casn.load_results(uri, experiment="x")
        server.shutdown()
    assert re.search(expected, str(refusal.value))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))
    assert len(asked) == 1


@pytest.mark.slow
def test_a_running_sweep_has_pending_trials(small, run_here, cli, tmp_path):
    run_here(small(), tmp_path, stop_after=3)
    sync(read_record(tmp_path), None)
    remote = cli("report", sqlite_uri(tmp_path / "mlflow.db"), "--experiment", "small")
    assert (remote.out, remote.err) == (cli("report", tmp_path).out, "")
    assert "1 pending" in remote.out


def test_a_deleted_run_makes_its_figures_provisional_until_a_sync(folder, caplog):
    run = read_links(folder).runs[casn.best_config(folder).checkpoint.stem]
    execute(folder, "UPDATE runs SET lifecycle_stage = 'deleted' WHERE run_uuid = ?", run)
    results = casn.load_results(folder / "mlflow.db")
    assert not results.complete
    assert "Provisional" in repr(results)
    assert re.search(" 1 .*casn sync", caplog.text)
    sync(read_record(folder), None)
    assert repr(casn.load_results(folder / "mlflow.db")) == repr(casn.load_results(folder))


@pytest.mark.parametrize("tables", [("tags", "experiment_tags"), ("tags",)])
def test_lost_tags_are_restored_in_place(folder, tables):
    runs = read_links(folder).runs
    for table in tables:
        execute(folder, f"DELETE FROM {table} WHERE key LIKE 'mlflow.casn.%'")
    with pytest.raises(casn.ResultsError, match=r"casn sync"):
        casn.load_results(folder / "mlflow.db")
    sync(read_record(folder), None)
    assert casn.load_results(folder / "mlflow.db").trials.equals(casn.load_results(folder).trials)
    assert runs.items() <= read_links(folder).runs.items()


def test_two_sweeps_of_one_name_are_never_mixed(small, run_here, folder, tmp_path):
    second, uri = tmp_path / "second", sqlite_uri(folder / "mlflow.db")
    run_here(small(seeds=[1]), second)
    (second / "mlflow.db").symlink_to(folder / "mlflow.db")
    sync(read_record(second), None)
    with pytest.raises(casn.ResultsError, match="2 sweeps") as refusal:
        casn.load_results(uri, experiment="small")
    for one in (folder, second):
        choice = f"small@{read_record(one).manifest.id[:8]}"
        assert choice in str(refusal.value)
        results = casn.load_results(uri, experiment=choice)
        assert (repr(results), results.folder) == (repr(casn.load_results(one)), one)


@pytest.mark.slow
def test_a_folder_with_only_the_store_is_read_and_another_sweep_is_not_its_folder(
    small, run_here, tmp_path
):
    ran, kept = tmp_path / "ran", tmp_path / "kept"
    run_here(small(), ran)
    sync(read_record(ran), None)
    kept.mkdir()
    shutil.copy(ran / "mlflow.db", kept)
    assert casn.best_config(kept) == casn.best_config(ran)
    manifest = json.loads((ran / "sweep.json").read_text())
    (ran / "sweep.json").write_text(json.dumps(manifest | {"id": "another"}))
    assert casn.best_config(kept).checkpoint is None
    with pytest.raises(casn.ResultsError, match="--out DIR --set"):
        casn.load_results(kept).table(RULES[1])


@pytest.mark.parametrize(
    ("source", "experiment", "expected"),
    [
        ("{store}", None, "--experiment.* small"),
        ("{store}", "smal", "'smal'.* small"),
        ("{store}", "small@zz", "small@[0-9a-f]{8}"),
        ("{store}", "Default", "Default"),
        ("{folder}", "other", " small"),
        ("sqlite:///{folder}/absent.db", "small", "absent.db"),
        ("sqlite:///{folder}/sweep.json", "small", "not a database"),
        ("http://me:hunter2@127.0.0.1:{port}", "small", "Connection refused"),
        ("http://127.0.0.1:{port}?token=hunter2", "small", "http://127.0.0.1"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "small", "postgresql://127.0.0.1"),
        ("ftp://me:hunter2@127.0.0.1", "small", "ftp://127.0.0.1"),
        ("http:/me:hunter2@127.0.0.1", "small", "127.0.0.1"),
    ],
)
def test_a_wrong_source_says_what_to_do(swept, free_port, source, experiment, expected):
    store, before = sqlite_uri(swept / "mlflow.db"), set(swept.iterdir())
    source = source.format(store=store, folder=swept, port=free_port())
    with pytest.raises(casn.ResultsError) as refusal:
        casn.load_results(source, experiment=experiment)
    assert re.search(expected, str(refusal.value))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))
    assert set(swept.iterdir()) == before


def test_a_deleted_experiment_is_restored_by_a_sync(folder):
    for table in ("experiments", "runs"):
        execute(folder, f"UPDATE {table} SET lifecycle_stage = 'deleted'")
    with pytest.raises(casn.ResultsError, match="deleted"):
        casn.load_results(folder / "mlflow.db", experiment="small")
    sync(read_record(folder), None)
    assert casn.load_results(folder / "mlflow.db").complete
