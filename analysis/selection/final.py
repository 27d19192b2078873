"""The row and the configuration to train for a domain that nobody has seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from statistics import fmean, median

from analysis.errors import ResultsError
from analysis.record.rows import rows_named
from analysis.record.rules import SelectedTrial
from analysis.record.schema import Cell, canonical
from analysis.record.sweep import Record
from analysis.record.ties import leaders
from analysis.record.wording import listed
from analysis.selection.outcomes import outcome, report_rows
from analysis.selection.scoring import Scorer
from casn.metrics import mean_of_defined


@dataclass(frozen=True, kw_only=True)
class FinalChoice:
    selected: SelectedTrial
    """A trial of the chosen row with the chosen configuration."""
    figure: float
    """What ranked the row: its average in the table, or else in validation."""
    how: str
    caution: str
    provisional: bool

    @property
    def row(self) -> str:
        return self.selected.trial.row


def choose_final(record: Record, row: str | None = None) -> FinalChoice:
    """The held-out domains stand in for the new one. Without any, validation alone decides."""
    plan, metric = record.manifest.plan, record.manifest.metric
    outcomes = {cell: outcome(record, cell) for cell in plan.cells}
    scorer = Scorer(record, (one.winner for one in outcomes.values()))
    groups = [group for group in plan.test_domains if scorer.defined(group)]

    def figure(name: str) -> float | None:
        scores = []
        for group, seed in product(groups or plan.test_domains, plan.seeds):
            if not (winner := outcomes[Cell(name, group, seed)].winner):
                return None
            validated = metric.figure(winner.val_score)
            scores.append(scorer.figure(winner, group) if groups else validated)
        return mean_of_defined(scores)

    rows = _candidates(record, row)
    figures = {name: found for name in rows if (found := figure(name)) is not None}
    if not figures:
        lacking = next(one for one in outcomes.values() if one.cell.row in rows and not one.winner)
        raise ResultsError(
            f"No row can be chosen, as {lacking.cell} has no winner: {lacking.reason}. "
            "Run the sweep to its end. `casn status` says why trials failed."
        )
    best = list(figures)[_first_of_best(record, figures.values())]
    top = metric.format(figures[best])
    if groups:
        domains = f"the {len(groups)} held-out domains" if groups[1:] else "the one held-out domain"
        measure = f"average {metric} on {domains} ({top})"
        caution = (
            f"The table's {top} is optimistic as a forecast for this model, because "
            "those same scores chose it. Only a domain that was not in the sweep can measure it."
        )
    else:
        measure = f"mean validation {metric} ({top})"
        caution = (
            f"The validation figure of {top} is optimistic, because it chose the "
            "model. No held-out score says how it does on a new domain."
        )
    selected, why = _configuration(record, best, scorer, groups)
    how = f"Of {len(figures)} candidate rows, {best} has the best {measure}."
    if len(figures) == 1:
        how = f"The row is {best}, {'as asked' if row else 'the only candidate'}."
    how += f" Its configuration {why}."
    if left := [name for name in rows if name not in figures]:
        how += f" Left out for missing cells: {listed(left)}."
    return FinalChoice(
        selected=selected,
        figure=figures[best],
        how=how,
        caution=caution,
        provisional=not all(one.complete for one in outcomes.values() if one.cell.row in rows),
    )


def _candidates(record: Record, row: str | None) -> list[str]:
    rows = record.manifest.planned_rows
    if row is None:
        return [one.label for one in rows if not one.is_majority] or [one.label for one in rows]
    if not (named := rows_named(row, rows)):
        known = listed(report_rows(record), 20)
        raise ResultsError(f"This sweep has no row {row!r}. It has {known}.")
    return named


def _configuration(
    record: Record, row: str, scorer: Scorer, groups: list[tuple[str, ...]]
) -> tuple[SelectedTrial, str]:
    rule, metric = record.rule, scorer.metric
    runs: dict[str, list[SelectedTrial | None]] = {}
    for trials in (trials for cell, trials in record.cells.items() if cell.row == row):
        for _, trial in sorted(trials.items()):
            runs.setdefault(canonical(trial.hparams), []).append(rule.pick(trial))
    # One that ever failed or diverged would be judged by its luckier runs.
    sound = [list(filter(None, its)) for its in runs.values() if all(its)]
    everywhere = [its for its in sound if {one.trial.test_domains for one in its} >= set(groups)]

    def held_out(its: list[SelectedTrial]) -> float:
        def on(group: tuple[str, ...]) -> float:
            scores = (scorer.figure(one, group) for one in its if one.trial.test_domains == group)
            return fmean(score or 0 for score in scores)

        return fmean(map(on, groups))

    if len(runs) == 1:
        return next(one for its in runs.values() for one in its if one), "is the only one tried"
    # TPE tries other configurations for each held-out domain, and shares only its first guesses.
    if groups and everywhere and record.manifest.settings.method != "tpe":
        return everywhere[_first_of_best(record, map(held_out, everywhere))][0], (
            f"has the best mean held-out {metric} of the {len(everywhere)} configurations that ran "
            "with every held-out domain, each at the step that validation chose"
        )
    every = [one for its in sound or runs.values() for one in its if one]
    typical = {
        group: median(one.val_score for one in every if one.trial.test_domains == group)
        for group in {one.trial.test_domains for one in every}
    }
    leads = (one.val_score - typical[one.trial.test_domains] for one in every)
    best = every[_first_of_best(record, leads)]
    among = ", over the median of the trials with the same held-out domain" * (len(typical) > 1)
    return best, f"had the largest lead in validation {metric}{among}"


def _first_of_best(record: Record, scores: Iterable[float]) -> int:
    manifest = record.manifest
    return leaders(list(map(manifest.metric.merit, scores)), manifest.tie_tolerance)[0]
