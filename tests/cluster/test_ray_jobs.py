"""Through a real Ray Jobs server with its token, on two nodes of one CPU each."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests
import yaml

import casn
from cluster import ray_server

HOSTILE = "a b 'c' \"d\" $(touch pwned) `touch pwned` $HOME é"
MODULE = """
import importlib.util, os, pathlib, time
import casn
from torch.nn.functional import cross_entropy
from weights import WEIGHT

SIGNALS = pathlib.Path({signals!r})

class Mine(casn.Algorithm):
    def update(self, x, y, step):
        if SIGNALS.exists():
            assert not importlib.util.find_spec("weights"), "it could hide a package"
            # Neither node may finish all the trials before the other has begun one.
            (SIGNALS / f"{{os.getpid()}}.pid").touch()
            while len(list(SIGNALS.glob("*.pid"))) < 2:
                time.sleep(0.05)
            if (SIGNALS / "slow").exists():
                (SIGNALS / "asleep").touch()
                time.sleep(8)  # Longer than Ray waits by default for a job that it stops.
        (loss := WEIGHT * cross_entropy(self.predict(x).mT, y)).backward()
        for one in self.parameters():  # torch.optim would cost each worker seconds to import.
            one.data, one.grad = one.data - self.hparams["lr"] * one.grad, None
        return {{"loss": loss}}
