"""Faults that need no Ray, and the short form of the fault benchmark."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import casn
from analysis.record.reader import checkpoint_path, read_record
from casn.algorithms.erm import ERM
from casn.files import write_atomically
from tune.events import Listener
from tune.execution.retries import Dispatcher, Loss
from tune.search.queue import TrialQueue
from tune.storage.folder import FolderWriter, room_kept
from tune.storage.lock import locked
from tune.storage.snapshots import open_snapshots, snapshot_path
from tune.sweep import prepare
from tune.trial import Inputs, TrialContext, run_trial

CPU = torch.device("cpu")


@pytest.fixture
def begin(small):
    """Starts a sweep of ERM in a folder, and gives its queue, context and writer."""

    locks = ExitStack()

    def start(folder, **changes):
        sweep = prepare(small(algorithms="erm", **changes), folder, (), None, None)
        record, aside = sweep.open_record(None)
        lease = locks.enter_context(locked(folder))
        writer = locks.enter_context(FolderWriter(record, aside, lease))
        open_snapshots(folder, ())
        context = TrialContext(
            record.manifest, {"erm": sweep.rows["erm"].code}, {None: Inputs(sweep.data, None)}
        )
        return TrialQueue(record, sweep.rows), replace(context, folder=folder), writer

    with locks:
        start.release = locks.close
        yield start


@pytest.mark.parametrize("snapshot", ["whole", "torn", "for another step"])
def test_a_trial_that_was_cut_ends_as_it_would_have(begin, tmp_path, snapshot):
    # At this rate, the step to keep comes before the cut.
    queue, context, writer = begin(tmp_path, recovery__save_every=1e-9, space__lr=0.1)
    request = queue.take()
    expected = run_trial(request, replace(context, folder=None), CPU)

    def cut(trial):
        if trial.steps[-1] == 10:
            raise KeyboardInterrupt

    first = replace(request, keep_step=0) if snapshot == "for another step" else request
    with pytest.raises(KeyboardInterrupt):
        run_trial(first, context, CPU, cut)
    path = snapshot_path(tmp_path, request.trial.key)
    if snapshot == "torn":
        path.write_bytes(path.read_bytes()[:-100])
    result = run_trial(request, context, CPU)
    assert result.trial.worker.get("resumed_at") == (10 if snapshot == "whole" else None)
    assert result.checkpoint == expected.checkpoint
    for name in ("status", "steps", "metrics"):
        assert getattr(result.trial, name) == getattr(expected.trial, name)
    writer.on_trial_end(result)
    assert not path.exists()


def test_a_lost_worker_is_retried_a_bounded_number_of_times(begin, small, tmp_path):
    queue, *_ = begin(tmp_path, search__trials=1)
    results, listener = [], Listener()
    listener.on_trial_end = results.append
    dispatcher = Dispatcher(queue, small(recovery__retries=2).recovery, listener)
    for ticket in "0abcdefg":
        assert not results
        key = dispatcher.hand_out(ticket).trial.key
        if ticket == "a":  # Progress, after which the loss before it no longer counts.
            snapshot_path(tmp_path, key).touch()
        if ticket in "0beg":  # In the others, the worker was dead before the trial began.
            dispatcher.began(ticket)
        dispatcher.settle(ticket, Loss("its node died"))
        dispatcher.settle(ticket, Loss("a second report of the same"))
        if ticket == "b":
            dispatcher.hand_out("spot")
            dispatcher.began("spot")
            dispatcher.settle("spot", Loss("its node was pre-empted", counts=False))
    (result,) = results
    assert re.search(" 3 .*its node died", result.trial.error)
    assert dispatcher.hand_out("h") is None


def test_a_row_that_only_fails_stops_early_and_the_others_go_on(
    small, run_here, tmp_path, monkeypatch
):
    spec = small(search__trials=14, train__steps=1)
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda *_: 1 / 0)
        ran = run_here(spec, tmp_path)
        assert [trial.status for trial in ran if trial.row == "erm"] == ["failed"] * 10
        assert [trial.status for trial in ran if trial.row != "erm"] == ["finished"] * 14
        # Those that never ran come before the old failures.
        assert [trial.index for trial in run_here(spec, tmp_path)][:5] == [10, 11, 12, 13, 0]
    assert len(run_here(spec, tmp_path)) == 14
    assert casn.load_results(tmp_path).complete


def test_one_bad_configuration_does_not_stop_its_row(small, run_here, tmp_path, monkeypatch):
    monkeypatch.setattr(ERM, "update", lambda self, x, y, step: {"loss": 1 / (9 - y.shape[1])})
    space = {"lr": [1e-3, 1e-2], "batch_size": [8, 9]}
    settings = {"test_domains": "all", "seeds": range(4), "search": {"method": "grid"}}
    ran = run_here(small(algorithms="erm", space=space, train__steps=1, **settings), tmp_path)
    assert [trial.status for trial in ran] == (["finished"] * 12 + ["failed"] * 12) * 2


@pytest.fixture
def small_disk(tmp_path, unavailable):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "none", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        unavailable("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_loses_no_finished_trial(begin, small, run_here, small_disk):
    folder = small_disk / "sweep"
    queue, context, writer = begin(folder, recovery__save_every=1e-9)

    def finish_on_a_full_disk():
        with room_kept(folder):
            free = os.statvfs(small_disk)
            (small_disk / "other").write_bytes(bytes(free.f_bavail * free.f_bsize))
            result = run_trial(queue.take(), context, CPU)
            writer.on_trial_end(result)

    with pytest.raises(OSError, match=f"full.*{small_disk}"):
        finish_on_a_full_disk()
    (trial,) = read_record(folder).planned()
    assert trial.status == "finished"
    assert "No space left" in trial.worker["unsaved"]
    assert checkpoint_path(folder, trial.key).exists()
    (small_disk / "other").unlink()
    begin.release()
    assert [trial.index for trial in run_here(small(algorithms="erm"), folder)] == [1]


def test_a_full_cache_is_not_blamed_on_the_sweep_folder(small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(small_disk))
    with pytest.raises(OSError, match=rf"full \({small_disk}/big\)"), room_kept(tmp_path):
        write_atomically(small_disk / "big", bytes(2**23))
    with pytest.raises(OSError, match=rf"full \({small_disk}\)"), room_kept(tmp_path):
        (small_disk / "big").write_bytes(bytes(2**23))  # Its error names no file.


def test_sys_exit_fails_the_trial_with_its_message(small, run_here, tmp_path, monkeypatch):
    monkeypatch.setattr(ERM, "update", lambda *_: sys.exit("no licence"))
    (trial,) = run_here(small(algorithms="erm", search__trials=1), tmp_path)
    assert trial.status == "failed"
    assert re.search("no licence.*test_retries.py", trial.error)


@pytest.mark.slow
def test_a_sweep_survives_each_kind_of_kill():
    script = Path(__file__).parents[3] / "benchmarks/faults.py"
    command = [sys.executable, script, "--trials=24", "--kills=4", "--steps=61"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 kills: 1 worker, 1 node, 1 driver, 1 mlflow" in result.stdout
