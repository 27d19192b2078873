"""The sentences that open the page, for someone who has not read the paper."""

import shlex

from analysis.record.wording import joined, listed
from analysis.report.sections import SweepReport
from analysis.selection.outcomes import is_complete
from analysis.tables import significance as verdicts
from analysis.tables.answer import Answer
from analysis.tables.significance import BETTER

MISSING = "missing"
SWEEP = "casn sweep SPEC --out DIR"


class Opening(Answer):
    def __init__(self, sweep: SweepReport) -> None:
        super().__init__(sweep.comparison)
        self.sweep, self.table = sweep, sweep.table
        self.lines = {line.row: line for line in sweep.table.lines}

    @property
    def headline(self) -> str:
        if not self.sweep.winners:
            return "This sweep has no result" + " yet" * bool(self.sweep.counts["pending"]) + "."
        return super().headline

    @property
    def warnings(self) -> list[str]:
        return [*self.sweep.record.warnings, *self.table.warnings]

    @property
    def best_model(self) -> list[str]:
        if not (final := self.sweep.final):
            return [
                "None can be named, as no method has a result for every " + self.sweep.unit + "."
            ]
        row, settings, top = final.row, self.sweep.settings, self._average(final.row)
        if (self.metric.name, self.table.selection) != (settings.metric, settings.selection):
            own = f"{self.table.chosen_by} and the rule {settings.selection}"
            return [
                f"{row}.",
                f"That goes by the sweep's own {own}, unlike the scores on this page.",
                final.caution,
            ]
        found = [f"{row}."]
        if top != MISSING:
            found.append(f"That row's average {self.sweep.metric} is {top}.")
        rivals = (other for other, line in self.lines.items() if other != row and not line.combined)
        if tied := [other for other in rivals if self._average(other) == top != MISSING]:
            found.append(f"It ties with {listed(tied)}.")
        contrasts = (one for one in self.sweep.comparison.contrasts if one.row == row)
        if unsure := [one.baseline for one in contrasts if one.average.verdict != BETTER]:
            found.append(f"It is not shown to be better on average than {joined(unsure)}.")
        return [*found, final.caution]

    @property
    def steps(self) -> list[tuple[str, str | None]]:
        """What to do next, each with its command if it has one."""
        sweep, ours = self.sweep, not self.sweep.record.from_domainbed
        found: list[tuple[str, str | None]] = []
        if not is_complete(sweep.counts):
            mend = "Mend the cause of the failures, and run" if sweep.counts["failed"] else "Run"
            found.append((f"{mend} the sweep to its end. It keeps its finished trials.", SWEEP))
        if sweep.counts["diverged"] and any(ln.average.mean is None for ln in self.table.lines):
            found.append(("Trials diverged: their loss became infinite. Try a lower lr.", None))
        if self.table.majority_warnings:
            floor = "Some scores are no better than always giving one answer."
            found.append((f"{floor} Before you use a model, see its mistakes below.", None))
        if sweep.final and ours:
            train = "To get the best model, train it once more on all domains."
            checkpoint = shlex.quote(f"{sweep.record.manifest.name}.safetensors")
            found.append((train, f"casn refit DIR --checkpoint {checkpoint}"))
        if self.needs_seeds:
            option = f"--set seeds.within={self.metric.margin:g}"
            found.append(("For a surer answer, add seeds.", f"{SWEEP} {option}"))
        if any(one.average.verdict == verdicts.UNEQUAL for one in self.casn):
            found.append(("For a verdict, give every method the same number of trials.", None))
        if sweep.m_never_fell:
            larger = "raise space.delta in the spec, and sweep into a new folder"
            found.append((f"To make CaSN act, {larger}.", None))
        if sweep.edges:
            found.append(("Widen the ranges at whose edge the winners lie: see Settings.", None))
        return [(text, command if ours else None) for text, command in found]

    def _average(self, row: str) -> str:
        mean = self.lines[row].average.mean
        return MISSING if mean is None else self.metric.format(mean) + self.metric.unit
