"""The figures of a results table: each held-out domain, the average and the worst."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from analysis.record.rows import Row
from analysis.record.rules import RULES, SelectedTrial, best_of
from analysis.record.schema import Cell, domain_label, short_label
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.outcomes import Outcome, outcome, report_rows
from analysis.selection.scoring import Scorer
from analysis.selection.views import lacking_runs, under_rule
from analysis.tables.first_step import first_step_warnings
from analysis.tables.majority import majority_figures, majority_warnings
from analysis.tables.protocol import describe_network, describe_setup
from analysis.tables.sampling import describe_sampling_error
from casn.metrics import ACCURACY, Metric

PUBLISHED = "published"
"""What stands for the selection rule of figures that were copied from a paper."""
MOST_ACROSS = 6
"""A table of more domains leads with average and worst, and lists its domains downwards."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A figure as a mean over seeds, or None where it is missing."""

    domain: str | None = None
    mean: float | None = None
    stderr: float | None = None
    seeds: int = 0
    """How many seeds have a result."""
    provisional: bool = False
    """Trials that may still change it are pending or have failed."""
    by_seed: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TableRow:
    of: Row
    budget: int | None
    """Its trials per held-out domain and seed. None for a published row."""
    domains: list[Estimate]
    average: Estimate
    worst: Estimate
    singles: list[Estimate] = field(default_factory=list)
    """The figures of which `worst` is one: that of each domain of each column."""

    @property
    def row(self) -> str:
        return self.of.label

    @property
    def combined(self) -> bool:
        """It picks among other rows, and so had their budgets together."""
        return bool(self.of.picks_among)

    @property
    def tuned(self) -> bool:
        """Else it has nothing to search, so that no other row's budget is unfair to it."""
        return not self.of.is_majority


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    dataset: str
    selection: str
    seeds: int
    ddof: int
    domains: list[str]
    lines: list[TableRow]
    setup: list[str]
    """The data, the backbone and the departures from DomainBed's protocol."""
    caveats: list[str]
    """What is missing, provisional or left out."""
    warnings: list[str] = field(default_factory=list)
    """Of figures that are no better than the majority class, and of winners from step 0."""
    majority_warnings: list[str] = field(default_factory=list)
    """The first kind alone."""
    metric: Metric = ACCURACY
    """Of the figures."""
    chosen_by: Metric = ACCURACY
    """The metric that selected the winners."""
    network: str | None = None
    """The backbone and how it was trained, if there is one."""
    holds_out: bool = True
    """Else its domains all train, and are scored on their own test rows."""
    given_splits: bool = False
    is_grid: bool = False
    seeds_stop: bool = False
    """Whether the width of the intervals decided the number of seeds."""
    short_names: dict[str, str] = field(default_factory=dict)
    """Headings for the columns whose own names would be too long."""
    sampling_error: str | None = None
    """A note on the domains that are too small for an exact figure, if there are any."""

    @property
    def headings(self) -> list[str]:
        return [self.short_names.get(name, name) for name in self.domains]

    @property
    def downwards(self) -> bool:
        return len(self.domains) > MOST_ACROSS

    @property
    def published(self) -> bool:
        return self.selection == PUBLISHED

    @property
    def uses_test_data(self) -> bool:
        return not self.published and RULES[self.selection].uses_test_data


def build_table(
    record: Record, selection: str | None = None, ddof: int = 1, metric: Metric | None = None
) -> Table:
    """With a `metric`, it has the same winners and scores them by that."""
    record = under_rule(record, selection)
    manifest, plan = record.manifest, record.manifest.plan
    by_row: dict[str, list[list[Outcome]]] = {}
    caveats = list(record.warnings)
    columns = plan.test_domains if plan.holds_out else [(one,) for one in manifest.splitter.pool]
    winners: dict[Cell, SelectedTrial | None] = {}
    for row in report_rows(record):
        outcomes = [
            [outcome(record, Cell(row, domains, seed)) for seed in plan.seeds]
            for domains in plan.test_domains
        ]
        variants = record.rows[row].picks_among
        for one in (one for seeds in outcomes for one in seeds):
            # The best of the variants' winners spares scoring all their trials again.
            rivals = (winners[one.cell._replace(row=variant)] for variant in variants)
            winners[one.cell] = best_of(rivals) if variants else one.winner
        # Without a held-out domain, the one winner of each seed fills all columns.
        by_row[row] = outcomes if plan.holds_out else outcomes * len(columns)
        if not variants:
            caveats += _caveats(outcomes)
    scorer = Scorer(record, winners.values(), metric)
    lines = [
        _table_row(record.rows[row], columns, its, winners, scorer, ddof)
        for row, its in by_row.items()
    ]
    caveats += filter(None, (scorer.caveat(), lacking_runs(record), left_out(record)))
    learners = _by_domain(line for line in lines if line.tuned and not line.combined)
    floors = majority_figures((one.trial for one in winners.values() if one), scorer.metric)
    unlearnt = majority_warnings(learners, floors, scorer.metric)
    own = (one for cell, one in winners.items() if one and cell.row in plan.budgets)
    return Table(
        name=manifest.name,
        dataset=manifest.data.name,
        selection=record.rule.name,
        seeds=len(plan.seeds),
        ddof=ddof,
        domains=list(map(domain_label, columns)),
        lines=lines,
        setup=describe_setup(record),
        caveats=caveats,
        warnings=unlearnt + first_step_warnings(own),
        majority_warnings=unlearnt,
        metric=scorer.metric,
        chosen_by=manifest.metric,
        network=describe_network(record),
        holds_out=plan.holds_out,
        given_splits=manifest.data.has_given_splits,
        is_grid=bool(plan.grids),
        seeds_stop=isinstance(manifest.spec.get("seeds"), dict),
        short_names={domain_label(column): short_label(column) for column in columns},
        sampling_error=describe_sampling_error(manifest, learners, scorer.metric),
    )


