"""Tables arranged for reading, in any format: data sets side by side, and setups one below another.

A line of a panel joins only sweeps with one known backbone and one rule. No figure mixes sources.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from analysis.record.rows import FAMILY
from analysis.record.rules import RULES
from analysis.tables.build import Estimate, Table, TableRow
from analysis.tables.significance import Comparison, Difference, compare
from casn.metrics import Metric


@dataclass(frozen=True)
class PanelValue:
    """One place in a panel."""

    text: str = ""
    value: float | None = None
    best: bool = False
    domain: str | None = None
    """Which one was the worst."""
    verdict: str | None = None

    @property
    def suffix(self) -> str:
        return f" ({self.domain})" if self.domain else ""


@dataclass(frozen=True)
class DomainList:
    """A table of many domains, turned so that each has a line and each row a column."""

    title: str
    rows: list[str]
    lines: list[tuple[str, list[PanelValue]]]

    def parts(self, across: int) -> Iterator["DomainList"]:
        """In the fewest even parts of at most that many rows."""
        size = math.ceil(len(self.rows) / math.ceil(len(self.rows) / across))
        for start in range(0, len(self.rows), size):
            part = slice(start, start + size)
            yield DomainList(self.title, self.rows[part], [(d, v[part]) for d, v in self.lines])

    def grid(self) -> tuple[list[str], list[list[str]]]:
        body = [[domain, *(value.text for value in values)] for domain, values in self.lines]
        return ["domain", *self.rows], body


@dataclass
class Block:
    """Lines of one setup. It has at most one table for each of its panel's data sets."""

    tables: dict[int, Table] = field(default_factory=dict)
    own_names: list[str] = field(default_factory=list)
    """Of data sets that stand under another heading, as a published PACS under pacs-dinov2."""

    @property
    def first(self) -> Table:
        return next(iter(self.tables.values()))

    @property
    def label(self) -> str:
        names = ", ".join(dict.fromkeys(table.name for table in self.tables.values()))
        if self.first.published:
            on = f" on {', '.join(self.own_names)}" if self.own_names else ""
            return f"published ({names}){on}"
        oracle = "oracle, with test data" if self.first.uses_test_data else None
        setup = "; ".join(filter(None, (self.first.network, oracle)))
        return f"{names} ({setup})" if setup else names


