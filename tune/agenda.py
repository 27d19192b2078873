"""Which trial may start next. Timing decides the order, and never a configuration."""

import heapq
from collections import deque
from collections.abc import Mapping
from typing import Any

from analysis.record import Cell, Record, Trial
from tune.rows import Row
from tune.search import random_config, tpe_config, tpe_history_size
from tune.trial import new_trial


def missing_indices(record: Record, cell: Cell) -> list[int]:
    """The cell's trials that never ran, or failed."""
    known = record.cells[cell]
    budget = record.manifest.plan.budgets[cell.row]
    return [i for i in range(budget) if i not in known or known[i].status == "failed"]


class Agenda:
    """Offers each missing trial once. Call `release` when its result is in the record."""

    def __init__(self, record: Record, rows: Mapping[str, Row]) -> None:
        self.record, self.rows = record, rows
        self.search = record.manifest.spec["search"]
        self.waiting = {cell: deque(missing_indices(record, cell)) for cell in record.cells}
        self.running: dict[Cell, set[int]] = {cell: set() for cell in record.cells}
        self.remaining = sum(map(len, self.waiting.values()))
        self.ready: list[tuple[int, int, tuple[str, ...], str]] = []
        for cell in record.cells:
            self._promote(cell)

    def take(self) -> Trial | None:
        """The next trial, or None while all that remain wait for running ones."""
        if not self.ready:
            return None
        index, seed, test_domains, row = heapq.heappop(self.ready)
        cell = Cell(row, test_domains, seed)
        self.remaining -= 1
        return new_trial(self.record.manifest, cell, index, self._config(cell, index))

    def release(self, trial: Trial) -> None:
        self.running[trial.cell].remove(trial.index)
        self._promote(trial.cell)

    def _promote(self, cell: Cell) -> None:
        waiting, running = self.waiting[cell], self.running[cell]
        while waiting and min(running, default=waiting[0]) >= self._history_size(waiting[0]):
            index = waiting.popleft()
            running.add(index)
            # Breadth first: every cell has a result early, and all cells stay busy to the end.
            heapq.heappush(self.ready, (index, cell.seed, cell.test_domains, cell.row))

    def _history_size(self, index: int) -> int:
        adaptive = self.search["method"] == "tpe"
        return tpe_history_size(index, self.search["parallel"]) if adaptive else 0

    def _config(self, cell: Cell, index: int) -> dict[str, Any]:
        known, row = self.record.cells[cell], self.rows[cell.row]
        if index in known:  # A failed trial is tried again as it was.
            return known[index].hparams
        if self.search["method"] == "grid":
            return self.record.manifest.plan.grids[cell.row][index]
        if size := self._history_size(index):
            return tpe_config(row, cell.seed, index, [known[i] for i in range(size)])
        return random_config(row, cell.seed, index)
