"""Where values lie along one side of a plot, and which of them get a label."""

import math
from collections.abc import Collection
from typing import Any

from analysis.diagnostics.settings import value_text

MOST_TICKS = 5
MARGIN = 0.06
"""The share of an axis that stays empty at each end."""


class Linear:
    note = ""

    def __init__(self, values: Collection[float]) -> None:
        self.low, self.high = min(values), max(values)
        if math.isclose(self.low, self.high, abs_tol=1e-9):
            self.low, self.high = self.low - 1, self.high + 1

    def share(self, value: float) -> float:
        """From 0 to 1."""
        return MARGIN + (1 - 2 * MARGIN) * self._fraction(value)

    def _fraction(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> dict[Any, str]:
        span = self.high - self.low
        unit = 10.0 ** math.floor(math.log10(span / MOST_TICKS))
        step = next(unit * times for times in (1, 2, 5, 10) if span < MOST_TICKS * unit * times)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return {step * one: f"{step * one:z.10g}" for one in multiples}


class Logarithmic(Linear):
    note = " (log scale)"

    def _fraction(self, value: float) -> float:
        return math.log(value / self.low, self.high / self.low)

    @property
    def ticks(self) -> dict[Any, str]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for digits in ((1, 2, 5), (1, 3), (1,)):
            found = [float(f"{digit}e{power}") for power in powers for digit in digits]
            found = [one for one in found if self.low <= one <= self.high]
            if len(found) < MOST_TICKS:
                break
        return {one: f"{one:g}" for one in found[:: math.ceil(len(found) / MOST_TICKS)]}


class Slots:
    """Each value gets the same room."""

    note = ""

    def __init__(self, values: Collection[Any]) -> None:
        ordered = sorted(set(values), key=lambda one: (isinstance(one, str), one))
        self.ticks = {one: value_text(one) for one in ordered}

    def share(self, value: Any) -> float:
        return (list(self.ticks).index(value) + 0.5) / len(self.ticks)


Axis = Linear | Slots


def setting_axis(values: Collection[Any]) -> Axis:
    if len(set(values)) <= MOST_TICKS or any(isinstance(one, str) for one in values):
        return Slots(values)
    return Logarithmic(values) if 0 < 6 * min(values) <= max(values) else Linear(values)
