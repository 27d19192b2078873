"""The report's plots, each as one small SVG, so that the page can arrange them for any width.

Titles and legends are in the page itself, so no name ever passes through matplotlib's text layout.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from analysis.diagnostics.bounds import RowBound
from analysis.diagnostics.budget import Curve
from analysis.diagnostics.lambda_delta import SYMBOLS, LambdaDelta
from analysis.diagnostics.ranges import value_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = (
    "#1f83c8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#9b59b6", "#a6761d",
    "#d6404e", "#6b8e23", "#1b9e9e", "#b0a070", "#f08f6b", "#6674d8",
)  # fmt: skip
"""After Okabe and Ito's, which colour-blind readers can tell apart. All show on dark and light."""
GREY = "#848b94"
LEADS = ("#d55e00", "#b9bdc4", "#1f83c8")
"""From below the median to above it."""
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1,  # Else matplotlib measures every label to place a title.
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.2,
    **dict.fromkeys(("grid.color", "axes.edgecolor", "xtick.color", "ytick.color"), GREY),
}
MOST_VECTOR_POINTS = 400
MOST_TICKS = 5
Colours = Mapping[str, str]
Points = Mapping[str, Sequence[Sequence[float]]]
"""By row, pairs of x and y."""


def colours_of(rows: Sequence[str], baseline: str) -> dict[str, str]:
    others = [row for row in rows if row != baseline]
    colours = {row: COLOURS[i % len(COLOURS)] for i, row in enumerate(others)}
    return colours | {baseline: GREY}


def budget_plot(curves: Mapping[str, Curve], colours: Colours, side: str) -> str:
    with _plot(svg := io.StringIO(), "trials") as axes:
        for row, curve in curves.items():
            axes.plot(curve.trials, getattr(curve, side), "o-", color=colours[row], markersize=3)
        axes.locator_params(axis="x", integer=True)
    return svg.getvalue()


def term_plot(bounds: Sequence[RowBound], colours: Colours, term: str) -> str:
    with _plot(svg := io.StringIO(), "training step") as axes:
        for one in bounds:
            for prefix, dashes in (("", "-"), ("test/", ":")):
                curve = one.curves.get(f"{prefix}bound/{term}", {})
                form = dashes + "." * (len(curve) == 1)
                axes.plot(list(curve), list(curve.values()), form, color=colours[one.row])
        if term != "kl_c":
            axes.set_ylim(-0.03, 1.03)
    return svg.getvalue()


def m_plot(bounds: Sequence[RowBound], colours: Colours) -> str:
    with _plot(svg := io.StringIO(), "δ") as axes:
        _scatter(axes, {one.row: one.by_delta for one in bounds}, colours)
        _scale(axes, "x", [delta for one in bounds for delta, _ in one.by_delta])
        axes.set_ylim(-0.03, 1.03)
    return svg.getvalue()


def bound_plot(bounds: Sequence[RowBound], colours: Colours, column: int) -> str:
    """Of the held-out PNS risk in column 1, or the error in 2."""
    points = {b.row: [(p[0], p[column]) for d in b.domains for p in d.points] for b in bounds}
    with _plot(svg := io.StringIO(), "M + 2·SF on the training domains") as axes:
        _scatter(axes, points, colours)
        right = max(axes.get_xlim()[1], 1.1)
        axes.axvspan(1, right, color=GREY, alpha=0.15, linewidth=0, zorder=0)
        axes.set(xlim=(0, right), ylim=(0, None))
        if column == 1:
            axes.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
    return svg.getvalue()


def setting_plot(rows: Sequence[LambdaDelta], colours: Colours, name: str) -> str:
    """Each trial's lead against one of its settings."""
    points = {
        row.row: [
            (one.hparams[name], one.lead)
            for one in row.points
            if one.lead is not None and name in one.hparams
        ]
        for row in rows
    }
    with _plot(svg := io.StringIO(), SYMBOLS.get(name, name)) as axes:
        _scatter(axes, points, colours)
        _scale(axes, "x", [x for its in points.values() for x, _ in its])
    return svg.getvalue()


