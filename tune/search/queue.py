"""Which trial may start next. Timing decides the order, and never a configuration."""

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.record.schema import Cell, Trial, canonical
from analysis.record.sweep import Record
from tune.events import Listener, TrialResult
from tune.search.conditions import new_trial
from tune.search.pruner import thresholds
from tune.search.samplers import (
    new_study,
    random_batch_size,
    random_config,
    tpe_config,
    tpe_history_size,
)
from tune.search.space import AlgorithmSpec
from tune.spec.schema import stored_spec

FAILURES = 10
CONFIGURATIONS = 3


@dataclass(repr=False)  # Tune would spell it out in a folder's name.
class TrialRequest:
    trial: Trial
    keep_step: int | None = None
    """The step whose model to keep, unless that is the best on the training domains."""
    thresholds: dict[int, float] = field(default_factory=dict)
    """Under early stopping, the validation score that it needs at these steps to go on."""


class FailureBreaker:
    """Each row's failures since its last result, in this run of the sweep."""

    def __init__(self, record: Record) -> None:
        self.budgets = record.manifest.plan.budgets
        self.proven = {trial.row for trial in record.planned() if trial.status != "failed"}
        self.failed: dict[str, list[str]] = defaultdict(list)

    def add(self, trial: Trial) -> None:
        if trial.status == "failed":
            self.failed[trial.row].append(canonical(trial.hparams))
        else:
            self.proven.add(trial.row)
            self.failed[trial.row].clear()

    def is_open(self, row: str) -> bool:
        # One configuration, such as a batch too large, fails in every cell.
        enough = FAILURES if row in self.proven else min(CONFIGURATIONS, self.budgets[row])
        return len(self.failed[row]) >= FAILURES and len(set(self.failed[row])) >= enough


Place = tuple[Cell, int]
Offer = tuple[float, int, int, int, tuple[str, ...], str]


def missing_indices(record: Record, cell: Cell) -> list[int]:
    """The cell's trials that never ran, or failed."""
    known = record.groups[cell]
    budget = record.manifest.plan.budgets[cell.row]
    return [i for i in range(budget) if i not in known or known[i].status == "failed"]


