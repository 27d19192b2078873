"""The life of a job under real Slurm. Ray and the driver are stand-ins that start at once."""

import json
import os
import signal
import time
from types import SimpleNamespace

import pytest

import casn

pytestmark = [pytest.mark.slurm, pytest.mark.slow]

# Python runs this before the module that it was asked for.
STAND_INS = """
import json, os, signal, subprocess, sys, time
from pathlib import Path

here, arguments = Path(__file__).parent, sys.orig_argv
options = dict(one.split("=", 1) for one in arguments if one.startswith("--") and "=" in one)

def record(event, **details):
    details |= {"event": event, "pid": os.getpid(), "node": os.environ["SLURMD_NODENAME"]}
    with open(here / "events", "a") as file:
        file.write(json.dumps(details) + "\\n")

def rays():
    events = map(json.loads, (here / "events").read_text().splitlines())
    return [one for one in events if one["event"] == "ray"]

def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False

if "ray.scripts.scripts" in arguments:
    subprocess.Popen(["sleep", "600"], process_group=0)
    record("ray", options=options)
    Path(options["--temp-dir"]).mkdir()
    Path(options["--temp-dir"], "ray_current_cluster").write_text(f"head:{os.getpid()}")
    time.sleep(600)
elif arguments[2:4] == ["-m", "casn"]:
    stopping = []
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.append(True))
    record("driver", arguments=arguments[4:], uri=os.environ.get("MLFLOW_TRACKING_URI"),
           offline=os.environ["HF_HUB_OFFLINE"], mark=os.environ.get("MARK"))
    while not stopping:
        if (here / "exit").exists():
            print("The driver says goodbye.", flush=True)
            os._exit(int((here / "exit").read_text()))
        time.sleep(0.05)
    time.sleep(0.5)
    if len(stopping) > 1:  # As in the real one, a second signal cuts the saving short.
        os._exit(143)
    record("saved", on=sorted(ray["node"] for ray in rays() if alive(ray["pid"])))
    os._exit(143)
"""


@pytest.fixture
def submit(slurm, cli, table_file, tmp_path, wait_until):
    stand_ins = tmp_path / "stand-ins"
    stand_ins.mkdir()
    (stand_ins / "sitecustomize.py").write_text(STAND_INS)
    (stand_ins / "events").touch()
    spec = tmp_path / "spec.yaml"
    spec.write_text(json.dumps({"dataset": str(table_file)}))

    def events(kind, count=0):
        def read():
            lines = (stand_ins / "events").read_text().splitlines()
            return [one for one in map(json.loads, lines) if one["event"] == kind]

        wait_until(lambda: len(read()) >= count)
        return read()

    def finish(status):
        (stand_ins / "next").write_text(str(status))
        (stand_ins / "next").rename(stand_ins / "exit")

    def run(*options, out=tmp_path / "out"):
        setup = f"--setup=export PYTHONPATH={stand_ins}"
        result = cli("submit", spec, "--to=slurm", f"--out={out}", setup, *options)
        assert result.status == 0, result.err
        (folder,) = (out / "jobs").iterdir()
        return SimpleNamespace(
            id=result.out.strip(),
            workers=result.err.rpartition("scancel ")[2].split()[1:],
            said=result.err,
            folder=folder,
            log=lambda: (folder / "head.log").read_text(),
            events=events,
            finish=finish,
        )

    yield run
    wait_until(lambda: not slurm.queue(), 60)
    assert slurm.processes() == []
    assert list(slurm.scratch.glob("casn-*")) == []


def preempt(slurm, node):
    slurm.run("sbatch", "--partition=urgent", f"--nodelist={node}", "-c4", "--wrap=true")


def test_scancel_saves_and_really_cancels(slurm, submit):
    job = submit("--nodes=2")
    job.events("driver", 1)
    job.events("ray", 2)
    slurm.run("scancel", job.id)
    assert slurm.await_end(job.id) == "CANCELLED"
    assert slurm.field(job.id, "RestartCnt") == "0"
    assert job.events("saved", 1)[0]["on"] == ["n1", "n2"]


@pytest.mark.parametrize("partition", ["main", "requeuing"])
def test_a_preempted_job_saves_and_runs_again(slurm, submit, partition):
    """The partition `main` cancels what it pre-empts."""
    job = submit(f"--partition={partition}")
    node = job.events("driver", 1)[0]["node"]
    preempt(slurm, node)
    assert job.events("saved", 1)[0]["on"] == [node]
    slurm.await_requeue(job.id)
    job.finish(0)
    slurm.hurry(job.id)
    assert slurm.await_end(job.id) == "COMPLETED"


def test_scancel_also_cancels_a_job_that_is_about_to_be_preempted(slurm, submit):
    job = submit("--partition=graceful")
    preempt(slurm, job.events("driver", 1)[0]["node"])
    slurm.wait_until(lambda: slurm.field(job.id, "PreemptTime")[0].isdigit())
    time.sleep(2)  # Slurm's times are whole seconds.
    slurm.run("scancel", job.id)
    slurm.wait_until(lambda: slurm.field(job.id, "State") not in ("RUNNING", "COMPLETING"))
    assert slurm.field(job.id, "State") == "CANCELLED"


def test_a_failing_setup_line_ends_the_job(slurm, submit):
    job = submit("--setup=false")
    assert slurm.await_end(job.id) == "FAILED"
    assert "--setup" in job.log()


