"""Is a row better than the baseline? Paired t intervals over the seeds.

The question is whether CaSN's variants beat the baseline on average, so those intervals hold
together. Every other is a plain one, and no other row can widen any.
"""

import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from analysis.errors import ResultsError
from analysis.record.rows import VARIANTS
from analysis.record.wording import joined
from analysis.tables.build import Estimate, Table, TableRow

BASELINE = "erm"
ALPHA = 0.05
"""The chance that a plain interval misses its true difference, or any of the joint ones does."""
STOPPED_SHARE = 0.5
"""Seeds that are added until the intervals are narrow tend to stop where the noise looks small.
With this share of ALPHA, the intervals keep their confidence in simulations."""
FEWEST_SEEDS = 3
MOST_SEEDS = 20
"""That `within` takes, unless the spec says otherwise."""

BETTER, WORSE, SAME, NO_DIFFERENCE = "better", "worse", "the same", "no detectable difference"
TOO_FEW_SEEDS, SAME_IN_EVERY_SEED = "too few seeds", "no verdict: the same in every seed"
MISSING, PROVISIONAL = "no verdict: missing cells", "no verdict: provisional"
UNEQUAL, COMBINED = "no verdict: unequal budgets", "no verdict: picks among variants"
YARDSTICK = "no verdict: always one answer"


@dataclass(frozen=True)
class Difference:
    """The row's figure minus the baseline's. Only a verdict has an interval."""

    verdict: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    interval: str | None = None
    """`joint` or `plain`."""

    @property
    def half_width(self) -> float:
        return 0.0 if self.low is None or self.high is None else (self.high - self.low) / 2


@dataclass(frozen=True)
class Contrast:
    line: TableRow
    base: TableRow
    average: Difference
    worst: Difference

    @property
    def row(self) -> str:
        return self.line.row

    @property
    def baseline(self) -> str:
        return self.base.row

    @property
    def title(self) -> str:
        return f"{self.row} vs {self.baseline}"

    @property
    def across_backbones(self) -> bool:
        """Whether it compares one row on two backbones."""
        return self.line.of.name == self.base.of.name

    @property
    def competes(self) -> bool:
        """Else it never gets a verdict, which is no news."""
        return self.average.verdict not in (COMBINED, YARDSTICK)

    @property
    def judged(self) -> bool:
        return self.average.low is not None

    @property
    def budgets(self) -> str | None:
        """As in `5 trials against 1`, if a verdict rests on unequal ones."""
        ours, theirs = self.line.budget, self.base.budget
        if ours == theirs or not self.judged:
            return None
        return f"{ours} trial{'s' * (ours != 1)} against {theirs}"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    table: Table
    baseline: str
    """In a sweep of several backbones, it stands for that row on each of them."""
    contrasts: list[Contrast]
    family: int
    """How many intervals of the whole report hold together, also those that are yet to come."""

    @property
    def by_backbone(self) -> bool:
        """Whether the contrasts have baselines of their own, which a table must then name."""
        return any(one.baseline != self.baseline for one in self.contrasts)

    @property
    def method(self) -> str:
        table, metric = self.table, self.table.metric
        unit = "points" if metric.is_share else metric
        side = "above" if metric.greater_is_better else "below"
        where = " on the same backbone" * self.by_backbone
        said = [f"Differences from {self.baseline}{where} are in {unit}, and {side} 0 is better."]
        if joint := [one.row for one in self.contrasts if one.average.interval == "joint"]:
            whose = joined(joint) if len(joint) == self.family <= 3 else "CaSN's variants"
            said.append(f"The ranges for the average of {whose} hold together at 95%.")
        if any(one.judged for one in self.contrasts):
            said.append("A plain range is a 95% interval by itself.")
            said += ["All allow for stopping by their width."] * table.seeds_stop
            said += ["They leave out the luck of the one test set."] * table.given_splits
        return " ".join(said)


def compare(tables: Sequence[Table], baseline: str | None = None) -> list[Comparison]:
    """Each table's rows against its own baseline."""
    name = BASELINE if baseline is None else _known_row(tables, baseline)
    pairs = [_pairs(table, name) for table in tables]
    family = sum(
        _is_joint(line, base) and not _unfair(table, line, base)
        for table, its in zip(tables, pairs, strict=True)
        for line, base in its
        if table.seeds >= FEWEST_SEEDS
    )
    return [
        Comparison(
            table=table,
            baseline=name,
            contrasts=[_contrast(table, line, base, family) for line, base in its],
            family=family,
        )
        for table, its in zip(tables, pairs, strict=True)
    ]


def error_rate(table: Table, together: int) -> float:
    """That of each of so many intervals that hold together."""
    return ALPHA / together * (STOPPED_SHARE if table.seeds_stop else 1)


def _pairs(table: Table, baseline: str) -> list[tuple[TableRow, TableRow]]:
    """Each row with the baseline on its own backbone, and then the baselines with each other."""
    for base in (line for line in table.lines if line.row == baseline):
        return [(line, base) for line in table.lines if line is not base]
    bases = {line.of.on: line for line in table.lines if line.of.name == baseline}
    across = [(later, first) for first, later in itertools.combinations(bases.values(), 2)]
    if bases:  # A row without a backbone is judged against the first.
        bases.setdefault(None, next(iter(bases.values())))
    others = (line for line in table.lines if line.of.name != baseline and line.of.on in bases)
    return [(line, bases[line.of.on]) for line in others] + across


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


def _is_joint(line: TableRow, base: TableRow) -> bool:
    return line.of.algorithm in VARIANTS and line.of.name != base.of.name


def _unfair(table: Table, line: TableRow, base: TableRow) -> str | None:
    if line.combined or base.combined:
        return COMBINED
    if not line.tuned:
        return YARDSTICK
    # In a grid, the spec gave each row all the points that apply to it.
    return UNEQUAL if line.budget != base.budget and base.tuned and not table.is_grid else None


def _contrast(table: Table, line: TableRow, base: TableRow, family: int) -> Contrast:
    if line.average.mean is None or base.average.mean is None:
        return Contrast(line, base, Difference(MISSING), Difference(MISSING))
    refusal, metric = _unfair(table, line, base), table.metric
    if not refusal and line.average.seeds < FEWEST_SEEDS:
        refusal = TOO_FEW_SEEDS
    if not refusal and (line.average.provisional or base.average.provisional):
        refusal = PROVISIONAL

    def difference(ours: list[Estimate], theirs: list[Estimate], joint: bool) -> Difference:
        a, b = ([list(map(metric.merit, one.by_seed)) for one in its] for its in (ours, theirs))
        estimate = metric.merit(min(map(fmean, a)) - min(map(fmean, b)))
        if refusal:
            return Difference(refusal, estimate)
        from analysis.tables.intervals import interval_of_minima

        low, high = map(float, interval_of_minima(a, b, error_rate(table, family if joint else 1)))
        if math.isinf(high - low):
            return Difference(SAME_IN_EVERY_SEED, estimate)
        close = SAME if max(-low, high) <= metric.margin else NO_DIFFERENCE
        verdict = BETTER if low > 0 else WORSE if high < 0 else close
        low, high = sorted(map(metric.merit, (max(low, -100.0), min(high, 100.0))))
        return Difference(verdict, estimate, low, high, "joint" if joint else "plain")

    average = difference([line.average], [base.average], _is_joint(line, base))
    return Contrast(line, base, average, difference(line.singles, base.singles, False))
