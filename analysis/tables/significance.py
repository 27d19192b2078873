"""Is a row better than the baseline? Paired t intervals that hold together at a few seeds."""

import difflib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from analysis.errors import ResultsError
from analysis.record.rows import Row
from analysis.record.wording import joined, wrapped
from analysis.tables.build import Estimate, Table, TableRow
from casn.metrics import Metric

BASELINE = "erm"
ALPHA = 0.05
"""The chance that any interval of a report misses its true difference."""
FEWEST_SEEDS = 3
POWER = 0.8
"""The chance at which a difference counts as likely to show."""
BETTER, WORSE, NO_DIFFERENCE = "better", "worse", "no detectable difference"
TOO_FEW_SEEDS, SAME_IN_EVERY_SEED = "too few seeds", "no verdict: the same in every seed"
MISSING, PROVISIONAL = "no verdict: missing cells", "no verdict: provisional"
UNEQUAL, COMBINED = "no verdict: unequal budgets", "no verdict: picks among variants"
REASONS = {
    TOO_FEW_SEEDS: "too few seeds",
    SAME_IN_EVERY_SEED: "every seed gave the same difference",
    MISSING: "some results are missing",
    PROVISIONAL: "trials are pending or have failed",
    UNEQUAL: "the numbers of trials differ",
    COMBINED: "a row that picks among variants has had more trials",
}


@dataclass(frozen=True)
class Difference:
    """The row's figure minus the baseline's. Only a verdict has an interval."""

    verdict: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Contrast:
    row: str
    average: Difference
    worst: Difference
    baseline: str = BASELINE
    """The row that it is compared with."""
    across_backbones: bool = False
    """Whether it compares one row on two backbones."""

    @property
    def title(self) -> str:
        return f"{self.row} vs {self.baseline}"

    @property
    def statistics(self) -> dict[str, Difference]:
        return {"average": self.average, "worst-domain": self.worst}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    table: Table
    baseline: str
    """In a sweep of several backbones, it stands for that row on each of them."""
    contrasts: list[Contrast]
    family: int
    """How many comparisons of the whole report share ALPHA, also those with no interval yet."""

    @property
    def judged(self) -> list[Contrast]:
        return [one for one in self.contrasts if one.average.low is not None]

    @property
    def by_backbone(self) -> bool:
        """Whether the contrasts have baselines of their own, which a table must then name."""
        return any(one.baseline != self.baseline for one in self.contrasts)

    @property
    def answer(self) -> str:
        """The verdicts in a sentence or two."""
        if len(self.table.lines) == 1:
            return "There is only one row, so nothing to compare."
        if not self.contrasts:
            return f"There is no row {self.baseline} to compare with. Name one with --baseline."
        found = [*self._findings(BETTER), *self._findings(WORSE)]
        if not found and not self.judged:
            return f"No verdict against {self.baseline}: {', and '.join(self._unjudged())}."
        own = [one for one in self.judged if not one.across_backbones]
        if own and BETTER not in _verdicts(own):
            where = " on its own backbone" * self.by_backbone
            found.insert(0, f"No algorithm clearly beat {self.baseline}{where}.")
        if _verdicts(one for one in self.judged if one.across_backbones) == {NO_DIFFERENCE}:
            found.append(f"The backbones do not differ detectably under {self.baseline}.")
        return " ".join([*found, *self.reservations])

    @property
    def reservations(self) -> list[str]:
        """What an answer must add: the rows without a verdict, and any use of test data."""
        unjudged = self._unjudged().items()
        found = [f"No verdict for {', '.join(rows)}: {why}." for why, rows in unjudged]
        if self.table.uses_test_data:
            found.append("Test data chose these models (selection: oracle), which flatters them.")
        return found

    @property
    def method(self) -> str:
        metric = self.table.metric
        unit = "percentage points" if metric.is_share else metric
        side = "above" if metric.greater_is_better else "below"
        text = f"Differences from {self.baseline} are in {unit}, and {side} 0 is better."
        if self.by_backbone:
            text += (
                f" Each algorithm is compared with {self.baseline} on its own backbone, and the "
                f"backbones with each other under {self.baseline}."
            )
        if not self.judged:
            few = self.table.seeds < FEWEST_SEEDS
            return text + f" A verdict needs {FEWEST_SEEDS} seeds." * few
        text += (
            f" Brackets give the range of the true difference. We are about {1 - ALPHA:.0%} sure "
            f"that these {self.family} ranges all hold (paired t intervals over seeds)."
        )
        if self.table.given_splits:
            text += " All seeds share one test set, so the intervals leave out its sampling error."
        if NO_DIFFERENCE in _verdicts(self.judged):
            from analysis.tables.intervals import t_quantile

            seeds, tail = self.table.seeds, ALPHA / self.family / 2
            now, then = (t_quantile(n, tail) / math.sqrt(n) for n in (seeds, 2 * seeds))
            text += (
                " A range that includes 0 does not show that the two are equal: twice the seeds "
                f"would make it about {now / then:.1f} times narrower."
            )
        return text

    def _unjudged(self) -> dict[str, list[str]]:
        """The rows without a verdict, by the reason."""
        unjudged: dict[str, list[str]] = {}
        for one in self.contrasts:
            if one not in self.judged:
                name = one.title if one.across_backbones else one.row
                unjudged.setdefault(REASONS[one.average.verdict], []).append(name)
        if len(self.contrasts) > len(unjudged.get(REASONS[COMBINED], ())):
            unjudged.pop(REASONS[COMBINED], None)  # It never gets one, which is no news.
        return unjudged

    def _findings(self, verdict: str) -> list[str]:
        rows: dict[tuple[str, str], list[str]] = {}
        for one in self.contrasts:
            if which := [name for name, d in one.statistics.items() if d.verdict == verdict]:
                rows.setdefault((one.baseline, " and ".join(which)), []).append(one.row)
        return [
            f"{joined(its)} {'are' if its[1:] else 'is'} {verdict} than {baseline} in {which} "
            f"{self.table.metric}."
            for (baseline, which), its in rows.items()
        ]


