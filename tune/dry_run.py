"""`casn sweep --dry-run`: what a sweep would run, and what that should cost."""

import math
import resource
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from analysis.record.schema import MANY_DOMAINS, Trial
from analysis.record.sweep import Record
from analysis.record.wording import duration, wrapped
from analysis.tables.text import markdown_grid
from casn.data.dataset import FeatureTable
from casn.data.problems import counted
from casn.errors import first_line
from casn.metrics import METRICS
from casn.training.evaluation import Evaluation, evaluated_steps
from casn.training.fitting import Fitter
from casn.training.process import isolated, using_threads
from casn.training.trainer import Trainer
from tune.plan_summary import describe_plan
from tune.search.checks import has_heavy_steps
from tune.search.conditions import new_trial
from tune.search.queue import TrialRequest, missing_indices
from tune.search.samplers import default_config
from tune.spec.resources import allocate, this_machine
from tune.sweep import Sweep
from tune.trial import Inputs, TrialContext, trainer_for

TIMED_STEPS, TIMED_SECONDS = 20, 0.3
"""For each row, whichever comes first."""
TIMED_ROWS, TIMED_SHARE = 10_000, 0.03
"""For a reference row: the most rows that it is fitted to, and the share of its stages."""
START_SECONDS, OVERHEAD_SECONDS = 20, 0.1
"""Of Ray and MLflow: for the sweep, and for each trial."""
BYTES_PER_VALUE = 350
"""Of a curve, in the trial's file and in MLflow's store with its indices."""
BYTES_PER_SCORE = 20
"""Of a curve that only the trial's file has."""
BYTES_PER_EXAMPLE = 3
"""Of stored predictions, beside the logits: its row and label, compressed."""
T = TypeVar("T")


@dataclass(frozen=True)
class _Cost:
    """Of one trial."""

    seconds: float
    record_bytes: int
    checkpoint_bytes: int
    prediction_bytes: int


class _Run(NamedTuple):
    """A whole run, as foreseen from its start."""

    seconds: float
    evaluation: Evaluation
    evaluations: int
    model_bytes: int


def describe_sweep(sweep: Sweep, folder: Path) -> str:
    """`folder` is the sweep's, as the user wrote it."""
    record, aside = sweep.open_record(None)
    sweep.warn_of_changes(record)
    plan, planned, to_run = sweep.plan, Counter[str](), Counter[str]()
    for group in record.groups:
        planned[group.row] += plan.budgets[group.row]
        to_run[group.row] += len(missing_indices(record, group))
    grid = [[row, *map(str, (n, planned[row], to_run[row]))] for row, n in plan.budgets.items()]
    auxiliary = record.size - sum(plan.budgets[cell.row] for cell in record.cells)
    extra = f" ({auxiliary:,} of them only to validate the others)" if auxiliary else ""
    each = "trials per domain and seed" if plan.holds_out else "trials per seed"
    left = f", with {to_run.total():,} still to run" if to_run.total() < record.size else ""
    total = f"In all {counted(record.size, 'trial')}{extra}{left}."
    found = [total, f"The results go to {folder}."]
    if aside:
        found.append(f"{counted(len(aside), 'earlier trial')} would be set aside.")
    blocks = [
        describe_plan(sweep),
        markdown_grid(["algorithm", each, "trials", "to run"], grid),
        wrapped(" ".join(found)),
        wrapped(_estimate(sweep, record, +to_run)) if to_run.total() else None,
    ]
    return "\n\n".join(filter(None, blocks))