"""


@pytest.fixture(scope="module")
def server(free_port, wait_until):
    root = Path(tempfile.mkdtemp(prefix="jobs", dir="/tmp"))  # Short, for Ray's sockets.
    token = secrets.token_hex(16)
    (root / "token").write_text(token)
    programs = Path(sys.executable).parent
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")} | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(root / "token"),
        "RAY_TMPDIR": str(root),
    }
    port, dashboard = free_port(), free_port()
    address, headers = f"http://127.0.0.1:{dashboard}", {"Authorization": f"Bearer {token}"}
    nodes = []

    def start(*options):
        command = [programs / "ray", "start", "--block", "--num-cpus=1", "--num-gpus=0", *options]
        command += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={free_port()}"]
        nodes.append(psutil.Popen(command, env=environment, cwd=root))

    def get(path):
        return requests.get(address + path, headers=headers, timeout=30)

    def alive():
        assert all(node.poll() is None for node in nodes)
        with contextlib.suppress(requests.RequestException):
            return get("/api/v0/nodes").text.count("ALIVE")

    try:
        head = (f"--port={port}", f"--dashboard-port={dashboard}", "--include-dashboard=true")
        start("--head", *head, f"--ray-client-server-port={free_port()}")
        wait_until(lambda: alive() == 1)
        # In a shared folder, this node would delete and unpack again the job's files under it.
        start(f"--address=127.0.0.1:{port}", f"--temp-dir={root}/2")
        wait_until(lambda: alive() == 2)
        yield SimpleNamespace(address=address, token=token, root=root, get=get)
    finally:
        living = [node for node in nodes if node.poll() is None]
        family = [one for node in living for one in (node, *node.children(recursive=True))]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=10)
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def laptop(server, casn_command, tmp_path):
    """Runs the command as its own process, since Ray reads a token only once."""
    home = tmp_path / "home"
    (home / ".ray").mkdir(0o700, parents=True)  # Ray warns of wider modes.
    (home / ".ray" / "auth_token").touch(0o600)
    (home / ".ray" / "auth_token").write_text(server.token + "\n")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")}
    environment |= {"HOME": str(home), "RAY_API_SERVER_ADDRESS": server.address}

    def run(*arguments, **variables):
        command = [casn_command, *map(str, arguments)]
        options = {"capture_output": True, "text": True, "timeout": 600}
        result = subprocess.run(command, cwd=home, env=environment | variables, **options)
        assert server.token not in result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.mark.slow
def test_a_sweep_is_cancelled_resumed_and_ends_as_a_local_one(
    server, laptop, table_file, run_here, outcomes, wait_until, tmp_path
):
    project, signals, out = tmp_path / "project", tmp_path / "signals", tmp_path / f"{HOSTILE}\nf"
    project.mkdir()
    signals.mkdir()
    (signals / "slow").touch()
    (project / "mine.py").write_text(MODULE.format(signals=str(signals)))
    (project / "weights.py").write_text("WEIGHT = 2\n")
    (project / "tune.py").write_text("raise SystemExit('the wrong module')")
    settings = {
        "name": HOSTILE,
        "dataset": str(shutil.copy(table_file, tmp_path / f"{HOSTILE}\n.npz")),
        "algorithms": ["mine:Mine"],
        "seeds": [0],
        "search": {"method": "grid"},
        "space": {"lr": [1e-3, 1e-2]},
        "train": {"steps": 11, "eval_every": 5},
        "tracking": {"log_models": False},
    }
    (project / "spec.yaml").write_text(yaml.safe_dump(settings))
    submit = ("submit", project / "spec.yaml", "--to", "ray", "--out", out)

    submitted = laptop(*submit)
    assert submitted.returncode == 0, submitted.stderr
    (first,) = submitted.stdout.split()
    assert f"casn job logs --follow {first}\n" in submitted.stderr
    twice = laptop(*submit)
    assert twice.returncode == 2
    assert first in twice.stderr

    def training():
        job = server.get(f"/api/jobs/{first}").json()
        assert job["status"] in ("PENDING", "RUNNING"), job["message"]
        return (signals / "asleep").exists()

    wait_until(training)
    assert laptop("job", "status", first).stdout == f"state: running\nfolder: {out}\n"
    cancelled = laptop("job", "cancel", first)
    assert (cancelled.returncode, cancelled.stdout) == (0, "state: stopped\n")
    assert "casn submit" in cancelled.stderr
    assert "Interrupted." in laptop("job", "logs", first).stdout  # The driver was not killed.

    for signal in signals.iterdir():
        signal.unlink()
    second = laptop(*submit).stdout.strip()
    followed = laptop("job", "logs", second, "--follow")
    assert followed.returncode == 0, followed.stdout + followed.stderr

    shutil.rmtree(signals)
    run_here(casn.load_spec(project / "spec.yaml"), tmp_path / "local")
    assert (tmp_path / "local" / "table.md").read_text().split("\n\n")[2] in followed.stdout
    assert outcomes(out) == outcomes(tmp_path / "local")
    trials = [json.loads(path.read_text()) for path in out.glob("trials/*.json")]
    assert len(trials) == 6
    assert len({trial["worker"]["node"] for trial in trials}) == 2

    folder = next(server.root.glob("ray/session_latest/runtime_resources/working_dir_files/*/"))
    shipped = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert shipped == {f"casn-job/{name}" for name in ("casn-spec.yaml", "mine.py", "weights.py")}
    assert not [*tmp_path.rglob("pwned"), *server.root.rglob("pwned")]
    assert server.token not in server.get("/api/jobs/").text
    for path in out.rglob("*"):
        assert path.is_dir() or server.token.encode() not in path.read_bytes()


@pytest.mark.slow
def test_bad_input_on_the_cluster_is_the_followers_exit_status(laptop, tmp_path):
    (tmp_path / "spec.yaml").write_text("dataset: absent.npz")
    job = laptop("submit", tmp_path / "spec.yaml", "--to", "ray").stdout.strip()
    followed = laptop("job", "logs", job, "--follow")
    assert followed.returncode == 2
    assert f"{tmp_path}/absent.npz" in followed.stdout
    assert laptop("job", "status", job).stdout.startswith("state: failed\nexit status: 2\n")
    assert laptop("job", "cancel", job).stdout.startswith("state: failed\n")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "'nothing'"),
        ({"RAY_AUTH_TOKEN": "wrong"}, "ray get-auth-token"),
        ({"HOME": "/nowhere"}, "ray get-auth-token"),
        ({"RAY_AUTH_TOKEN_PATH": "/nowhere/token"}, "RAY_AUTH_TOKEN_PATH"),
    ],
)
@pytest.mark.slow
def test_a_bad_token_or_job_gets_its_fix(laptop, variables, message):
    result = laptop("job", "status", "nothing", **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr


@pytest.mark.slow
def test_the_option_wins_over_rays_variable_and_an_absent_server_is_named(laptop, free_port):
    address = f"127.0.0.1:{free_port()}"
    result = laptop("job", "status", "any", "--address", address)
    assert result.returncode == 2
    assert address in result.stderr


@pytest.mark.slow
def test_a_server_that_says_nothing_is_given_up():
    code = (
        "import sys; from cluster import ray_server; ray_server.GREETING_SECONDS = 0.2; "
        "ray_server.connected(sys.argv[1]).__enter__()"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = [sys.executable, "-c", code, f"http://127.0.0.1:{silent.getsockname()[1]}"]
        environment = os.environ | {"RAY_AUTH_TOKEN": "any"}
        result = subprocess.run(command, env=environment, capture_output=True, timeout=100)
    assert b"InputError" in result.stderr


def test_the_address_comes_from_the_option_or_rays_variables(monkeypatch):
    monkeypatch.delenv("RAY_API_SERVER_ADDRESS", raising=False)
    assert ray_server.server_address(None) == "http://127.0.0.1:8265"
    monkeypatch.setenv("RAY_ADDRESS", "https://head.test/")
    assert ray_server.server_address(None) == "https://head.test"
    assert ray_server.server_address("other.test:8265") == "http://other.test:8265"
    monkeypatch.setenv("RAY_ADDRESS", "head.test:6379")
    with pytest.raises(casn.InputError, match="RAY_ADDRESS"):
        ray_server.server_address(None)
    for bad in ("auto", "ray://head.test:10001", "head.test:port", "http://me:hunter2@head.test"):
        with pytest.raises(casn.InputError, match="--address") as error:
            ray_server.server_address(bad)
        assert "hunter2" not in str(error.value)


def test_a_dry_run_prints_the_job_and_no_login(cli, tmp_path, monkeypatch, free_port):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pacs.yaml").write_text("dataset: /only/on/the/cluster.npz")
    options = (f"--address=127.0.0.1:{free_port()}", "--tracking-uri=http://me:hunter2@mlflow.test")
    result = cli("submit", "pacs.yaml", "--to=ray", "--dry-run", "--set=search.trials=7", *options)
    assert result.status == 0, result.err
    job = json.loads(result.out)
    assert f"--out={tmp_path}/runs/pacs " in job["entrypoint"]
    assert yaml.safe_load(job["files"]["casn-job/casn-spec.yaml"])["search"] == {"trials": 7}
    assert "MLFLOW_TRACKING_URI" in result.err
    assert "hunter2" not in result.out + result.err
