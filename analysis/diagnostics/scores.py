"""The trials' validation scores, from which the report says which settings matter.

People act on that, so it sees only `Scored` trials, which hold no score of a held-out domain.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from analysis.diagnostics.budget import SelectedByCell, select_all
from analysis.record.rules import TrainingDomain
from analysis.record.sweep import Record
from analysis.record.ties import with_ties


@dataclass(frozen=True)
class Scored:
    hparams: Mapping[str, Any]
    validation: float | None
    """As a figure, signed so that more is better. None if it diverged."""


Seeds = list[list[Scored]]
"""The trials of one row and held-out domain, by seed and then in order."""


def validation_scores(record: Record, selections: SelectedByCell) -> dict[str, dict[str, Seeds]]:
    """By row and held-out domain. The oracle's measure is test data, so it is not used here."""
    if record.rule.uses_test_data:
        selections = select_all(record.under(TrainingDomain))
    scores: dict[str, dict[str, Seeds]] = defaultdict(lambda: defaultdict(list))
    figure = record.manifest.metric.figure
    for cell, its in selections.items():
        merits = {index: one.merit for index, one in its.items() if one}
        merits = with_ties(merits, record.manifest.tie_tolerance)
        scores[cell.row][cell.test_domain].append([
            Scored(record.cells[cell][index].hparams, figure(merits[index]) if one else None)
            for index, one in its.items()
        ])  # fmt: skip
    return scores