def _estimate(sweep: Sweep, record: Record, to_run: Counter[str]) -> str:
    spec, manifest = sweep.spec, record.manifest
    if not isinstance(sweep.data, FeatureTable):
        return "The time is not estimated, as that would need the backbone."
    if has_heavy_steps(spec, len(manifest.splitter.fold(sweep.plan.test_domains[0]).train)):
        return "The time is not estimated, as a step on so many domains may take seconds."
    code = {name: row.code for name, row in sweep.rows.items()}
    context = TrialContext(manifest, code, {None: Inputs(sweep.data, None)})
    cells = {cell.row: cell for cell in record.cells}
    try:
        share = allocate(spec, [this_machine()], "this machine")
        trials = [new_trial(manifest, cells[n], 0, default_config(sweep.rows[n])) for n in to_run]
        with using_threads(share.threads), isolated(device := share.device):
            _measure(trials[0], context, device)  # The first also pays for torch's lazy imports.
            costs = {trial.row: _measure(trial, context, device) for trial in trials}
    except Exception as error:  # The machine is too small, or a user's algorithm fails.
        return f"The time is not estimated: {first_line(error)}."
    seconds = sum(n * (costs[row].seconds + OVERHEAD_SECONDS) for row, n in to_run.items())
    at_once = min(share.slots, to_run.total())
    cells_per_row = len(record.cells) // len(sweep.rows)
    disk = sum(
        n * costs[row].record_bytes
        + {"all": n, "winners": cells_per_row, "none": 0}[spec.keep] * costs[row].checkpoint_bytes
        + (n if spec.keep == "all" else cells_per_row) * costs[row].prediction_bytes
        for row, n in to_run.items()
    )
    stops = bool(spec.search.early_stopping or spec.train.patience)
    memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        f"Expect about {duration(START_SECONDS + seconds / at_once)} on this "
        f"machine, with {counted(at_once, 'trial')} at once"
        f"{', or less if trials stop early' * stops}. "
        f"A trial needs {_size(memory)} of memory, and the sweep {_size(disk)} of disk. "
        "These are estimates from a few timed steps."
    )


def _measure(trial: Trial, context: TrialContext, device: torch.device) -> _Cost:
    began = time.perf_counter()
    trainer = trainer_for(TrialRequest(trial), context, device)
    setup = time.perf_counter() - began
    run = _time_fit(trainer) if isinstance(trainer, Fitter) else _time_steps(trainer)
    evaluation, trained = run.evaluation, len(trial.train_domains)
    domains = sum(map(len, evaluation.scores.values())) - trained * (trained > MANY_DOMAINS)
    values = len(evaluation.metrics) + 4 + 2 * len({"accuracy", trial.metric})
    scored, classes = (
        sum(map(len, trainer.splits.test.values())),
        len(context.manifest.data.classes),
    )
    return _Cost(
        setup + run.seconds,
        run.evaluations * (BYTES_PER_VALUE * values + BYTES_PER_SCORE * len(METRICS) * domains),
        run.model_bytes,
        scored * (4 * classes + BYTES_PER_EXAMPLE),
    )


def _time_steps(trainer: Trainer) -> _Run:
    config, marks = trainer.config, []
    for step, (x, y) in enumerate(trainer.batches()):
        trainer.algorithm.update(x, y, step)
        marks.append(time.perf_counter())
        if step == TIMED_STEPS or marks[-1] - marks[0] > TIMED_SECONDS:
            break
    step_seconds = (marks[-1] - marks[0]) / max(1, len(marks) - 1)
    evaluation, evaluating = _timed(lambda: trainer.evaluate(0))
    evaluations = len(evaluated_steps(config.steps, config.eval_every))
    seconds = config.steps * step_seconds + evaluations * evaluating
    return _Run(seconds, evaluation, evaluations, _bytes(trainer.algorithm))


def _time_fit(fitter: Fitter) -> _Run:
    """From some of the rows, and the first stages of a row that grows."""
    algorithm, evaluations = fitter.algorithm, len(fitter.evaluated)
    fitter.fit(math.ceil(len(fitter.pool) / 100))  # This pays for the library's import.
    every = math.ceil(len(fitter.pool) / TIMED_ROWS)
    _, fitting = _timed(lambda: fitter.fit(every))
    bare, (_, least) = _bytes(algorithm), _timed(lambda: fitter.evaluate(0))
    _, growing = _timed(lambda: algorithm.grow(TIMED_SHARE))
    evaluation, evaluating = _timed(lambda: fitter.evaluate(0))
    if algorithm.has_stages:  # On average, an evaluation has half of the stages.
        evaluating += max(0, evaluating - least) / (2 * TIMED_SHARE)
    seconds = every * (fitting + growing / TIMED_SHARE) + evaluations * evaluating
    size = bare + round((_bytes(algorithm) - bare) / TIMED_SHARE)
    return _Run(seconds, evaluation, evaluations, size)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def _bytes(model: torch.nn.Module) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"
