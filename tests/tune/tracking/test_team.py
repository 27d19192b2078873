"""The MLflow that teams have: a real PostgreSQL, and a server with its artifacts in a bucket."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest

import casn
from analysis.record.reader import read_record
from casn.algorithms.erm import ERM
from tune.tracking.sync import MlflowSync

pytestmark = pytest.mark.usefixtures("brief_report")
PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def postgres(unavailable, free_port):
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not (program := shutil.which("pg_ctl") or next(iter(programs), None)):
        unavailable("needs PostgreSQL's pg_ctl")
    user, port = "nobody" if os.getuid() == 0 else None, free_port()  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as home:  # Only we may enter pytest's folders.
        shutil.chown(home, user or os.getuid())
        Path(home, "password").write_text(PASSWORD)

        def control(action, options=""):
            command = [program, action, "-s", "-D", "data", "-l", "log", "-o", options]
            subprocess.run(command, user=user, cwd=home, check=True)

        def start():
            control("start", f"-h 127.0.0.1 -p {port} -k '' -F")

        control("initdb", "-U team -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N")
        start()
        uri = f"postgresql://team:{PASSWORD}@127.0.0.1:{port}"
        yield SimpleNamespace(uri=uri, start=start, stop=lambda: control("stop"))
        control("stop")


@pytest.fixture
def bucket(free_port, monkeypatch):
    """Gives a client of a stand-in for S3 on loopback. No real account can be reached."""
    import boto3
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "MLFLOW_S3_ENDPOINT_URL": endpoint,
    }.items():
        monkeypatch.setenv(name, value)
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    yield boto3.client("s3", endpoint_url=endpoint)
    server.stop()


@pytest.fixture
def team(postgres, bucket, free_port, wait_until, tmp_path_factory):
    """A server on PostgreSQL, whose clients write to the bucket `models` themselves."""
    import psycopg

    with psycopg.connect(f"{postgres.uri}/postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE served")
    database, port = f"{postgres.uri}/served", free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
    command += [f"--backend-store-uri={database}", "--default-artifact-root=s3://models/root"]
    server = subprocess.Popen(
        [*command, "--no-serve-artifacts"],
        cwd=tmp_path_factory.mktemp("server"),
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        process_group=0,
    )

    def answers():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(answers)
        yield SimpleNamespace(uri=f"http://127.0.0.1:{port}", database=database)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def winner_agrees(blobs, monkeypatch):
    """Whether the model that MLflow loads for a sweep's winner predicts as its checkpoint does."""

    def check(uri, folder):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        best, x = casn.best_config(folder), blobs()["x"]
        found = mlflow.pyfunc.load_model(f"runs:/{best.mlflow_run}/model").predict(x)
        expected = casn.load_model(best.checkpoint).probabilities(x)
        return np.allclose(found.filter(like="p:"), expected, atol=1e-6)

    return check


@pytest.mark.slow
def test_postgresql_takes_all_that_sqlite_does_and_may_be_down(
    cli, postgres, small, blobs, run_here, mlflow_runs, winner_agrees, tmp_path, monkeypatch
):
    def fail(*_):
        raise ValueError("a \0 in the cause")

    uri, folder, long = f"{postgres.uri}/postgres", tmp_path / "sweep", "c" * 300
    np.savez(table := tmp_path / "table.npz", **blobs(("a", "b", long)))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    spec = small(dataset=table, test_domains=[long], tracking__experiment="/Shared/ours")
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", fail)
        ran = run_here(spec, folder)
    running = next(trial for trial in ran if trial.status != "failed")
    MlflowSync(folder, read_record(folder).manifest, uri).runs.put_live(running)

    postgres.stop()
    down = cli("sync", folder)
    postgres.start()
    assert (down.status, "postgresql://127.0.0.1" in down.err) == (1, True)
    assert cli("sync", folder).status == 0
    client, runs = mlflow_runs(uri, "/Shared/ours")
    assert sorted(run.info.status for run in runs) == ["FAILED"] * 2 + ["FINISHED"] * 2
    for run in (run for run in runs if run.info.status == "FINISHED"):
        history = client.get_metric_history(run.info.run_id, "bound/m")
        assert sorted(point.step for point in history) == [0, 5, 10]
    there = casn.load_results(uri, experiment="/Shared/ours")
    assert there.trials.equals(casn.load_results(folder).trials)
    assert winner_agrees(uri, folder)
    assert not list(Path().iterdir())
    assert len(list(folder.glob("mlflow-artifacts/models/**/MLmodel"))) == 1
    stored = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in text for text in (*stored, down.err.encode()))


@pytest.mark.slow
def test_artifacts_reach_a_bucket_once_they_can(
    cli, team, bucket, small, run_here, mlflow_runs, winner_agrees, tmp_path, monkeypatch, caplog
):
    def held(name, part=""):
        keys = (one["Key"] for one in bucket.list_objects_v2(Bucket="models")["Contents"])
        return sorted(key.split("/")[1] for key in keys if key.endswith(name) and part in key)

    def statuses(name="small"):
        client, (run, *_) = mlflow_runs(team.uri, name)
        return [one.info.status for one in client.search_runs([run.info.experiment_id])]

    spec, folder = small(algorithms="erm", tracking__uri=team.uri), tmp_path / "sweep"
    run_here(spec, folder)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "boto3", None)
        assert casn.run_sweep(spec, folder).complete
    assert "casn[s3]" in caplog.text
    assert "casn sync" in caplog.text
    assert statuses() == ["FINISHED"] * 3
    refusal = cli("sync", folder)
    assert (refusal.status, "NoSuchBucket" in refusal.err) == (1, True)
    refit = "refit", folder, "--checkpoint", tmp_path / "final.st", "--register", "mine"
    assert cli(*refit).status == 2
    client = mlflow.MlflowClient(team.uri)
    client.rename_experiment("1", "renamed")

    bucket.create_bucket(Bucket="models")
    for _ in range(2):
        assert cli("sync", folder).status == 0
        assert held("report.html") == held(".safetensors", "/models/") == ["1"]
        assert "models:/mine/1 " in cli(*refit).out
    assert statuses("renamed") == ["FINISHED"] * 4
    assert [model.status for model in client.search_logged_models(["1"])] == ["READY"] * 2
    assert winner_agrees(team.uri, folder)

    # A sweep that writes to the server's database finds the same bucket.
    run_here(small(name="direct", algorithms="erm"), tmp_path / "direct")
    assert cli("sync", tmp_path / "direct", "--tracking-uri", team.database).status == 0
    assert held("report.html") == held(".safetensors", "/models/") == ["1", "casn"]
    assert not list(tmp_path.glob("*/mlflow-artifacts"))


def test_a_missing_driver_is_named_with_its_extra(
    cli, small, run_here, free_port, tmp_path, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    uri = f"postgresql://127.0.0.1:{free_port()}/mlflow"
    spec = small(algorithms="erm", search__trials=1, tracking__uri=uri)
    run_here(spec, tmp_path)
    assert casn.run_sweep(spec, tmp_path).complete
    assert "casn[postgres]" in caplog.text
    for command in (("sync", tmp_path), ("report", uri, "--experiment", "small")):
        refusal = cli(*command)
        assert (refusal.status != 0, "casn[postgres]" in refusal.err) == (True, True)