class TrialQueue(Listener):
    """Offers each missing trial once. It must hear of a trial's end after the record has it."""

    def __init__(self, record: Record, rows: Mapping[str, AlgorithmSpec]) -> None:
        self.record, self.rows = record, rows
        spec = stored_spec(record.manifest)
        self.search, self.train = spec.search, spec.train
        self.waiting = {cell: deque(missing_indices(record, cell)) for cell in record.groups}
        self.running: dict[Cell, set[int]] = {cell: set() for cell in record.groups}
        # Auxiliary runs go first, as they decide at which step a trial's model is kept.
        self.blocked_by: dict[Place, set[Cell]] = {}
        self.blocks: dict[Place, list[Cell]] = defaultdict(list)
        self.remaining = sum(map(len, self.waiting.values()))
        self.ready: list[Offer] = []
        self.studies: dict[Cell, Any] = defaultdict(new_study)
        self.breaker = FailureBreaker(record)
        self.held: dict[str, list[Offer]] = defaultdict(list)
        """The trials of rows that only fail. A result from a running trial frees them."""
        for cell in record.groups:
            self._promote(cell)

    def take(self) -> TrialRequest | None:
        """The next trial, or None while all that remain wait for running ones."""
        while self.ready and self.breaker.is_open(row := self.ready[0][-1]):
            self.held[row].append(heapq.heappop(self.ready))
        if not self.ready:
            return None
        _, index, _, seed, test_domains, row = heapq.heappop(self.ready)
        cell = Cell(row, test_domains, seed)
        self.remaining -= 1
        trial = new_trial(self.record.manifest, cell, index, self._config(cell, index))
        if cell not in self.record.cells:
            trial.role = "auxiliary"
        step = self.record.rule.step_to_keep(trial, self.train.steps - 1)
        return TrialRequest(trial, step, self._thresholds(trial))

    def on_trial_end(self, result: TrialResult) -> None:
        trial = result.trial
        self.breaker.add(trial)
        if not self.breaker.is_open(trial.row):
            for offer in self.held.pop(trial.row, ()):
                heapq.heappush(self.ready, offer)
        self.running[trial.cell].remove(trial.index)
        self._promote(trial.cell)
        self._unblock(trial.cell, trial.index, trial.status == "failed")

    def _unblock(self, group: Cell, index: int, failed: bool) -> None:
        for cell in self.blocks.pop((group, index), ()):
            if (cell, index) not in self.blocked_by:
                continue
            self.blocked_by[cell, index].remove(group)
            if failed:  # It stays pending, until the next run has retried the failure.
                del self.blocked_by[cell, index]
                self.remaining -= 1
                self._unblock(cell, index, failed)
            elif not self.blocked_by[cell, index]:
                del self.blocked_by[cell, index]
                self._offer(cell, index)

    def _promote(self, cell: Cell) -> None:
        waiting, running = self.waiting[cell], self.running[cell]
        while waiting and min(running, default=waiting[0]) >= self._awaited(waiting[0]):
            index = waiting.popleft()
            running.add(index)
            runs = {group: self.record.find(group, index) for group in self.record.needs(cell)}
            if unmet := {group for group, run in runs.items() if not run or run.status == "failed"}:
                self.blocked_by[cell, index] = unmet
                for group in unmet:
                    self.blocks[group, index].append(cell)
            else:
                self._offer(cell, index)

    def _offer(self, cell: Cell, index: int) -> None:
        # Breadth first: every cell has a result early, and all cells stay busy to the end.
        # Within a round the longest go first, so that the sweep does not end on one of them.
        # Old failures come last, the oldest first, so that they can never keep the rest waiting.
        failure = self.record.find(cell, index)
        failed_at = failure.started if failure else 0.0
        order = failed_at, index, -self._batch_size(cell, index)
        heapq.heappush(self.ready, (*order, cell.seed, cell.test_domains, cell.row))

    def _batch_size(self, cell: Cell, index: int) -> int:
        """The best guess at a trial's length. TPE's is not known before the trial starts."""
        if self.search.method == "grid":
            return self.record.manifest.plan.grids[cell.row][index].get("batch_size", 0)
        if self._history_size(index):
            return 0
        return random_batch_size(self.rows[cell.row], cell.seed, index)

    def _awaited(self, index: int) -> int:
        """How many of its cell's first trials must have ended before this one starts."""
        if self.search.early_stopping:
            return max(0, index - self.search.parallel + 1)
        return self._history_size(index)

    def _thresholds(self, trial: Trial) -> dict[int, float]:
        if not (halving := self.record.manifest.halving):
            return {}
        known = self.record.groups[trial.cell]
        onset = self.rows[trial.row].code.algorithm._onset(trial.hparams)
        earlier = [known[i] for i in range(self._awaited(trial.index))]
        return thresholds(onset, earlier, halving, self.train.eval_every)

    def _history_size(self, index: int) -> int:
        adaptive = self.search.method == "tpe"
        return tpe_history_size(index, self.search.parallel) if adaptive else 0

    def _config(self, cell: Cell, index: int) -> dict[str, Any]:
        known, row = self.record.groups[cell], self.rows[cell.row]
        if index in known:  # A failed trial is tried again as it was.
            return known[index].hparams
        if self.search.method == "grid":
            return self.record.manifest.plan.grids[cell.row][index]
        if size := self._history_size(index):
            history = [known[i] for i in range(size)]
            study = self.studies[cell]
            if not self.waiting[cell]:
                del self.studies[cell]
            return tpe_config(row, cell.seed, index, history, self.record.rule, study)
        return random_config(row, cell.seed, index)