def _verdicts(contrasts: Iterable[Contrast]) -> set[str]:
    return {d.verdict for one in contrasts for d in one.statistics.values()}


def planned_pairs(rows: Sequence[Row], baseline: str) -> list[tuple[str, str]]:
    """Each row with the baseline on its own backbone, and then the baselines with each other."""
    if any(row.label == baseline for row in rows):
        return [(row.label, baseline) for row in rows if row.label != baseline]
    bases = {row.on: row.label for row in rows if row.name == baseline}
    own = [(row.label, bases[row.on]) for row in rows if row.on in bases and row.name != baseline]
    return own + [(later, first) for first, later in itertools.combinations(bases.values(), 2)]


def compare(tables: Sequence[Table], baseline: str | None = None) -> list[Comparison]:
    """Each table's rows against its own baseline. All their intervals form one family."""
    name = BASELINE if baseline is None else _known_row(tables, baseline)
    pairs = [_pairs(table, name) for table in tables]
    family = 2 * sum(
        not _unfair(*pair)
        for table, its in zip(tables, pairs, strict=True)
        for pair in its
        if table.seeds >= FEWEST_SEEDS
    )
    return [
        Comparison(
            table=table,
            baseline=name,
            contrasts=[_contrast(line, base, family, table.metric) for line, base in its],
            family=family,
        )
        for table, its in zip(tables, pairs, strict=True)
    ]


def _pairs(table: Table, baseline: str) -> list[tuple[TableRow, TableRow]]:
    lines = {line.row: line for line in table.lines}
    pairs = planned_pairs([line.of for line in table.lines], baseline)
    return [(lines[row], lines[base]) for row, base in pairs]


def describe_sensitivity(seeds: int, rivals: int, domains: int) -> str | None:
    """Says before a sweep how small a gain its verdicts are likely to show. None without rivals.

    `rivals` counts the pairs of rows that get a verdict, and `domains` the domains
    that are scored. It takes the scores' noise to be independent.
    """
    if rivals < 1:
        return None
    if seeds < FEWEST_SEEDS:
        return f"To say which algorithm is better takes {FEWEST_SEEDS} seeds, and this has {seeds}."
    from analysis.tables.intervals import detectable_gain

    def points(gain: float) -> str:
        return f"{math.ceil(10 * math.sqrt(2) * gain) / 10:.1f} points"

    alpha = ALPHA / (2 * rivals)
    average = points(detectable_gain(seeds, 1, alpha, POWER) / math.sqrt(domains))
    text = (
        f"Small gains may go unseen. If each score varies by 1 point from seed to seed, {seeds} "
        f"seeds will probably ({POWER:.0%}) detect an average gain of {average}."
    )
    if domains > 1:
        worst = points(detectable_gain(seeds, domains, alpha, POWER))
        text += f" To detect one in the worst domain, every domain must gain {worst}."
    return wrapped(f"{text} If scores vary twice as much, it takes twice the gain.")


def _known_row(tables: Sequence[Table], name: str) -> str:
    lines = (line for table in tables for line in table.lines)
    rows = {one.lower(): one for line in lines for one in (line.of.name, line.row)}
    if name.lower() in rows:
        return rows[name.lower()]
    close = difflib.get_close_matches(name.lower(), rows, n=1)
    fix = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(rows.values())}."
    raise ResultsError(
        f"--baseline {name} is no row of a sweep, and a published row has no seeds to pair. "
        + (fix if rows else "Give a sweep as SOURCE.")
    )


def _unfair(line: TableRow, base: TableRow) -> str | None:
    if line.combined or base.combined:
        return COMBINED
    return UNEQUAL if line.budget != base.budget and line.tuned and base.tuned else None


def _contrast(line: TableRow, base: TableRow, family: int, metric: Metric) -> Contrast:
    across = line.of.name == base.of.name
    if line.average.mean is None or base.average.mean is None:
        return Contrast(line.row, Difference(MISSING), Difference(MISSING), base.row, across)
    refusal = _unfair(line, base)
    if not refusal and line.average.seeds < FEWEST_SEEDS:
        refusal = TOO_FEW_SEEDS
    if not refusal and (line.average.provisional or base.average.provisional):
        refusal = PROVISIONAL

    def difference(ours: list[Estimate], theirs: list[Estimate]) -> Difference:
        a, b = ([list(map(metric.merit, one.by_seed)) for one in its] for its in (ours, theirs))
        estimate = metric.merit(min(map(fmean, a)) - min(map(fmean, b)))
        if refusal:
            return Difference(refusal, estimate)
        from analysis.tables.intervals import interval_of_minima

        low, high = map(float, interval_of_minima(a, b, ALPHA / family))
        if math.isinf(high - low):
            return Difference(SAME_IN_EVERY_SEED, estimate)
        verdict = BETTER if low > 0 else WORSE if high < 0 else NO_DIFFERENCE
        ends = max(low, -100.0), min(high, 100.0)
        return Difference(verdict, estimate, *sorted(map(metric.merit, ends)))

    average = difference([line.average], [base.average])
    return Contrast(line.row, average, difference(line.singles, base.singles), base.row, across)
