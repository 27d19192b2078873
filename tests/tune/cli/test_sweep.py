"""The command as its own process: interrupted, killed and resumed, each time with its own Ray."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

import casn
from casn.algorithms.erm import ERM

TRIALS = 8
# A trial waits while the folder holds as many as the test allows.
GATED = """
import time
from pathlib import Path
import casn, torch

def limit(home):
    return int((home / "gate").read_text())

class Gated(casn.Algorithm):
    def update(self, x, y, step):
        home = Path({home!r})
        while len(list(home.glob("runs/small/trials/*.json"))) == limit(home):
            time.sleep(0.05)
        torch.nn.functional.cross_entropy(self.predict(x).mT, y).backward()
        for one in self.parameters():  # torch.optim would cost each worker seconds to import.
            one.data, one.grad = one.data - 100 * self.hparams["lr"] * one.grad, None
        return {{}}
"""


@pytest.fixture
def start(casn_command, alive, tmp_path):
    """Starts the command in a folder where a user's own files have our packages' names."""
    for name in ("tune.py", "analysis.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    started = []

    def run(*arguments, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [casn_command, *map(str, arguments)]
        started.append(psutil.Popen(command, cwd=tmp_path, process_group=0, **streams | options))
        return started[-1]

    yield run
    for process in alive(started):
        process.terminate()


def recorded(folder):
    return {path: path.read_bytes() for path in folder.glob("trials/*.json")}


@pytest.fixture
def sweep(small, start, wait_until, tmp_path):
    """A TPE sweep of one cell, which takes one worker."""
    (tmp_path / "gated.py").write_text(GATED.format(home=str(tmp_path)))
    search = {"method": "tpe", "trials": TRIALS}
    spec = small(algorithms=f"{tmp_path}/gated.py:Gated", search=search)
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    folder = tmp_path / "runs" / "small"

    def run(until=None, **options):
        """Gives the driver once it has stored that many trials. Its next one then hangs."""
        (tmp_path / "gate").write_text(str(until or -1))
        driver = start("sweep", "spec.yaml", **options)
        if until:
            wait_until(lambda: len(recorded(folder)) == until or driver.poll() is not None)
            assert driver.poll() is None, driver.communicate()
        return driver

    return SimpleNamespace(spec=spec, folder=folder, run=run)


def shown_until(last, screen):
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as stream:
        while last not in shown:
            shown += stream.read(4096)
        with contextlib.suppress(OSError):  # It comes when the command has ended.
            while stream.read(4096):
                pass
    return shown.decode()


@pytest.mark.slow
def test_after_each_signal_no_process_is_left_and_the_same_command_goes_on(
    sweep, run_here, outcomes, mlflow_runs, alive, wait_until, tmp_path
):
    statuses = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGUSR1: 130}
    for count, (number, status) in enumerate(statuses.items(), 1):
        driver = sweep.run(until=count)
        family = driver.children(recursive=True)
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
        out, err = driver.communicate()
        assert (driver.returncode, out) == (status, ""), number
        assert ("resume" in err, "Traceback" in err) == (True, False), err
        wait_until(lambda family=family: not alive(family), seconds=30)

    driver = sweep.run(until=TRIALS - 2)  # TPE has begun to propose.
    family = driver.children(recursive=True)
    # Ray's two idle agents end by themselves, but only after a minute.
    agents = [child for child in family if "Agent" in " ".join(child.cmdline())]
    driver.kill()
    wait_until(lambda: set(alive(family)) <= set(agents))
    for agent in alive(agents):
        agent.kill()
    finished = recorded(sweep.folder)

    screen, terminal = pty.openpty()
    driver = sweep.run(stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    last_frame = shown_until(b"casn refit", screen).rpartition("small: ")[2]
    out, _ = driver.communicate()
    assert driver.returncode == 0
    assert last_frame.startswith(f"{TRIALS} of {TRIALS} ")
    assert f"{100 * casn.best_config(sweep.folder).val_accuracy:.1f}" in last_frame

    run_here(sweep.spec, tmp_path / "calm")
    calm = (tmp_path / "calm" / "table.md").read_text()
    assert re.findall(r"\|.*", out) == re.findall(r"\|.*", calm)
    assert outcomes(sweep.folder) == outcomes(tmp_path / "calm")
    assert finished.items() < recorded(sweep.folder).items()  # A second run would have a new time.
    client, runs = mlflow_runs(sweep.folder)
    keys = sorted(run.data.tags["casn.trial"] for run in runs)
    assert keys == sorted(casn.load_results(sweep.folder).trials.key)
    for run in runs:
        assert run.info.status == "FINISHED"
        assert len(client.get_metric_history(run.info.run_id, "val/accuracy")) == 3


def test_python_m_casn_is_not_hidden_either(start, tmp_path):
    command = [sys.executable, "-m", "casn", "--version"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == f"{casn.__version__}\n"


def test_a_trial_that_raises_gives_status_1(
    cli, small, without_ray, brief_report, tmp_path, monkeypatch
):
    monkeypatch.setattr(ERM, "update", lambda self, x, y, step: {"loss": 1 / (9 - y.shape[1])})
    spec = small(algorithms="erm", search={"method": "grid"}, space={"batch_size": [8, 9]})
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    with without_ray():
        result = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out")
    assert result.status == 1
    assert re.search("erm/c/seed0/trial1 .*ZeroDivisionError", result.err)
    assert "1 failed" in result.out