@dataclass
class Panel:
    datasets: list[Table] = field(default_factory=list)
    """The first table on each data set, which names a group of columns."""
    blocks: list[Block] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    """Of the whole report."""

    @property
    def tables(self) -> list[Table]:
        return [table for block in self.blocks for table in block.tables.values()]

    @property
    def sweeps(self) -> list[Table]:
        return [table for table in self.tables if not table.published]

    @property
    def title(self) -> str:
        if self.sweeps:
            return ", ".join(table.name for table in self.sweeps)
        return f"Published: {', '.join(table.dataset for table in self.datasets)}"

    @property
    def caption(self) -> str:
        holds_out = self.datasets[0].holds_out
        where = "the held-out domain" if holds_out else "each domain's test rows"
        metric = self.datasets[0].metric
        text = f"{metric.heading} on {where}{metric.in_unit}"
        if not self.sweeps:
            return f"{text}, as published."
        seeds, ddof = sorted({table.seeds for table in self.sweeps}), self.sweeps[0].ddof
        error = "standard error" if ddof == 1 else f"standard error (ddof {ddof})"
        over = f"mean ± {error} over {' or '.join(map(str, seeds))} seeds"
        return f"{text}, {'one seed' if seeds == [1] else over}."

    @property
    def notes(self) -> list[str]:
        return self._collect(_notes)

    @property
    def caveats(self) -> list[str]:
        return self._collect(lambda table: table.caveats)

    def _collect(self, texts: Callable[[Table], list[str]]) -> list[str]:
        """What holds for only some of several sweeps has their names in front."""
        said: dict[str, list[str]] = {}
        for table in self.sweeps:
            for note in texts(table):
                said.setdefault(note, []).append(table.name)
        notes = [
            note if len(names) == len(self.sweeps) else f"{', '.join(names)}: {note}"
            for note, names in said.items()
        ]
        notes += [note for table in self.tables if table.published for note in texts(table)]
        return list(dict.fromkeys(notes))

    def headers(self) -> list[tuple[str, list[str]]]:
        """Each data set's name and columns."""
        extra = ["average", "worst", *["trials"] * bool(self.sweeps)]
        return [
            (table.dataset, extra if table.downwards else [*table.headings, *extra])
            for table in self.datasets
        ]

    def lines(self, block: Block) -> Iterator[tuple[str, list[PanelValue]]]:
        groups = []
        for place, (_, columns) in enumerate(self.headers()):
            table = block.tables.get(place)
            found = self._values(table) if table else {}
            if table and table.downwards:
                found = {row: values[len(table.domains) :] for row, values in found.items()}
            groups.append((found, len(columns)))
        for row in dict.fromkeys(row for found, _ in groups for row in found):
            yield row, [e for found, n in groups for e in found.get(row, [PanelValue()] * n)[:n]]

    def domain_lists(self) -> Iterator[DomainList]:
        """The figures that `lines` leaves out."""
        for table in (table for table in self.tables if table.downwards):
            found = self._values(table)
            name = f"published ({table.name})" if table.published else table.name
            title = f"{table.dataset} by domain: {name}" if len(self.tables) > 1 else "By domain"
            by_domain = map(list, zip(*found.values(), strict=True))
            yield DomainList(title, list(found), list(zip(table.headings, by_domain, strict=False)))

    def _values(self, table: Table) -> dict[str, list[PanelValue]]:
        # Beside our own rows, bold among published ones would read as one contest.
        found = values_of(table, bold=not (table.published and self.sweeps))
        for comparison in (one for one in self.comparisons if one.table is table):
            for one in comparison.contrasts:
                if not (comparison.by_backbone and one.across_backbones):
                    values = found[one.row]
                    for place, difference in ((-3, one.average), (-2, one.worst)):
                        values[place] = replace(values[place], verdict=difference.verdict)
        return found

    def admit(self, table: Table) -> bool:
        """Adds the table if it shares a data set or a setup with what is here."""
        if any(
            (one.holds_out, one.metric) != (table.holds_out, table.metric) for one in self.datasets
        ):
            return False
        fitted = (_fitted(table, head) for head in self.datasets)
        place, fit = next(((i, t) for i, t in enumerate(fitted) if t), (len(self.datasets), None))
        alike = [
            block
            for block in self.blocks
            if _same_setup(block.first, table) and place not in block.tables
        ]
        if self.blocks and not fit and (not alike or (table.published and self.sweeps)):
            return False
        if not fit:
            self.datasets.append(table)
        if not alike:
            self.blocks.append(Block())
        block = alike[0] if alike else self.blocks[-1]
        block.tables[place] = fit or table
        if table.dataset.casefold() != self.datasets[place].dataset.casefold():
            block.own_names.append(table.dataset)
        return True


@dataclass(frozen=True)
class Layout:
    panels: list[Panel]
    comparisons: list[Comparison]
    """One for each sweep, in the order given."""


def lay_out(tables: Sequence[Table], baseline: str | None = None) -> Layout:
    sweeps = [table for table in tables if not table.published]
    uses = Counter(table.name for table in sweeps)
    sweeps = [
        replace(table, name=f"{table.name} #{number}") if uses[table.name] > 1 else table
        for number, table in enumerate(sweeps, 1)
    ]
    panels: list[Panel] = []
    comparisons = compare(sweeps, baseline)
    for table in (*sweeps, *(table for table in tables if table.published)):
        if not any(panel.admit(table) for panel in panels):
            panels.append(Panel(comparisons=comparisons))
            panels[-1].admit(table)
    return Layout(panels, comparisons)


def estimate_text(estimate: Estimate, metric: Metric) -> str:
    if estimate.mean is None:
        return "missing"
    stderr = "" if estimate.stderr is None else f" ± {metric.format(estimate.stderr)}"
    return f"{metric.format(estimate.mean)}{stderr}{' †' if estimate.provisional else ''}"


