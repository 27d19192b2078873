"""Each cell's outcome, and how far the whole sweep has come."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from analysis.record.rules import SelectedTrial
from analysis.record.schema import Cell, Trial
from analysis.record.sweep import Record


class Outcome:
    """Where these rows compete for the cell's held-out domain and seed."""

    def __init__(self, record: Record, cell: Cell, rows: Sequence[str]) -> None:
        cells = [cell._replace(row=row) for row in rows]
        needed = [group for one in cells for group in record.needs(one)]
        self.cell, self.rows, self.rule = cell, list(rows), record.rule
        self.trials, self.budget = _gather(record, cells)
        self.auxiliary, self.auxiliary_budget = _gather(record, needed)

    @cached_property
    def winner(self) -> SelectedTrial | None:
        return self.rule.select(self.trials)

    @property
    def counts(self) -> dict[str, int]:
        return count_trials(self.trials + self.auxiliary, self.budget + self.auxiliary_budget)

    @property
    def complete(self) -> bool:
        return is_complete(self.counts)

    @property
    def reason(self) -> str:
        """Which of its trials gave no result."""
        counts = self.counts
        kinds = [f"{counts[k]} {k}" for k in ("diverged", "failed", "pending") if counts[k]]
        extra = f" and {self.auxiliary_budget} auxiliary" if self.auxiliary_budget else ""
        why = ", ".join(kinds) or "none has a score, as the rows that validate it have one class"
        return f"of {self.budget} planned{extra}, {why}"


def count_trials(trials: Iterable[Trial], planned: int) -> dict[str, int]:
    found: Counter[str] = Counter(trial.status for trial in trials)
    return {
        "planned": planned,
        **{status: found[status] for status in ("finished", "stopped_early", "diverged", "failed")},
        "pending": planned - found.total(),
    }


def is_complete(counts: dict[str, int]) -> bool:
    """Diverging is a result. A failure is not, and the next run retries it."""
    return counts["failed"] == counts["pending"] == 0


def report_rows(record: Record) -> list[str]:
    """Each backbone's rows, and after them the one that picks among its variants."""
    backbones = list(dict.fromkeys(row.on for row in record.manifest.planned_rows))
    rows = [row for row in record.rows.values() if len(row.picks_among) != 1]
    rows.sort(key=lambda row: (backbones.index(row.on), bool(row.picks_among)))
    return [row.label for row in rows]


def outcome(record: Record, cell: Cell) -> Outcome:
    return Outcome(record, cell, record.rows[cell.row].picks_among or [cell.row])


def _gather(record: Record, groups: Sequence[Cell]) -> tuple[list[Trial], int]:
    trials = [trial for group in groups for trial in record.groups[group].values()]
    return trials, sum(record.manifest.plan.budgets[group.row] for group in groups)


def describe_counts(counts: dict[str, int]) -> str:
    planned, pending = counts["planned"], counts["pending"]
    parts = {kind: f"{n} {kind.replace('_', ' ')}" for kind, n in list(counts.items())[1:] if n}
    if counts["stopped_early"]:  # "15 of 24 finished" would look incomplete for good.
        ends = ", ".join(text for kind, text in parts.items() if kind != "pending")
        left = f", {pending} pending" if pending else ""
        return f"{planned - pending} of {planned} trials ended ({ends}){left}"
    others = [text for kind, text in parts.items() if kind != "finished"]
    return ", ".join([f"{counts['finished']} of {planned} trials finished", *others])
