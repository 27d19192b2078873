"""What a row's trials show of λ and δ, and when they can show nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from analysis.diagnostics.ranges import Searched, are_numbers, value_text
from analysis.diagnostics.scores import Scored
from analysis.record.schema import canonical
from analysis.tables.significance import ALPHA
from casn.metrics import ACCURACY, Metric

SYMBOLS = {"lambda": "λ", "delta": "δ"}
FEWEST_CONFIGURATIONS = 20
"""Outside a grid, for a statement on λ or δ."""
FEWEST_RATES = 8
"""The different learning rates from which their effect is fitted."""
DOMINANT = 0.5
"""The share of the variance from which `lr` is said to dominate."""


@dataclass(frozen=True)
class Point:
    """One trial."""

    hparams: Mapping[str, Any]
    lead: float | None
    """Its validation score less the median of its cell, in points. None if it diverged."""
    won: bool = False
    net: float | None = None
    """That lead without what `lr` explains, where it dominates."""


class LambdaDelta:
    """One row's trials, from those of each held-out domain and seed."""

    def __init__(
        self,
        row: str,
        cells: Iterable[Sequence[Scored]],
        space: Mapping[str, Searched],
        grid: bool,
        metric: Metric = ACCURACY,
    ) -> None:
        self.row, self.space, self.grid, self.metric = row, space, grid, metric
        self.points = [point for cell in cells for point in _points(cell)]
        self.lr_share = 0.0
        """Of the variance among the configurations, if that could be fitted."""
        # In a grid every pair has the same other settings, so they cancel.
        if not grid:
            self._remove_lr()

    @property
    def varied(self) -> list[str]:
        return [name for name in SYMBOLS if name in self.space]

    @property
    def lr_dominates(self) -> bool:
        return self.lr_share >= DOMINANT

    @property
    def configurations(self) -> list[Point]:
        """Each with its mean. A seed's held-out domains try the same ones, so they count once."""
        groups: dict[str, list[Point]] = {}
        for point in self.points:
            groups.setdefault(canonical(point.hparams), []).append(point)
        return [one for one in map(_merged, groups.values()) if one.lead is not None]

    @property
    def pairs(self) -> dict[tuple[Any, Any], Point]:
        """By λ and δ, the mean of the trials that share them."""
        groups: dict[tuple[Any, Any], list[Point]] = {}
        for point in self.points:
            pair = point.hparams.get("lambda"), point.hparams.get("delta")
            groups.setdefault(pair, []).append(point)
        return {pair: _merged(its) for pair, its in groups.items()}

    def findings(self) -> list[str]:
        configurations, found = self.configurations, []
        names = " and ".join(SYMBOLS[name] for name in self.varied)
        if len({one.lead for one in configurations}) < 2:
            return [f"Its trials validated alike, so they say nothing of {names}."]
        if self.grid:
            return [self._best_pair()]
        if self.lr_dominates:
            found.append(
                f"The learning rate, lr, dominates: it explains {self.lr_share:.0%} of the "
                f"differences between configurations. Fix it at a good value to study {names}."
            )
        if (count := len(configurations)) < FEWEST_CONFIGURATIONS:
            along = ", as other settings changed too" if self.space.keys() - SYMBOLS else ""
            few = f"{count} different configurations are too few to show an effect of {names}"
            return [*found, f"{few}{along}. Read no pattern into the dots."]
        trends = filter(None, (_trend(configurations, name) for name in self.varied))
        return found + (list(trends) or [f"{count} configurations show no trend in {names}."])

    def _best_pair(self) -> str:
        leads = {pair: one.lead for pair, one in self.pairs.items() if one.lead is not None}
        top, span = max(leads.values()), max(leads.values()) - min(leads.values())
        best = [pair for pair, lead in leads.items() if top - lead < 1e-9]
        values = zip(SYMBOLS.values(), best[0], strict=True)
        which = " with ".join(f"{sign} = {value_text(v)}" for sign, v in values if v is not None)
        who = f"{len(best)} pairs tied for the lead" if best[1:] else f"{which} validated best"
        return f"{who}, {self.metric.points(span)} ahead of the last of the {len(leads)} pairs."

    def _remove_lr(self) -> None:
        """By a quadratic in log lr, whose effect would drown those of λ and δ."""
        configurations = self.configurations
        rates: list[Any] = [one.hparams.get("lr") for one in configurations]
        if not are_numbers(rates) or len(set(rates)) < FEWEST_RATES or min(rates) <= 0:
            return
        leads = np.array([one.lead for one in configurations])
        # One collapsed trial must not drag the fit by whole points.
        low, high = np.quantile(leads, [0.25, 0.75])
        tamed = np.clip(leads, low - 3 * (high - low), high + 3 * (high - low))
        if not tamed.var():
            return
        fit = np.polynomial.Polynomial.fit(np.log(rates), tamed, 2)
        # Three fitted numbers would explain some of any noise.
        left = (tamed - fit(np.log(rates))).var(ddof=3)
        self.lr_share = float(1 - left / tamed.var(ddof=1))
        if not self.lr_dominates:
            return
        effects = dict(zip(rates, fit(np.log(rates)).tolist(), strict=True))
        self.points = [
            one if one.lead is None else replace(one, net=one.lead - effects[one.hparams["lr"]])
            for one in self.points
        ]


def _points(cell: Sequence[Scored]) -> list[Point]:
    scores = [one.validation for one in cell if one.validation is not None]
    middle, top = median(scores or [0]), max(scores, default=None)
    winner = next((one for one in reversed(cell) if one.validation == top), None)
    return [
        Point(one.hparams, None)
        if one.validation is None
        else Point(one.hparams, one.validation - middle, one is winner, one.validation - middle)
        for one in cell
    ]


def _merged(points: Sequence[Point]) -> Point:
    leads = [one.lead for one in points if one.lead is not None]
    if not leads:
        return points[0]
    net = fmean(one.net for one in points if one.net is not None)
    return Point(points[0].hparams, fmean(leads), any(one.won for one in points), net)


def _trend(configurations: Sequence[Point], name: str) -> str | None:
    from scipy.stats import spearmanr

    pairs = [(one.hparams[name], one.net) for one in configurations if name in one.hparams]
    values, nets = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if len(set(values)) < 2 or len(set(nets)) < 2:
        return None
    test = spearmanr(values, nets)
    if not test.pvalue < ALPHA / len(SYMBOLS):
        return None
    return f"A {'larger' if test.statistic > 0 else 'smaller'} {SYMBOLS[name]} validated better."
