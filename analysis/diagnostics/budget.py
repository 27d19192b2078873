"""What the search bought: the score against the number of trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from analysis.record.rules import SelectedTrial, best_of
from analysis.record.schema import Cell
from analysis.record.sweep import Record
from analysis.record.ties import with_ties
from analysis.selection.scoring import Scorer

POINTS = 30
SelectedByCell = dict[Cell, dict[int, SelectedTrial | None]]
"""By cell and index, each trial that has a result. None stands for one that gave no score."""


@dataclass(frozen=True)
class Curve:
    """Means over a row's cells, as figures. NaN where a cell might have had no winner."""

    trials: list[int]
    validation: list[float]
    held_out: list[float]


def select_all(record: Record) -> SelectedByCell:
    rule, budgets = record.rule, record.manifest.plan.budgets

    def settled(cell: Cell) -> list[int]:
        groups = [record.groups[group] for group in (cell, *record.needs(cell))]
        return [
            index
            for index in range(budgets[cell.row])
            if all(index in runs and runs[index].status != "failed" for runs in groups)
        ]

    return {
        cell: {index: rule.pick(trials[index]) for index in settled(cell)}
        for cell, trials in record.cells.items()
    }


def budget_curves(record: Record, selections: SelectedByCell) -> dict[str, Curve]:
    """What each row's average would have been with fewer trials, as far as all its cells got."""
    # Random search starts with the default configuration, so every smaller budget has that one.
    forced, ordered = record.manifest.settings.method == "random", record.manifest.settings.adaptive
    scorer = Scorer(record, (best_of(its.values()) for its in selections.values()))
    curves, tolerance = {}, record.manifest.tie_tolerance
    for row in record.manifest.plan.budgets:
        cells = {cell: its for cell, its in selections.items() if cell.row == row}
        reach = min(_unbroken(its) if ordered else len(its) for its in cells.values())
        if reach < 2:
            continue
        sizes = np.unique(np.geomspace(1, reach, POINTS).round().astype(int)).tolist()
        scores = scorer.metric.figure(1) * np.array([
            _in_order(its, sizes) if ordered else _expected(its, sizes, forced, tolerance)
            for its in cells.values()
        ])  # fmt: skip
        # As in the table, a held-out domain whose AUROC is undefined is left out.
        scored = np.array([bool(scorer.defined(cell.test_domains)) for cell in cells])
        held_out = scores[scored] if scored.any() else scores
        curves[row] = Curve(sizes, scores.mean(0)[:, 0].tolist(), held_out.mean(0)[:, 1].tolist())
    return curves


def _unbroken(selections: Mapping[int, SelectedTrial | None]) -> int:
    return next(index for index in range(len(selections) + 1) if index not in selections)


def _scores(one: SelectedTrial | None) -> tuple[float, float]:
    tested = one.test_score if one else None
    return one.val_score if one else np.nan, np.nan if tested is None else tested


def _in_order(selections: Mapping[int, SelectedTrial | None], sizes: Sequence[int]) -> np.ndarray:
    winner, scores = None, []
    for index in range(sizes[-1]):
        winner = best_of([winner, selections[index]])
        scores.append(_scores(winner))
    return np.array(scores)[np.array(sizes) - 1]


def _expected(
    selections: Mapping[int, SelectedTrial | None],
    sizes: Sequence[int],
    forced: bool,
    tolerance: float,
) -> np.ndarray:
    """The winner's scores, averaged exactly over every subset of the trials of each size."""
    validated = {index: one.merit if one else -np.inf for index, one in selections.items()}
    standing = with_ties(validated, tolerance)
    ranked = sorted(selections, key=lambda index: (standing[index], index), reverse=True)
    scores = np.array([_scores(selections[index]) for index in ranked])
    if not (forced and 0 in selections):
        return np.array([_expected_first(scores, size) for size in sizes])
    default = ranked.index(0)
    others = np.delete(scores, default, axis=0)
    others[default:] = scores[default]  # Whatever ranks below it loses to it.
    return np.array([_expected_first(others, n - 1) if n > 1 else scores[default] for n in sizes])


def _expected_first(scores: np.ndarray, size: int) -> np.ndarray:
    """Of n ranked lines, the i-th leads a random subset with chance C(n−1−i, size−1)/C(n, size)."""
    n = len(scores)
    i = np.arange(n - size)
    chances = np.cumprod([size / n, *((n - i - size) / (n - i - 1))])
    return chances @ scores[: n - size + 1]
