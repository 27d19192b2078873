"""The bound's term M against δ, on the training domains' validation rows.

    python benchmarks/delta.py SPEC.yaml… [--runs 3] [--deltas 0.3,1,3,10,30]

Each δ gets the same runs, which take the spec's CaSN rows, held-out domains, seeds and
configurations in turn. M is taken at the step that validation selects. No held-out score is read.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import torch

from analysis.record.rows import VARIANTS
from analysis.record.rules import own_rule
from analysis.record.schema import Cell
from tune.driver import inputs_for
from tune.execution.local import LocalExecutor
from tune.search.conditions import new_trial
from tune.search.plan import make_plan, open_data
from tune.search.queue import TrialRequest
from tune.search.samplers import random_config
from tune.search.space import resolve_rows
from tune.spec.loader import load_spec
from tune.spec.model import backbone_name, load_network
from tune.storage.manifest import new_manifest
from tune.trial import TrialContext, run_trial

CPU = torch.device("cpu")


def measure(path: Path, deltas: Sequence[float], runs: int) -> Iterator[list[float]]:
    """For each δ, the M of each run."""
    spec = load_spec(path, {"keep": "none", "train.precision": "fp32"})
    rows, data, network = resolve_rows(spec), open_data(spec), load_network(spec)
    plan = make_plan(spec, rows, data)
    manifest = new_manifest(spec, rows, plan, data, {backbone_name(spec): network})
    inputs = inputs_for(LocalExecutor(CPU), "fp32", data, network)
    code = {name: row.code for name, row in rows.items()}
    context = TrialContext(manifest, code, {backbone_name(spec): inputs})
    axes = [name for name in rows if name in VARIANTS], plan.test_domains, plan.seeds
    for delta in deltas:
        found = []
        for run in range(runs):
            cell = Cell(*(axis[run % len(axis)] for axis in axes))
            config = random_config(rows[cell.row], cell.seed, run) | {"delta": delta}
            planned = new_trial(manifest, cell, run, config)
            trial = run_trial(TrialRequest(planned, None), context, CPU).trial
            if (step := own_rule(trial).best_step(trial)) is None:
                raise SystemExit(f"{path} at δ = {delta:g}: {trial.error}")
            found.append(trial.metrics["bound/m"][trial.steps.index(step)])
        yield found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("specs", type=Path, nargs="+", help="as `casn init` writes them")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--deltas", default="0.3,1,3,10,30")
    options = parser.parse_args()
    deltas = [float(one) for one in options.deltas.split(",")]
    torch.set_num_threads(1)
    for path in options.specs:
        for delta, found in zip(deltas, measure(path, deltas, options.runs), strict=True):
            spread = f"{min(found):.0%} to {max(found):.0%}"
            print(f"{path.stem}, δ = {delta:g}: M {median(found):.0%} ({spread})", flush=True)


if __name__ == "__main__":
    main()
