"""The trials that lead each cell, and the files that they keep."""

from collections.abc import Collection
from pathlib import Path

from analysis.record.reader import checkpoint_path
from analysis.record.rules import RULES, SelectedTrial
from analysis.record.schema import Cell, Trial
from analysis.record.sweep import Record


class BestTrials:
    """It is kept up to date at a cost that does not grow with the cell."""

    def __init__(self, record: Record) -> None:
        self.winners: dict[Cell, Trial | None] = {}
        self.kept: dict[Cell, dict[str, Trial]] = {}
        """By key, the trials whose checkpoints are worth keeping."""
        for cell, trials in record.cells.items():
            self._rank(record, cell, trials.values())

    def add(self, record: Record, trial: Trial) -> list[Trial]:
        """Take note of a trial that has entered the record. Gives all whose rank may have moved."""
        moved: list[Trial] = []
        # An auxiliary run can decide among trials that ran before the rule was chosen.
        for cell in (trial.cell, *record.served.get(trial.cell, ())):
            if cell in record.cells and (rival := record.find(cell, trial.index)):
                contenders = (self.kept[cell] | {rival.key: rival}).values()
                self._rank(record, cell, contenders)
                moved += contenders
        return moved

    def is_winner(self, trial: Trial) -> bool:
        winner = self.winners.get(trial.cell)
        return winner is not None and winner.key == trial.key

    def _rank(self, record: Record, cell: Cell, trials: Collection[Trial]) -> None:
        winner = record.rule.select(trials)
        # After a change of rule, the old rule's winner stays: the new one may have no checkpoint.
        earlier = [
            RULES[name](record).select(one for one in trials if one.selection == name)
            for name in {one.selection for one in trials} - {record.rule.name}
        ]
        self.winners[cell] = winner.trial if winner else None
        self.kept[cell] = {one.trial.key: one.trial for one in (winner, *earlier) if one}


def checkpoint_of(record: Record, selected: SelectedTrial) -> Path | None:
    return kept_file(record, selected, checkpoint_path(record.folder, selected.trial.key))


def kept_file(record: Record, selected: SelectedTrial, path: Path) -> Path | None:
    """Its model or its predictions. Those that its trial kept may be of another rule's step."""
    kept = RULES[selected.trial.selection](record).pick(selected.trial)
    return path if kept and kept.step == selected.step and path.exists() else None
