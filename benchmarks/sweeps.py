"""What the sweep benchmarks share: a spec, run as a user would or in plain loops."""

import argparse
import itertools
import json
import os
import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from timing import CASN, Process, arguments, cores, run_process

from analysis.record.reader import read_record
from analysis.record.schema import Trial
from analysis.record.sweep import Record

# Both sides of a benchmark get the same settings, and neither logs to the user's own server.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "MLFLOW_DISABLE_TELEMETRY": "true"}
for variable in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(variable, None)


def arguments_with_table(doc: str | None, repeats: int) -> argparse.ArgumentParser:
    parser = arguments(doc, repeats)
    parser.add_argument("table", type=existing, help="features as .npz, such as PACS's")
    return parser


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def last_domain(table: Path) -> str:
    with np.load(table) as arrays:
        return str(np.unique(arrays["domain"])[-1])


def write_spec(folder: Path, table: Path, **settings: Any) -> Path:
    path = folder / "spec.yaml"
    fixed = {"name": "benchmark", "dataset": str(table), "resources": {"gpus": 0}}
    path.write_text(json.dumps(fixed | settings))
    return path


def mirrored(database: Path) -> int:
    """How many evaluations an MLflow store holds."""
    with closing(sqlite3.connect(database)) as store:
        return store.execute("SELECT count(*) FROM metrics WHERE key = 'val/accuracy'").fetchone()[
            0
        ]


def seconds_per_trial(trials: Sequence[Trial]) -> float:
    """Of one core, whatever it went into, from when every process has ended a trial to the end.

    A first trial pays for imports that torch puts off until then, and so counts as start-up.
    """
    first_ends: dict[int, float] = {}
    for trial in sorted(trials, key=end):
        first_ends.setdefault(trial.worker["pid"], end(trial))
    began = max(list(first_ends.values())[: cores()])
    done = sum(min(1, max(0, end(trial) - began) / trial.seconds) for trial in trials)
    return cores() * (max(map(end, trials)) - began) / done


def looped(spec: Path) -> list[Trial]:
    """The trials of a random search in plain loops, one to a core, which store and log nothing."""
    with tempfile.TemporaryDirectory() as claims, ThreadPoolExecutor(cores()) as threads:
        processes = list(
            threads.map(run_process, [[sys.executable, __file__, spec, claims]] * cores())
        )
    return [Trial(**trial) for process in processes for trial in json.loads(process.stdout)]


def loop(spec: str, claims: str) -> None:
    import torch

    from tune.search.conditions import new_trial
    from tune.search.queue import TrialRequest
    from tune.search.samplers import random_config
    from tune.sweep import prepare
    from tune.trial import Inputs, TrialContext, run_trial

    torch.set_num_threads(1)
    sweep = prepare(spec, Path(claims, "unused"), (), None, None)
    manifest, trials = sweep.open_record(None)[0].manifest, []
    context = TrialContext(
        manifest, {n: row.code for n, row in sweep.rows.items()}, {None: Inputs(sweep.data, None)}
    )
    places = itertools.product(range(sweep.spec.search.trials), sweep.plan.cells)
    for number, (index, cell) in enumerate(places):
        with suppress(FileExistsError):
            Path(claims, str(number)).mkdir()  # Whichever loop is free takes the next trial.
            hparams = random_config(sweep.rows[cell.row], cell.seed, index)
            job = TrialRequest(new_trial(manifest, cell, index, hparams))
            trials.append(run_trial(job, context, torch.device("cpu")).trial)
    print(json.dumps(list(map(asdict, trials))))


def end(trial: Trial) -> float:
    return trial.started + trial.seconds


@dataclass(frozen=True)
class Sweep:
    process: Process
    record: Record

    @classmethod
    def run(cls, spec: Path, out: Path, *options: str) -> "Sweep":
        """The whole command, from its first import to its report and the last run in MLflow."""
        return cls(run_process([*CASN, "sweep", spec, "--out", out, *options]), read_record(out))

    @property
    def accuracy(self) -> float:
        """The winners' mean on their held-out domains, in percent."""
        rule = self.record.rule
        winners = (rule.select(trials.values()) for trials in self.record.cells.values())
        return 100 * fmean(winner.test_accuracy for winner in winners)


if __name__ == "__main__":
    loop(*sys.argv[1:])
