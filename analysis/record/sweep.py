"""A sweep in memory: its trials by cell, under one selection rule."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from analysis.record.links import Links, read_links
from analysis.record.rows import Row, families
from analysis.record.rules import RULES, Rule
from analysis.record.schema import Cell, Manifest, Trial


class Record:
    """A sweep's manifest and trials, arranged by cell and seen under one selection rule."""

    from_domainbed = False

    def __init__(self, folder: Path, manifest: Manifest, trials: list[Trial]) -> None:
        self.folder = folder
        self.manifest = manifest
        self.warnings: list[str] = []
        """What its source knows that qualifies its figures. Every table repeats them."""
        planned = manifest.planned_rows
        self.rows: dict[str, Row] = {row.label: row for row in families(planned) + planned}
        """By label, those that are planned and those that pick among them."""
        self._placed: dict[Cell, dict[int, Trial]] = defaultdict(dict)
        self._over_budget: list[Trial] = []
        self.cells = {cell: self._placed[cell] for cell in manifest.plan.cells}
        self._adopt(RULES[manifest.settings.selection])
        # A retry's result replaces a failure in the same place.
        for trial in sorted(trials, key=lambda trial: trial.status != "failed"):
            self.add(trial)

    @cached_property
    def links(self) -> Links | None:
        return read_links(self.folder)

    def _adopt(self, rule: type[Rule]) -> None:
        self.rule = rule(self)
        self.served: dict[Cell, list[Cell]] = {}
        """For each group of runs that the rule needs, the cells that need it."""
        for cell in self.cells:
            for group in self.needs(cell):
                self.served.setdefault(group, []).append(cell)
        self.groups = self.cells | {group: self._placed[group] for group in self.served}
        """The cells, then the groups of auxiliary runs that the rule needs."""

    def under(self, rule: type[Rule]) -> Self:
        """A view of the same trials."""
        view = copy.copy(self)
        view._adopt(rule)
        return view

    def add(self, trial: Trial) -> None:
        if label := self.manifest.renamed.get(trial.row):
            trial = replace(trial, row=label)
        index = self.manifest.plan.index_of(trial)
        if index is None:
            self._over_budget.append(trial)
        else:
            role = "main" if trial.cell in self.cells else trial.role
            self._placed[trial.cell][index] = replace(trial, index=index, role=role)

    def needs(self, cell: Cell) -> list[Cell]:
        """The groups without whose runs the rule cannot judge the cell's trials."""
        return self.rule.needs(cell) if cell in self.cells else []

    def find(self, group: Cell, index: int) -> Trial | None:
        return self._placed.get(group, {}).get(index)

    @property
    def size(self) -> int:
        """The number of trials planned, auxiliary runs included."""
        return sum(self.manifest.plan.budgets[group.row] for group in self.groups)

    def planned(self) -> Iterator[Trial]:
        for trials in self.groups.values():
            yield from (trials[index] for index in sorted(trials))

    @property
    def unplanned(self) -> list[Trial]:
        others = (trials for group, trials in self._placed.items() if group not in self.groups)
        return [*self._over_budget, *(trial for trials in others for trial in trials.values())]

    def everything(self) -> list[Trial]:
        return [*self.planned(), *self.unplanned]
