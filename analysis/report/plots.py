"""What each plot of the page holds. templates/plot.html draws it.

A page can have hundreds of plots, and a plotting library would take seconds over them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from analysis.diagnostics.bounds import UPPER, mean_curve, term_of
from analysis.diagnostics.settings import SYMBOLS, Dot, value_text
from analysis.record.wording import listed
from analysis.report.axes import Axis, Linear, Slots, setting_axis
from analysis.report.sections import SweepReport
from analysis.tables.significance import Comparison
from casn.metrics import Metric

SHARES = Linear([0, 1])
MOST_HINTS = 200
"""With more dots, a plot has smaller ones, which show nothing under the pointer."""


class Point(NamedTuple):
    x: Any
    y: float
    mark: str = ""
    hint: str = ""


Series = Mapping[str, Sequence[Point]]
"""By row."""


@dataclass(frozen=True, kw_only=True)
class Plot:
    title: str
    x_title: str
    x: Axis
    y: Axis
    dots: Series = field(default_factory=dict)
    lines: Series = field(default_factory=dict)
    dotted: Series = field(default_factory=dict)
    level: float | None = None
    """The baseline's score, as a line across."""
    best: str = ""
    nudged: bool = False
    """Rows try the same settings, so they must stand side by side, or one would hide another."""

    @cached_property
    def aside(self) -> dict[str, float]:
        """By row, how far it is moved, as a share of the width."""
        rows = list(self.dots or self.lines)
        room = 0.6 / len(self.x.ticks) if isinstance(self.x, Slots) else 0.075
        shifts = (room * ((i + 0.5) / len(rows) - 0.5) for i in range(len(rows)))
        return {row: one if self.nudged else 0 for row, one in zip(rows, shifts, strict=True)}


def difference_axis(comparison: Comparison) -> Linear:
    margin, averages = (
        comparison.table.metric.margin,
        [c.average for c in comparison.contrasts if c.competes],
    )
    ends = (end for one in averages for end in (one.estimate, one.low, one.high))
    return Linear([-margin, margin, *filter(None, ends)])


def lambda_delta(sweep: SweepReport, domains: tuple[str, ...] | None) -> Iterator[Plot]:
    """For these held-out domains, or for all together."""
    dots = [dot for dot in sweep.dots[domains] if dot.trial.row in sweep.shifting]
    validated, tested = sweep.baseline_scores(domains)
    for name in ("delta", "lambda"):
        if name in sweep.searched_signs:
            yield from _against(sweep, dots, name, "validation", validated)
            yield from _against(sweep, dots, name, "held_out", tested)
        if name == "delta":
            yield from _against(sweep, dots, name, "m")


def other_settings(sweep: SweepReport) -> Iterator[Plot]:
    for name in dict.fromkeys(name for names in sweep.varied.values() for name in names):
        rows = {row for row, names in sweep.varied.items() if name in names}
        rows -= sweep.shifting if name in SYMBOLS else set()
        dots = [dot for dot in sweep.dots[sweep.places[0]] if dot.trial.row in rows]
        yield from _against(sweep, dots, name, "validation")


def bound(sweep: SweepReport) -> Iterator[Plot]:
    """Its terms over training, and each trial's error against it."""

    def curves(name: str) -> Series:
        found = {row: mean_curve(its, name) for row, its in sweep.bounded.items()}
        return {row: [Point(*pair) for pair in its.items()] for row, its in found.items() if its}

    for term in ("sf", "nc", "m"):
        if lines := curves(f"bound/{term}"):
            x = Linear([0, 1, *(point.x for its in lines.values() for point in its)])
            dotted = curves(f"test/bound/{term}")
            yield Plot(
                title=term.upper(), x_title="step", x=x, y=SHARES, lines=lines, dotted=dotted
            )
    dots: dict[str, list[Point]] = {}
    for one in (one for its in sweep.selections.values() for one in its.values() if one):
        if (upper := term_of(one, UPPER)) is not None:
            dots.setdefault(one.trial.row, []).append(Point(upper, 100 - 100 * one.test_accuracy))
    if points := [point for its in dots.values() for point in its]:
        x, y = Linear([0, 1, *(one.x for one in points)]), Linear([one.y for one in points])
        title = f"{sweep.tested.capitalize()} error in %"
        yield Plot(title=title, x_title="bound", x=x, y=y, dots=dots)


def budget(sweep: SweepReport) -> Iterator[Plot]:
    for side, title in (("validation", "Validation"), ("held_out", sweep.tested.capitalize())):
        lines = {
            row: [
                Point(size, score)
                for size, score in zip(curve.trials, getattr(curve, side), strict=True)
                if not math.isnan(score)
            ]
            for row, curve in sweep.curves.items()
        }
        if points := [point for its in lines.values() for point in its]:
            x, y = setting_axis([one.x for one in points]), Linear([one.y for one in points])
            yield Plot(title=f"{title} {sweep.chosen_by}", x_title="trials", x=x, y=y, lines=lines)


def _against(
    sweep: SweepReport, dots: Sequence[Dot], name: str, side: str, level: float | None = None
) -> Iterator[Plot]:
    """One of the dots' figures against a setting, unless none has both."""
    metric = sweep.metric if side == "held_out" else sweep.chosen_by
    sign = SYMBOLS.get(name, name) if dots and dots[0].trial.row in sweep.shifting else name
    series: dict[str, list[Point]] = {}
    for dot in dots:
        x, y = dot.trial.hparams.get(name), getattr(dot, side)
        if isinstance(x, int | float | str) and y is not None:
            hint = ""
            if len(dots) <= MOST_HINTS:
                shown = f"{y:.2f}" if side == "m" else metric.format(y)
                hint = f"{dot.trial.row}, seed {dot.trial.seed}, {sign} = {value_text(x)}: {shown}"
            series.setdefault(dot.trial.row, []).append(Point(x, y, dot.mark, hint))
    if not (points := [point for its in series.values() for point in its]):
        return
    axis = setting_axis([point.x for point in points])
    means = {row: _means(its, axis) for row, its in series.items() if sweep.table.is_grid}
    if side == "m":
        yield Plot(title="M", x_title=sign, x=axis, y=SHARES, dots=series, lines=means, nudged=True)
        return
    yield Plot(
        title=f"{'Validation' if side == 'validation' else sweep.tested.capitalize()} {metric}",
        x_title=sign,
        x=axis,
        y=Linear([point.y for point in points] + ([] if level is None else [level])),
        dots=series,
        lines=means,
        level=level,
        nudged=True,
        best=f"Best {'mean' if means else 'dot'}: {_best(means or series, sign, metric)}",
    )


def _means(points: Sequence[Point], axis: Axis) -> list[Point]:
    values = sorted({point.x for point in points}, key=axis.share)
    return [Point(x, fmean(point.y for point in points if point.x == x)) for x in values]


def _best(series: Series, sign: str, metric: Metric) -> str:
    top = max((point.y for its in series.values() for point in its), key=metric.merit)
    best = [(row, p.x) for row, its in series.items() for p in its if math.isclose(p.y, top)]
    rows, values = (dict.fromkeys(column) for column in zip(*best, strict=True))
    tie = ", a tie" if len(best) > 1 else ""
    where = f"{sign} = {listed(map(value_text, values), 4)}"
    return f"{where} ({metric.format(top)}, {listed(rows, 4)}{tie})"
