"""What each row searched: its hyperparameters' ranges, from the manifest or from its trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from analysis.record.sweep import Record

MOST_CHOICES = 6
"""A number that took more values than this, in a search that is not on record, had a range."""


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    log: bool

    def share(self, value: float) -> float:
        """0 at the low end and 1 at the high end. A default can lie outside."""
        if not self.log:
            return (value - self.low) / (self.high - self.low)
        return math.log(value / self.low, self.high / self.low) if value > 0 else -math.inf


Searched = Span | list[Any]


def searched(record: Record, row: str) -> dict[str, Searched]:
    """The hyperparameters that vary among the row's trials."""
    tried: dict[str, set[Any]] = {}
    for trials in (trials for cell, trials in record.cells.items() if cell.row == row):
        for trial in trials.values():
            for name, value in trial.hparams.items():
                if isinstance(value, int | float | str):
                    tried.setdefault(name, set()).add(value)
    space = record.manifest.rows[row].space
    return {
        name: _search(space.get(name), values) for name, values in tried.items() if len(values) > 1
    }


def are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)


def span_of(values: Sequence[float]) -> Span:
    # A default of 0 often stands beside a search on a log scale.
    positive = [value for value in values if value > 0]
    if min(values) >= 0 and positive and max(positive) > 20 * min(positive):
        return Span(min(positive), max(positive), log=True)
    return Span(min(values), max(values), log=False)


def _search(declared: Any, tried: set[Any]) -> Searched:
    if isinstance(declared, dict):
        top = math.ceil(declared["high"]) - 1 if declared.get("integer") else declared["high"]
        if top > declared["low"]:
            return Span(declared["low"], top, bool(declared.get("log")))
    values = list(tried.union(declared) if isinstance(declared, list) else tried)
    if not are_numbers(values):
        return sorted(values, key=str)
    return span_of(values) if declared is None and len(values) > MOST_CHOICES else sorted(values)