def colour_reach(found: LambdaDelta) -> float:
    """The lead at which the colour is full. Neither noise nor one collapsed trial may set it."""
    nets = [abs(one.net) for one in found.pairs.values() if one.net is not None]
    point = 10 / 10**found.metric.digits
    return min(max([point, *nets]), 5 * point)


def lambda_delta_plot(found: LambdaDelta) -> str:
    from matplotlib.colors import LinearSegmentedColormap

    pairs = {pair: one for pair, one in found.pairs.items() if None not in pair}
    scored = {pair: one for pair, one in pairs.items() if one.net is not None}
    many, reach = len(pairs) > MOST_VECTOR_POINTS, colour_reach(found)
    size = 14 if many else 70
    with _plot(svg := io.StringIO(), "λ", "δ") as axes:
        style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": many}
        style |= {"cmap": LinearSegmentedColormap.from_list("", LEADS), "vmin": -reach}
        style |= {"c": [one.net for one in scored.values()], "vmax": reach}
        axes.scatter(*_columns(scored), **style)
        won = [pair for pair, one in scored.items() if one.won]
        axes.scatter(*_columns(won), s=2.4 * size, facecolors="none", edgecolors=GREY)
        axes.plot(*_columns([p for p in pairs if p not in scored]), "x", color=GREY)
        for side, values in zip("xy", _columns(pairs), strict=True):
            _scale(axes, side, values)
        axes.margins(0.1)
    return svg.getvalue()


def _columns(points: Any) -> tuple[list[float], list[float]]:
    return [point[0] for point in points], [point[1] for point in points]


def _scatter(axes: "Axes", points: Points, colours: Colours) -> None:
    many = sum(map(len, points.values())) > MOST_VECTOR_POINTS
    style: dict[str, Any] = {"alpha": 0.7, "markeredgewidth": 0, "markersize": 3 if many else 5}
    for row, its in points.items():
        axes.plot(*_columns(its), "o", color=colours[row], rasterized=many, **style)


def _scale(axes: "Axes", side: str, values: Sequence[float]) -> None:
    """Logarithmic where the values allow it, with a tick at each if they are few."""
    from matplotlib.ticker import LogLocator

    axis, distinct = getattr(axes, f"{side}axis"), sorted(set(values))
    if distinct and 0 < 8 * distinct[0] <= distinct[-1]:
        axes.set(**{f"{side}scale": "log"})
        axis.minorticks_off()
        steps = (1, 3) if distinct[-1] < 60 * distinct[0] else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=MOST_TICKS))
    if len(distinct) <= MOST_TICKS and all(float(f"{one:.2g}") == one for one in distinct):
        axis.set_ticks(distinct)
    axis.set_major_formatter(lambda value, _: value_text(float(value)))


@contextmanager
def _plot(svg: io.StringIO, xlabel: str, ylabel: str = "") -> Iterator["Axes"]:
    """What is drawn on the axes is in `svg` when the block ends."""
    import matplotlib
    from matplotlib.figure import Figure

    # The salt keeps the ids, and so the page, the same from run to run.
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": xlabel}):
        figure = Figure(figsize=(3.6, 2.5))
        axes = figure.add_axes((0.15, 0.2, 0.81, 0.77))
        axes.set_xlabel(xlabel)
        axes.set_ylabel(ylabel, rotation=0)
        axes.xaxis.set_label_coords(0.5, -0.16)
        axes.yaxis.set_label_coords(-0.16, 0.48)
        axes.locator_params(nbins=4)
        yield axes
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        text = io.StringIO()
        figure.savefig(text, format="svg", dpi=150, transparent=True, metadata=unsigned)
    svg.write("<svg" + text.getvalue().partition("<svg")[2])
