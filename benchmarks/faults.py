"""Kill parts of a running sweep at random, and compare it with an undisturbed one.

    python benchmarks/faults.py [--trials 72] [--kills 16] [--steps 241] [--seed 0]

It starts a Ray cluster of two nodes and an MLflow server on this machine. A quarter of the trials
last long enough to be running MLflow runs, and half of the kills wait until one has just got a new
point. The exit status is 1 if the two sweeps differ in anything.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import requests

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
os.environ |= {"RAY_health_check_period_ms": "500"}  # Ray then misses a node within seconds.

KINDS = ("worker", "node", "driver", "mlflow")
TRIALS_PER_CELL = 6
PATIENCE_SECONDS = 600
"""Without a new result for this long, the sweep counts as stuck."""
SLOW_ROW = """
import time
from pathlib import Path

from casn.algorithms.casn import CaSNWithIRM


class Slow(CaSNWithIRM):
    def update(self, x, y, step):
        if Path({killing!r}).exists():
            time.sleep({pause})
        return super().update(x, y, step)
"""
SLOW_SECONDS = 14.5
"""What each of its trials takes while kills are still to come."""


def sweep_spec(trials: int, steps: int) -> dict[str, Any]:
    """Four rows under TPE, so that a lost or misplaced result would also change later trials."""
    return {
        "name": "faults",
        "dataset": "rotated-digits",
        "algorithms": ["erm", "dann", "mixup", "slow:Slow"],
        "test_domains": ["75"],
        "seeds": list(range(-(-trials // (4 * TRIALS_PER_CELL)))),
        "search": {"method": "tpe", "trials": TRIALS_PER_CELL},
        "train": {"steps": steps, "eval_every": max(1, steps // 6)},
        "resources": {"gpus": 0},
        "recovery": {"save_every": 0.15, "retries": 10},
    }


class Rig:
    """The cluster, the server and the driver, each of which can be killed and started again."""

    def __init__(self, folder: Path) -> None:
        from ray.cluster_utils import Cluster

        self.folder, self.log = folder, (folder / "log").open("a")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        self.server = self._start_server()
        self.driver: subprocess.Popen[bytes] | None = None
        head = {"num_cpus": 1, "include_dashboard": False}
        self.cluster = Cluster(initialize_head=True, head_node_args=head)
        self.node = self.cluster.add_node(num_cpus=1)

    def casn(self, *arguments: str) -> subprocess.Popen[bytes]:
        return self._start("casn", *arguments)

    def start_driver(self) -> None:
        options = "--out=disturbed", f"--address={self.cluster.address}"
        self.driver = self.casn("sweep", "spec.yaml", *options, f"--tracking-uri={self.uri}")

    def kill(self, kind: str, rng: random.Random) -> bool:
        """With SIGKILL. False if there is nothing of that kind just now."""
        if kind == "worker":
            workers = list(_busy_workers())
            with contextlib.suppress(IndexError, psutil.NoSuchProcess):
                rng.choice(workers).kill()
                return True
            return False
        if kind == "node":
            self.cluster.remove_node(self.node, allow_graceful=False)
            self.node = self.cluster.add_node(num_cpus=1, wait=False)
        elif kind == "driver":
            _end(self.driver)
            self.start_driver()
        elif self.server_is_up():
            _end(self.server)
            self.server = self._start_server()
        else:
            return False
        return True

    def server_is_up(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def is_live(self, since: float) -> bool:
        """Whether a running run has a point that was measured after that time."""
        # MLflow numbers its experiments, and the sweep's is the first after its own.
        query = {"experiment_ids": ["1"], "filter": "attributes.status = 'RUNNING'"}
        try:
            found = requests.post(f"{self.uri}/api/2.0/mlflow/runs/search", json=query, timeout=5)
            runs = found.json().get("runs", [])
        except requests.RequestException:
            return False
        tags = [{tag["key"] for tag in run["data"]["tags"]} for run in runs]
        return any(
            point["timestamp"] > 1000 * since
            for run, names in zip(runs, tags, strict=True)
            if "casn.started" not in names
            for point in run["data"].get("metrics", [])
        )

    def close(self) -> None:
        family = psutil.Process().children(recursive=True)
        _end(self.driver)
        _end(self.server)
        self.cluster.shutdown()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _start_server(self) -> subprocess.Popen[bytes]:
        store = f"--backend-store-uri=sqlite:///{self.folder}/server.db"
        return self._start("mlflow", "server", f"--port={self.port}", "--workers=1", store)

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", *arguments]
        streams = {"stdout": self.log, "stderr": self.log}
        return subprocess.Popen(command, cwd=self.folder, process_group=0, **streams)


def _busy_workers() -> Iterator[psutil.Process]:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if re.match(r"ray::\w+\.train", " ".join(process.cmdline())):
                yield process


def _end(process: subprocess.Popen[bytes] | None) -> None:
    if process and process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def stored(folder: Path, kind: str = "trials") -> dict[str, bytes]:
    return {path.stem: path.read_bytes() for path in folder.glob(f"{kind}/[!.]*")}


def disturb(rig: Rig, total: int, kills: int, rng: random.Random) -> tuple[Counter[str], set[str]]:
    """Run the sweep to its end. Gives the kills made, and the trials that were recorded twice."""
    kinds = [KINDS[i % len(KINDS)] for i in range(kills)]
    at_random, when_live = kinds[: kills // 2], kinds[kills // 2 :]
    rng.shuffle(when_live)
    moments = rng.sample(range(1, int(0.75 * total)), len(at_random))
    plan = [(when, kind, rng.random() / 2) for when, kind in zip(moments, at_random, strict=True)]
    made, doubled, first_seen = Counter(dict.fromkeys(KINDS, 0)), set(), {}
    (killing := rig.folder / "killing").touch()
    rig.start_driver()
    changed, last_kill = time.monotonic(), time.time()

    def killed(kind: str, moment: str) -> bool:
        nonlocal last_kill
        if done := rig.kill(kind, rng):
            print(f"Killed: {kind}, {moment}after {len(first_seen)} trials", file=sys.stderr)
            made[kind] += 1
            last_kill = time.time()
        return done

    while rig.driver.poll() is None and time.monotonic() - changed < PATIENCE_SECONDS:
        for path in (rig.folder / "disturbed").glob("trials/[!.]*"):
            changed = changed if path.stem in first_seen else time.monotonic()
            written = path.stat().st_mtime_ns
            if first_seen.setdefault(path.stem, written) != written:
                doubled.add(path.stem)
        for entry in [entry for entry in plan if entry[0] <= len(first_seen)]:
            _, kind, delay = entry
            time.sleep(delay)
            if killed(kind, ""):
                plan.remove(entry)
        if when_live and rig.is_live(last_kill) and killed(when_live[-1], "during a live run, "):
            when_live.pop()
        if not (plan or when_live):
            killing.unlink(missing_ok=True)
        time.sleep(0.25)
    return made, doubled


def mirror_faults(rig: Rig, trials: dict[str, Any]) -> Iterator[str]:
    from mlflow import MlflowClient

    with contextlib.closing(sqlite3.connect(rig.folder / "server.db")) as store:
        query = "SELECT count(*), count(DISTINCT run_uuid || key || '@' || step) FROM metrics"
        points, distinct = store.execute(query).fetchone()
    if points != distinct:
        yield f"MLflow has {points - distinct} repeated points"
    client = MlflowClient(rig.uri)
    experiment = client.get_experiment_by_name("faults").experiment_id
    runs = client.search_runs([experiment], max_results=50_000)
    live = sum(  # A run that is written only at its trial's end has the trial's own start.
        run.info.start_time != round(1000 * float(run.data.tags["casn.started"]))
        for run in runs
        if "casn.started" in run.data.tags
    )
    print(f"MLflow has {points:,} points, and {live} of its runs began while their trials ran.")
    yield from (
        f"{run.info.run_name} is {run.info.status}" for run in runs if run.info.status != "FINISHED"
    )
    runs = [run for run in runs if "casn.summary" not in run.data.tags]
    if sorted(run.data.tags.get("casn.trial", "") for run in runs) != sorted(trials):
        yield f"MLflow has {len(runs)} runs for {len(trials)} trials"
        return
    for run in runs:
        trial = trials[run.data.tags["casn.trial"]]
        for name in ("val/accuracy", "test/accuracy"):
            steps = [point.step for point in client.get_metric_history(run.info.run_id, name)]
            if sorted(steps) != trial["steps"]:
                yield f"{run.info.run_name} has {name} at the steps {steps}"
        for name, values in trial["metrics"].items():
            held = {one.step: one.value for one in client.get_metric_history(run.info.run_id, name)}
            measured = zip(trial["steps"], values, strict=True)
            if held != {step: value for step, value in measured if value is not None}:
                yield f"{run.info.run_name} has {name} as {held}"


def differences(calm: Path, disturbed: Path) -> Iterator[str]:
    def results(folder: Path) -> dict[str, Any]:
        fields = "index", "hparams", "status", "steps", "scores", "metrics"
        trials = {key: json.loads(text) for key, text in stored(folder).items()}
        return {key: [trial[name] for name in fields] for key, trial in trials.items()}

    if (calm / "table.csv").read_bytes() != (disturbed / "table.csv").read_bytes():
        yield "the tables differ"
    if results(calm) != results(disturbed):
        yield "the trials differ"
    if stored(calm, "checkpoints") != stored(disturbed, "checkpoints"):
        yield "the checkpoints differ"


def run(rig: Rig, kills: int, seed: int) -> list[str]:
    calm, disturbed, start = rig.folder / "calm", rig.folder / "disturbed", time.monotonic()
    if rig.casn("sweep", "spec.yaml", "--out=calm", f"--address={rig.cluster.address}").wait():
        return ["the undisturbed sweep failed"]
    middle = time.monotonic()
    made, doubled = disturb(rig, len(stored(calm)), kills, random.Random(seed))
    if rig.driver.returncode != 0:
        return [f"the sweep ended with the status {rig.driver.returncode}"]
    ratio = (time.monotonic() - middle) / (middle - start)
    trials = {key: json.loads(text) for key, text in stored(disturbed).items()}
    # Only a driver that said so may leave the mirror to `casn sync`.
    if synced := "MLflow lacks some results" in (rig.folder / "log").read_text():
        while not rig.server_is_up() and rig.server.poll() is None:
            time.sleep(0.2)
        rig.casn("sync", "disturbed").wait()
    resumed = sum("resumed_at" in trial["worker"] for trial in trials.values())
    print(f"{len(trials)} trials, {made.total()} kills: ", end="")
    print(", ".join(f"{count} {kind}" for kind, count in made.items()))
    print(f"{resumed} trials went on from a snapshot. The sweep took {ratio:.1f} times as long.")
    print(f"MLflow caught up {'by `casn sync`' if synced else 'by itself'}.")
    faults = [*differences(calm, disturbed), *mirror_faults(rig, trials)]
    faults += [f"the trial {key} was recorded twice" for key in doubled]
    faults += ["no trial used a snapshot"] * (kills >= 16 and not resumed)
    return faults + ["the sweep ended before the last kill"] * (made.total() < kills)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("trials", 72), ("kills", 16), ("steps", 241), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="casn-faults-") as scratch:
        folder = Path(scratch)
        (folder / "spec.yaml").write_text(json.dumps(sweep_spec(options.trials, options.steps)))
        slow = SLOW_ROW.format(killing=str(folder / "killing"), pause=SLOW_SECONDS / options.steps)
        (folder / "slow.py").write_text(slow)
        with contextlib.closing(Rig(folder)) as rig:
            faults = run(rig, options.kills, options.seed)
        if faults:
            print((folder / "log").read_text()[-10_000:], file=sys.stderr)
    print(
        "\n".join(faults)
        or "Tables, trials, checkpoints and MLflow runs are all as they should be."
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
