"""Whole sweeps through real Slurm and real Ray, on two nodes."""

import json
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

import casn
from tune.execution.on_ray import WORTH_SAVING_SECONDS
from tune.storage.snapshots import SIGNAL, SNAPSHOTS

pytestmark = [pytest.mark.slurm, pytest.mark.slow]

# From step 7 on, a trial says where it is and waits for the test. It takes one step more when the
# driver asks it to save, which it does between steps.
GATED = """
import os, time
from pathlib import Path

import casn
from torch.nn.functional import cross_entropy


class Gated(casn.Algorithm):
    def update(self, x, y, step):
        if step >= 7 and "GATE" in os.environ:
            gate, run = Path(os.environ["GATE"]), os.environ["RAY_AUTH_TOKEN"][:6]
            (gate / f"arrived-{run}-{os.environ['SLURMD_NODENAME']}-{step}").touch()
            while not (gate / "open").exists():
                time.sleep(0.05)
                if step == 7 and (gate / "signal").read_text().endswith("save"):
                    break
        (loss := cross_entropy(self.predict(x.flatten(0, 1)), y.flatten())).backward()
        for one in self.parameters():  # torch.optim would cost each worker seconds to import.
            one.data, one.grad = one.data - self.hparams["lr"] * one.grad, None
        return {"loss": loss}
"""


@pytest.fixture
def sweep(slurm, casn_command, table_file, tmp_path, run_here, outcomes, wait_until):
    """Submits a grid from a folder whose files have the names of our packages."""
    home, gate = tmp_path / "home", tmp_path / "gate"
    out = tmp_path / "it's 100% a $(sweep)"
    home.mkdir()
    gate.mkdir()
    (gate / "signal").symlink_to(out / SNAPSHOTS / SIGNAL)
    for name in ("tune", "analysis", "cluster"):
        (home / f"{name}.py").write_text("raise SystemExit('This is the wrong module.')")
    (home / "gated.py").write_text(GATED)
    settings = {
        "dataset": str(table_file),
        "algorithms": ["gated:Gated"],
        "test_domains": ["b", "c"],
        "seeds": [0],
        "search": {"method": "grid"},
        "space": {"lr": [1e-3, 3e-3, 1e-2]},
        "train": {"steps": 11, "eval_every": 5},
        "tracking": {"log_models": False},
    }
    (home / "grid.yaml").write_text(json.dumps(settings))
    run_here(casn.load_spec(home / "grid.yaml"), tmp_path / "local")
    tokens, jobs = set(), []

    def log():
        return "\n".join(path.read_text() for path in sorted(out.glob("jobs/*/*.log")))

    def submit(*options):
        command = [casn_command, "submit", "grid.yaml", "--to=slurm", f"--out={out}", *options]
        command.append(f"--setup=export GATE={gate}")
        done = subprocess.run(command, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (home / "gated.py").unlink()  # The job has its own copy.
        jobs.extend(done.stderr.rpartition("scancel ")[2].split())
        assert done.stdout == f"{jobs[0]}\n"
        return jobs

    def await_trials_on_both_nodes(run):
        def arrived():
            assert jobs[0] in slurm.queue(), log()
            return len({path.name[:-2] for path in gate.glob("arrived-*")}) == 2 * run

        wait_until(arrived, 300)
        commands = []
        for process in slurm.processes():
            with suppress(psutil.Error):
                commands.extend(process.cmdline())
                tokens.update(filter(None, [process.environ().get("RAY_AUTH_TOKEN")]))
        assert len(tokens) == run
        assert not [word for word in commands for token in tokens if token in word]
        private = [one.parents[1] for one in slurm.scratch.glob("casn-*/ray/session_latest")]
        assert len(private) >= 2
        assert {folder.stat().st_mode & 0o777 for folder in private} == {0o700}
        # After a requeue too: both trials saved in the first run, and neither began again.
        assert len(list(gate.glob("arrived-*-7"))) == 2

    def finish():
        (gate / "open").touch()
        assert slurm.await_end(jobs[0]) == "COMPLETED", log()
        wait_until(lambda: not slurm.queue())
        assert outcomes(out) == outcomes(tmp_path / "local")
        assert (out / "table.csv").read_text() == (tmp_path / "local/table.csv").read_text()
        assert (out / "table.md").read_text().split("\n\n")[2] in log()
        assert slurm.processes() == []
        assert list(slurm.scratch.glob("casn-*")) == []
        written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
        assert not [token for token in tokens if token.encode() in written]
        workers = [json.loads(path.read_text())["worker"] for path in out.glob("trials/*.json")]
        assert len(workers) == 6
        assert {worker["slurm_node"] for worker in workers} == {"n1", "n2"}
        assert len({worker["node"] for worker in workers}) >= 2

    return SimpleNamespace(
        submit=submit, await_trials_on_both_nodes=await_trials_on_both_nodes, finish=finish
    )


def test_a_sweep_runs_on_two_nodes_of_one_job(sweep):
    sweep.submit("--nodes=2", "--cpus=1", "--memory=3G", "--time=30")
    sweep.await_trials_on_both_nodes(run=1)
    sweep.finish()


def test_separate_worker_jobs_join_as_they_start_and_outlast_a_requeue(slurm, sweep):
    # A trial takes a worker's one CPU, and the third worker never leaves the queue.
    head, *workers = sweep.submit(
        "--workers=3", "--cpus=1", "--memory=3G", "--directive=workers:--hold", "--redo=gated"
    )
    for worker, node in zip(workers, ("n1", "n2"), strict=False):
        slurm.run("scontrol", "update", f"JobId={worker}", f"ReqNodeList={node}")
        slurm.run("scontrol", "release", worker)
    sweep.await_trials_on_both_nodes(run=1)
    time.sleep(WORTH_SAVING_SECONDS)
    slurm.run("scontrol", "requeue", head)
    slurm.await_requeue(head)
    slurm.hurry(head)
    sweep.await_trials_on_both_nodes(run=2)
    sweep.finish()
    assert [slurm.field(worker, "RestartCnt") for worker in workers] == ["0"] * 3
    assert slurm.field(workers[2], "State") == "CANCELLED"
