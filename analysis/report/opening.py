"""The sentences that open the page, for someone who has not read the paper."""

import shlex

from analysis.record.wording import joined, listed
from analysis.report.sections import SweepReport
from analysis.selection.outcomes import is_complete
from analysis.tables import significance as verdicts
from analysis.tables.answer import Answer, findings, more_seeds
from analysis.tables.significance import ALPHA, BETTER, FEWEST_SEEDS, WORSE

MOST_ROWS, MOST_RANGES = 6, 3
MISSING = "missing"
SWEEP = "casn sweep SPEC --out DIR"


class Opening(Answer):
    def __init__(self, sweep: SweepReport) -> None:
        super().__init__(sweep.comparison)
        self.sweep = sweep

    @property
    def headline(self) -> str:
        if not self.sweep.winners:
            return "This sweep has no result" + " yet" * bool(self.sweep.counts["pending"]) + "."
        return super().headline

    @property
    def warnings(self) -> list[str]:
        oracle = "Test data chose these models (the rule oracle), so the scores flatter them."
        flattered = [oracle] if self.table.uses_test_data else []
        return [*flattered, *self.sweep.record.warnings, *self.table.warnings]

    @property
    def figures(self) -> list[str]:
        """Each row's average beside its baseline's."""
        shown = [one for one in self.contrasts if one.average.estimate is not None]
        by_baseline: dict[str, list[str]] = {}
        for one in shown[:MOST_ROWS]:
            text = (
                f"{self._average(one.row)} for {one.row} ({self._lead(one.average.estimate or 0)})"
            )
            by_baseline.setdefault(one.baseline, []).append(text)
        found = [
            f"The average {self.sweep.tested} {self.sweep.metric} is {self._average(baseline)} for "
            f"{baseline}, against {joined(texts)}."
            for baseline, texts in by_baseline.items()
        ]
        known = [row for row, line in self.lines.items() if line.average.mean is not None]
        if not found and known:
            scores = joined([f"{self._average(row)} for {row}" for row in known[:MOST_ROWS]])
            found = [f"The average {self.sweep.tested} {self.sweep.metric} is {scores}."]
        if self.casn and shown:
            named = {row for one in self.casn for row in (one.row, one.baseline)}
            rest = [row for row in known if row not in named and not self.lines[row].combined]
            rest.sort(key=lambda row: -self.metric.merit(self.lines[row].average.mean or 0))
            if others := [f"{self._average(row)} for {row}" for row in rest[:MOST_ROWS]]:
                found.append(f"Among the other methods it is {joined(others)}.")
        if self.casn:
            found += self.news(self.others)
        return found + ["The table has the other rows."] * (len(shown) > MOST_ROWS)

    @property
    def backbones(self) -> list[str]:
        if not self.across:
            return []
        rows = dict.fromkeys(row for one in self.across for row in (one.baseline, one.row))
        scores = joined([f"{self._average(row)} on {self.lines[row].of.on}" for row in rows])
        found = [*findings(self.across, BETTER), *findings(self.across, WORSE)]
        return [
            f"The average of {self.sweep.comparison.baseline} is {scores}.",
            *(found or ["No backbone is shown to be better than another."]),
        ]

    @property
    def certainty(self) -> list[str]:
        found, kinds = [], {one.average.verdict for one in self.contrasts}
        if self.judged:
            ranges = [
                f"{self._range(one.average.low or 0, one.average.high or 0)} for {one.row}"
                for one in self.judged
            ]
            if len(ranges) > MOST_RANGES:
                low = min(one.average.low or 0 for one in self.judged)
                high = max(one.average.high or 0 for one in self.judged)
                ranges = [f"{self._range(low, high)} for all {len(ranges)} rows"]
            found.append(
                f"Scores change by chance from one seed to the next. From {self.table.seeds} "
                f"seeds, we are about {1 - ALPHA:.0%} sure that the true difference from "
                f"{self.sweep.comparison.baseline} is within {joined(ranges)}."
            )
            widths = ((one.average.high or 0) - (one.average.low or 0) for one in self.judged)
            if max(widths) > 2 * self.large and self.table.seeds < 5:
                found.append(
                    "The ranges are so wide because a few seeds say little about chance, and "
                    "because all of the page's ranges must hold at once."
                )
        if verdicts.NO_DIFFERENCE in kinds:
            found.append(
                "A range that includes 0 means that this sweep cannot tell the two apart. "
                "It does not show that they are equal."
            )
        if self.table.seeds < FEWEST_SEEDS:
            seeds = f"{self.table.seeds} seed{'s' * (self.table.seeds > 1)}"
            what = "difference" if self.contrasts else "score"
            found.append(f"Not sure at all: with {seeds}, any {what} may be luck.")
        if verdicts.UNEQUAL in kinds:
            rows = [one.row for one in self.contrasts if one.average.verdict == verdicts.UNEQUAL]
            found.append(
                f"There is no verdict for {listed(rows)}, with another number of trials than "
                f"{self.sweep.comparison.baseline}: more trials are an advantage in themselves."
            )
        if waiting := [
            one.row
            for one in self.contrasts
            if one.average.verdict in (verdicts.MISSING, verdicts.PROVISIONAL)
        ]:
            found.append(f"A verdict for {listed(waiting)} needs the trials that have no result.")
        return found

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
        unsure = any(one.average.verdict == verdicts.NO_DIFFERENCE for one in self.contrasts)
        if sweep.winners and self.contrasts and (unsure or self.table.seeds < FEWEST_SEEDS):
            option = more_seeds(sweep.record.manifest.plan.seeds)
            aim = "see smaller differences" if unsure else "get a verdict"
            found.append((f"To {aim}, add seeds.", f"{SWEEP} {option}"))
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

    def _lead(self, difference: float) -> str:
        side = "higher" if difference > 0 else "lower"
        return (
            f"{self.metric.points(abs(difference))} {side}" if self._gain(difference) else "level"
        )

    def _range(self, low: float, high: float) -> str:
        return f"{self.metric.format(low, '+')} to {self.metric.points(high, '+')}"