def _by_domain(lines: Iterable[TableRow]) -> dict[str, dict[str, float]]:
    figures: dict[str, dict[str, float]] = {}
    for line in lines:
        for one in line.singles or line.domains:
            if one.domain is not None and one.mean is not None:
                figures.setdefault(one.domain, {})[line.row] = one.mean
    return figures


def left_out(record: Record) -> str | None:
    """Says which results the folder holds beyond its plan."""
    plan = record.manifest.plan
    trials = [one for one in record.unplanned if one.status != "failed" and one.role == "main"]
    beyond, planned = set(), set(plan.test_domains)
    for trial in trials:
        if trial.row not in plan.budgets:
            beyond.add(f"the row {trial.row}")
        elif trial.test_domains not in planned:
            named = f"the held-out domain {trial.cell.label}"
            beyond.add(named if trial.test_domains else "no held-out domain")
        else:
            beyond.add("a larger budget" if trial.seed in plan.seeds else f"seed {trial.seed}")
    if not trials:
        return None
    return f"Left out: {len(trials)} trials of an earlier spec, for {listed(sorted(beyond))}."


def standard_error(values: Sequence[float], ddof: int) -> float | None:
    if len(values) <= max(ddof, 1):
        return None
    mean = fmean(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (len(values) - ddof)
    return math.sqrt(variance / len(values))


def _table_row(
    row: Row,
    columns: Sequence[tuple[str, ...]],
    outcomes: list[list[Outcome]],
    winners: dict[Cell, SelectedTrial | None],
    scorer: Scorer,
    ddof: int,
) -> TableRow:
    """One row, from outcomes[column][seed]."""
    chosen = [[winners[one.cell] for one in seeds] for seeds in outcomes]
    scores = [
        [scorer.figure(one, column) for one in seeds]
        for column, seeds in zip(columns, chosen, strict=True)
    ]
    domains = [
        replace(
            _estimate(values, ddof),
            domain=domain_label(column),
            provisional=not all(one.complete for one in seeds),
        )
        for column, values, seeds in zip(columns, scores, outcomes, strict=True)
    ]
    counted = [its for column, its in zip(columns, scores, strict=True) if scorer.defined(column)]
    by_seed = [None if None in values else fmean(values) for values in zip(*counted, strict=True)]
    average = _estimate(by_seed, ddof)
    # A mean over the domains held out together would hide the worst of them.
    singles = [
        replace(_estimate([scorer.figure(one, [domain]) for one in seeds], ddof), domain=domain)
        for column, seeds in zip(columns, chosen, strict=True)
        for domain in scorer.defined(column)
        if average.mean is not None
    ]
    worst = min(singles, key=lambda one: scorer.metric.merit(one.mean or 0), default=average)
    provisional = any(one.provisional for one in domains)
    return TableRow(
        of=row,
        budget=outcomes[0][0].budget,
        domains=domains,
        average=replace(average, provisional=provisional),
        worst=replace(worst, provisional=provisional),
        singles=singles,
    )


def _estimate(by_seed: Sequence[float | None], ddof: int) -> Estimate:
    values = [value for value in by_seed if value is not None]
    if not values or len(values) < len(by_seed):
        # A mean over the seeds that happened to survive would flatter.
        return Estimate(seeds=len(values))
    stderr = standard_error(values, ddof)
    return Estimate(mean=fmean(values), stderr=stderr, seeds=len(values), by_seed=tuple(values))


def _caveats(outcomes: list[list[Outcome]]) -> list[str]:
    """Of one row: a sentence for each domain, or where those would be many, for each kind."""
    each = list(filter(None, map(_caveat, outcomes)))
    if len(each) <= MOST_ACROSS:
        return each
    kinds: dict[str, list[list[Outcome]]] = {}
    for seeds in outcomes:
        if any(one.winner is None for one in seeds):
            kinds.setdefault("Missing", []).append(seeds)
        elif not all(one.complete for one in seeds):
            kinds.setdefault("Provisional", []).append(seeds)
    sentences = []
    for kind, its in kinds.items():
        counts = [one.counts for seeds in its for one in seeds]
        causes = [k for k in ("diverged", "failed", "pending") if any(n[k] for n in counts)]
        names = listed((seeds[0].cell.label for seeds in its), MOST_ACROSS)
        sentences.append(f"{kind}: {its[0][0].cell.row} on {names} (trials {', '.join(causes)}).")
    return sentences


def _caveat(seeds: list[Outcome]) -> str | None:
    missing = [one for one in seeds if one.winner is None]
    affected = missing or [one for one in seeds if not one.complete]
    if not affected:
        return None
    by_reason: dict[str, list[str]] = {}
    for one in affected:
        by_reason.setdefault(one.reason, []).append(str(one.cell.seed))
    reasons = "; ".join(f"seed {', '.join(which)}: {why}" for why, which in by_reason.items())
    cell = seeds[0].cell
    where = f" on {cell.label}" if cell.test_domains else ""
    return f"{'Missing' if missing else 'Provisional'}: {cell.row}{where} ({reasons})."
