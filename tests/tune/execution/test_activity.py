"""What `casn status` says of running trials."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from analysis.record.activity import ACTIVITY, Placement, describe_placement
from analysis.record.reader import read_record
from tune.storage.activity import ActivityWriter
from tune.storage.lock import locked


@pytest.fixture
def running(small, run_here, tmp_path, monkeypatch):
    """Two trials have run for 200 s. The second took its last step after 10 s."""
    (done,) = run_here(small(algorithms="erm", search__trials=3), tmp_path, stop_after=1)
    assert not (tmp_path / ACTIVITY).exists()
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("tune.storage.activity.time", clock)
    busy, stuck, lost = (replace(done, key=f"k{i}", index=i) for i in (1, 2, 3))
    with locked(tmp_path) as lease, ActivityWriter(lease) as writer:
        writer.on_placement(Placement(at_once=2, device="H100", unused_gpus=["GPU 1 of n2"]))
        for trial in (done, busy, stuck, lost):
            writer.on_trial_start(trial)
        writer.on_trial_lost(lost)
        for now, step in ((10, 1), (200, 7)):
            clock.monotonic = lambda now=now: now
            writer.on_progress(busy, "n1", step)
            writer.on_progress(stuck, "n2", 1)
        writer.write()
        yield tmp_path


def test_status_shows_running_trials_and_flags_a_silent_one(running, cli):
    text = cli("status", running).out
    assert re.search(" 2 .*H100.*fp32.*GPU 1 of n2", text)
    assert re.search("trial2.* 1 of 11.*n2.*silent.*\n.*trial1.* 7 of 11.*n1\n", text)
    status = json.loads(cli("status", running, "--json").out)
    assert status["active"]
    assert [(one["step"], one["seconds"], one["silent"]) for one in status["running"]] == [
        (1, 200, True),
        (7, 200, False),
    ]


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_dead_drivers_trials_do_not_run(running, cli, where):
    path = running / ACTIVITY
    with subprocess.Popen([sys.executable, "-c", ""]) as driver:
        pass
    change = {"pid": driver.pid} | ({"machine": "another"} if where == "elsewhere" else {})
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    if where == "elsewhere":
        assert json.loads(cli("status", running, "--json").out)["running"]
        os.utime(path, (0, 0))
    status = json.loads(cli("status", running, "--json").out)
    assert (status["active"], status["running"]) == (False, [])
    assert re.search(" 1 .*CPU.*fp32", status["placement"])


def test_the_trials_alone_tell_where_a_sweep_ran(small, run_here, tmp_path):
    run_here(small(), tmp_path)
    record = read_record(tmp_path)
    record.manifest.regime, record.manifest.precision = "fine-tuning", "bf16"
    for trial, start in zip(record.planned(), (0, 5, 10, 30), strict=True):
        trial.started, trial.times = start, [start + 10]
        trial.worker["device"] = "cuda" if start else "cpu"
    assert re.search(r" 2 .*GPUs \(3\).*CPUs \(1\).*bf16", describe_placement(record))
    for trial in record.planned():
        trial.worker = {}
    assert describe_placement(record) is None