def difference_text(difference: Difference, metric: Metric) -> str:
    if difference.estimate is None:
        return "missing"
    form = f"+.{metric.digits}f"
    ends = "" if difference.low is None else f" [{difference.low:{form}}, {difference.high:{form}}]"
    label = " plain" if difference.interval == "plain" else ""
    return metric.format(difference.estimate, "+") + ends + label


def verdict_grid(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    body, named, metric = [], comparison.by_backbone, comparison.table.metric
    for one in (one for one in comparison.contrasts if one.competes):
        name = (one.title if named else one.row) + (f" ({one.budgets})" if one.budgets else "")
        pairs = ((difference_text(d, metric), d.verdict) for d in (one.average, one.worst))
        body.append([name, *(text for pair in pairs for text in pair)])
    return ["algorithm", "average", "verdict", "worst", "verdict"], body


def _same_setup(one: Table, other: Table) -> bool:
    # A table of features does not say which backbone made it.
    ours, theirs = (table.name if table.published else table.network for table in (one, other))
    return ours is not None and ours == theirs and one.selection == other.selection


def _fitted(table: Table, head: Table) -> Table | None:
    """The table in the order of the head's columns, if they are of one data set."""
    ours, theirs = table.dataset.casefold(), head.dataset.casefold()
    if not table.published:
        return table if ours == theirs and table.domains == head.domains else None
    if ours != theirs and (head.published or ours not in theirs):  # PACS is in pacs-dinov2.
        return None
    names, order = [name.casefold() for name in table.domains], []
    for column in map(str.casefold, head.domains):
        # DomainBed's tables shorten art_painting to A.
        short = [
            i for i, name in enumerate(names) if column in (name[0], name) or column[0] == name
        ]
        order += [names.index(column)] if column in names else short
    if len(order) != len(head.domains) or sorted(order) != list(range(len(names))):
        return None
    lines = [replace(line, domains=[line.domains[i] for i in order]) for line in table.lines]
    return replace(table, domains=[table.domains[i] for i in order], lines=lines)


def values_of(table: Table, bold: bool = True) -> dict[str, list[PanelValue]]:
    """By row: its domains, average, worst and trials."""

    def estimates(line: TableRow) -> list[Estimate]:
        return [*line.domains, line.average, line.worst]

    rivals = [estimates(line) for line in table.lines if not line.combined]
    tops = [_top(column, table.metric) if bold else None for column in zip(*rivals, strict=True)]
    budgets = (line.budget or 0 for line in table.lines if line.tuned and not line.combined)
    fewest = min(budgets, default=0)
    found, metric = {}, table.metric
    for line in table.lines:
        fair = not line.combined and ((line.budget or 0) == fewest or not line.tuned)
        values = [
            PanelValue(
                estimate_text(one, metric), one.mean, fair and metric.format(one.mean or 0) == top
            )
            for one, top in zip(estimates(line), tops, strict=True)
        ]
        values[-1] = replace(values[-1], domain=line.worst.domain)
        found[line.row] = [*values, PanelValue(str(line.budget or ""), line.budget)]
    return found


def _top(column: Sequence[Estimate], metric: Metric) -> str | None:
    """The best figure as it is printed. There is none while a rival's may still change."""
    means = [one.mean for one in column if one.mean is not None and not one.provisional]
    return metric.format(max(means, key=metric.merit)) if len(means) == len(column) > 1 else None


def _notes(table: Table) -> list[str]:
    if table.published:
        return table.setup
    rule = RULES[table.selection].describe(table.chosen_by)
    notes = [f"Selection rule: {rule}."]
    if table.metric != table.chosen_by:
        notes.append(
            f"The winners were chosen by {table.chosen_by}. A sweep with "
            f"the metric {table.metric.name} would choose them by {table.metric}."
        )
    notes += [*table.warnings, *table.setup]
    if table.sampling_error:
        notes.append(table.sampling_error)
    if any(line.combined for line in table.lines):
        notes.append(f"{FAMILY} picks among the variants by that rule, so it gets no verdict.")
    if any(one.provisional and one.mean is not None for ln in table.lines for one in ln.domains):
        notes.append("† Provisional: some of the trials behind it are pending or have failed.")
    return notes