def test_requeueing_stops_when_it_achieves_nothing(slurm, submit):
    job = submit()
    (job.folder / "stalls").write_text("1")
    os.kill(job.events("driver", 1)[0]["pid"], signal.SIGKILL)
    slurm.await_requeue(job.id)
    slurm.hurry(job.id)
    job.events("driver", 2)
    slurm.warn(job.id)
    assert slurm.await_end(job.id) == "FAILED"
    assert "3 runs" in job.log()


def test_a_dead_node_is_started_again_and_ends_no_job(slurm, submit):
    job = submit("--nodes=2", "--cpus=3", "--gpus=1", "--memory=2G")
    for count in (2, 3, 4):
        ray = job.events("ray", count)[-1]
        assert ray["node"] == "n2"
        os.kill(ray["pid"], signal.SIGKILL)
    slurm.wait_until(lambda: "without it" in job.log())
    job.finish(1)
    assert slurm.await_end(job.id) == "FAILED"
    assert "The driver says goodbye." in job.log()
    assert slurm.field(job.id, "RestartCnt") == "0"
    rays = [ray["options"] for ray in job.events("ray")]
    assert len({ray["--temp-dir"] for ray in rays}) == 4
    for ray in rays:
        assert (ray["--num-cpus"], ray["--num-gpus"]) == ("3", "1")
        assert int(ray["--memory"]) + int(ray["--object-store-memory"]) == 2 * 2**30


def test_a_worker_requeues_and_queued_ones_end_with_the_sweep(slurm, submit):
    job = submit("--workers=2", "--cpus=4")  # There is room for the head and one worker.
    head, worker = job.events("ray", 2)
    assert (head["options"]["--num-cpus"], worker["options"]["--num-cpus"]) == ("0", "4")
    assert (job.folder / "contact").stat().st_mode & 0o777 == 0o600
    assert [slurm.field(one, "State") for one in job.workers] == ["RUNNING", "PENDING"]
    slurm.run("scontrol", "hold", job.workers[1])
    job.events("driver", 1)
    for one in (job.workers[0], job.id):  # With one --time, both run out together.
        slurm.warn(one)
    assert job.events("saved", 1)[0]["on"] == ["n1", "n2"]
    for one in (job.workers[0], job.id):
        slurm.await_requeue(one)
        slurm.hurry(one)
    head, worker = job.events("ray", 4)[2:]
    assert worker["options"]["--address"] == f"head:{head['pid']}"
    job.finish(0)
    assert slurm.await_end(job.id) == "COMPLETED"
    assert slurm.await_end(job.workers[1]) == "CANCELLED"
    assert not (job.folder / "contact").exists()


def test_workers_end_when_the_head_is_cancelled_in_the_queue(slurm, submit):
    job = submit("--workers=3", "--cpus=4", "--directive=head:--hold")
    assert {slurm.field(one, "State") for one in job.workers} == {"PENDING"}
    slurm.run("scancel", job.id)
    slurm.wait_until(lambda: not slurm.queue())
    assert job.events("ray") == []


@pytest.mark.parametrize("name", ["a b 'c' \"d\" $(touch x) `y` %j 5% #é", "a\\b\n#PBS -q x\r\n%j"])
def test_names_stay_text_and_secrets_stay_out(slurm, submit, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SBATCH_PARTITION", "urgent")
    title, uri = 'it\'s "a" $(touch x) `y` %j #é', "http://me:hunter2@127.0.0.1:9"
    comment = title + " \\ --hold"
    out = tmp_path / name
    job = submit(
        *("--set", f"name={json.dumps(title)}", f"--tracking-uri={uri}", "--partition=main"),
        *(f"--directive=--comment={comment}", "--setup=export MARK=$((6 * 7))", "--workers=1"),
        out=out,
    )
    (driver,) = job.events("driver", 1)
    job.events("ray", 2)
    assert slurm.field(job.id, "Name") == f"casn-{title}"
    assert slurm.field(job.id, "Comment") == comment
    assert slurm.field(job.id, "Partition") == "main"
    job.finish(0)
    assert slurm.await_end(job.id) == "COMPLETED"
    assert f"--out={out}" in driver["arguments"]
    assert casn.load_spec(driver["arguments"][1]).name == title
    assert (driver["uri"], driver["offline"], driver["mark"]) == (uri, "1", "42")
    assert "The driver says goodbye." in job.log()
    assert "Ray" in (job.folder / f"worker-{job.workers[0]}.log").read_text()
    assert not (tmp_path / "x").exists()
    assert "hunter2" not in job.said
    assert not [one for one in out.rglob("*") if one.is_file() and b"hunter2" in one.read_bytes()]


def test_a_refused_worker_takes_the_head_back(slurm, cli, table_file, tmp_path):
    (tmp_path / "spec.yaml").write_text(json.dumps({"dataset": str(table_file)}))
    options = ["--workers=2", "--directive=head:--hold", "--directive=workers:-p nowhere"]
    result = cli("submit", tmp_path / "spec.yaml", "--to=slurm", f"--out={tmp_path}/out", *options)
    assert (result.status, result.out) == (2, "")
    assert "invalid partition specified: nowhere" in result.err
    assert slurm.queue() == []
    assert not (tmp_path / "out").exists()
