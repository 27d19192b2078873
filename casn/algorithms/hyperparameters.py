"""Hyperparameters: how an algorithm declares one, and those that all have in each regime.

docs/reference.md takes the meanings of the common ones from here, and those of an algorithm's own
from the same section of its class's docstring.

Hyperparameters:
    lr: Adam's learning rate.
    batch_size: The number of examples that a step takes from each domain.
    weight_decay: Adam's weight decay.
    dropout: The dropout rate in the head.
    balance: What training draws equally often: the domains, the examples, or within each domain the
        classes or their subgroups. `auto` is `classes` if one is rare in the training rows.
    averaging: Evaluate and save a mean of the weights along the run. `ema` favours the latest
        steps, `sma` counts all alike from early on, and `swad` averages where the validation loss
        is low.
    probe_steps: In fine-tuning, the number of steps at the start in which only the head trains.
"""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

Value = float | int | str
HParams = Mapping[str, Any]

REFERENCE_STEPS = 5001
"""The run length for which step counts among the defaults are stated."""


@dataclass(frozen=True)
class Choice:
    """A search that draws one of some values, each as likely as the others.

    Example:
        >>> casn.Choice((0.0, 0.1, 0.5))
        Choice(values=(0.0, 0.1, 0.5))
    """

    values: tuple[Value, ...]
    """The values. A single one fixes the hyperparameter."""

    def draw(self, rng: random.Random) -> Value:
        return self.values[int(rng.random() * len(self.values))]

    def nearest(self, value: Value) -> Value:
        if isinstance(value, str):
            return value if value in self.values else self.values[0]
        return min(self.values, key=lambda choice: abs(float(choice) - value))


@dataclass(frozen=True)
class Range:
    """A search that draws a number uniformly between two ends.

    Example:
        >>> rate = casn.Range(1e-4, 1e-2, log=True)
        >>> layers = casn.Range(1, 4, integer=True)  # 1, 2 or 3
    """

    low: float
    """The lower end."""
    high: float
    """The upper end. A range of integers leaves it out."""
    log: bool = False
    """Draw on a log scale, so that each power of ten is as likely. `low` must be above 0."""
    integer: bool = False
    """Round each draw down to a whole number."""

    @property
    def top(self) -> float:
        """The largest value that a draw can have."""
        return math.ceil(self.high) - 1 if self.integer else self.high

    def draw(self, rng: random.Random) -> Value:
        share = rng.random()
        if self.log:
            return self.nearest(self.low * (self.high / self.low) ** share)
        return self.nearest(self.low + (self.high - self.low) * share)

    def nearest(self, value: Value) -> Value:
        inside = min(max(float(value), self.low), self.top)
        return int(inside) if self.integer else float(inside)


Search = Choice | Range


@dataclass(frozen=True, kw_only=True)
class Hyperparameter:
    """A setting of your own `Algorithm`, which a spec can fix or search under `space`.

    Example:
        >>> search = casn.Range(0.1, 10, log=True)
        >>> weight = casn.Hyperparameter(name="weight", default=1.0, search=search)
        >>> norm = casn.Hyperparameter(name="norm", default="l2", options=("l1", "l2"))
    """

    name: str
    """Its key in `space` and in `hparams`, made of a to z, digits and `_`."""
    default: Value
    """Its value unless it is searched or set. The type of this value is the hyperparameter's
    type."""
    search: Search | None = None
    """The `Range` or `Choice` that random and TPE search try, unless the spec gives another. With
    `None`, they keep the default."""
    options: tuple[str, ...] = ()
    """The values that it can have if it is a text, in lower case."""
    at_least: float = 0
    """The lowest value that a spec may give it."""
    above: float = -math.inf
    """Its value must be greater than this."""
    below: float = math.inf
    """Its value must be less than this."""
    at_most: float = math.inf
    """The highest value that a spec may give it."""
    only_if: tuple[str, str] | None = None
    """The name and value of an earlier hyperparameter, without which this one has no effect."""
    share_of_run: float | None = None
    """Set it if this is a number of steps. The default and the search then scale with
    `train.steps`, up to this share of the run."""
    marks_onset: bool = False
    """Set it if this is the step at which a penalty sets in. Early stopping judges no trial before
    that step."""

    def parse(self, given: object) -> Value:
        """The user's value in the right type, or a ValueError that says what is allowed."""
        if self.options:
            if str(given).lower() not in self.options:
                raise ValueError(f"must be {' or '.join(self.options)}, not {given!r}")
            return str(given).lower()
        try:
            number = float(str(given))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"must be a number, not {given!r}")
        if isinstance(self.default, int) and not number.is_integer():
            raise ValueError(f"must be a whole number, not {given}")
        if number <= self.above:
            raise ValueError(f"must be above {self.above:g}, not {given}")
        if number < self.at_least:
            raise ValueError(f"must be at least {self.at_least:g}, not {given}")
        if number >= self.below:
            raise ValueError(f"must be below {self.below:g}, not {given}")
        if number > self.at_most:
            raise ValueError(f"must be at most {self.at_most:g}, not {given}")
        return int(number) if isinstance(self.default, int) else number

    def typed(self) -> Self:
        """With each value of its search in the default's own type, where NumPy's may stand."""
        if isinstance(self.search, Choice):
            return replace(self, search=Choice(tuple(map(self.parse, self.search.values))))
        if isinstance(self.search, Range):
            low, high = float(self.search.low), float(self.search.high)
            return replace(self, search=replace(self.search, low=low, high=high))
        return self

    def applies(self, hparams: HParams) -> bool:
        return self.only_if is None or hparams.get(self.only_if[0]) == self.only_if[1]

    def for_steps(self, steps: int) -> Self:
        """This hyperparameter with its default and search fitted to a run of `steps`."""
        if self.share_of_run is None:
            return self
        cap = int(steps * self.share_of_run)

        def scale(count: Value) -> int:
            return max(1, min(round(float(count) * steps / REFERENCE_STEPS), cap))

        search = self.search
        if isinstance(search, Choice):
            search = Choice(tuple(dict.fromkeys(map(scale, search.values))))
        elif isinstance(search, Range):
            search = replace(search, low=scale(search.low), high=scale(search.top) + 1)
        return replace(self, default=scale(self.default), search=search)


class Regime(StrEnum):
    FEATURES = "features"
    """A head on a table, or on a frozen backbone's features."""
    FINE_TUNING = "fine-tuning"
    """A pretrained backbone trains too, on augmented images."""
    SMALL_IMAGES = "small-images"
    """A small network trains from scratch."""


MAX_BATCH_SIZE = 100_000
_LR = Hyperparameter(name="lr", default=1e-4, search=Range(1e-5, 10**-3.5, log=True), above=0)
_BATCH_SIZE = Hyperparameter(
    name="batch_size",
    default=32,
    search=Range(2**3, 2**5.5, log=True, integer=True),
    at_least=2,
    below=MAX_BATCH_SIZE + 1,
)
_WEIGHT_DECAY = Hyperparameter(name="weight_decay", default=0.0, search=Range(1e-6, 1e-2, log=True))
_DROPOUT = Hyperparameter(name="dropout", default=0.0, search=Choice((0.0, 0.1, 0.5)), below=1)
BALANCE = Hyperparameter(
    name="balance",
    default="domains",
    options=("domains", "examples", "classes", "subgroups", "auto"),
)
_AVERAGING = Hyperparameter(
    name="averaging", default="none", options=("none", "ema", "sma", "swad")
)
TRAINING_OPTIONS = (
    BALANCE,
    _AVERAGING,
    Hyperparameter(name="probe_steps", default=0, marks_onset=True),
)
"""The trainer acts on these, so they work for any algorithm."""

COMMON: dict[Regime, tuple[Hyperparameter, ...]] = {
    Regime.FEATURES: (
        replace(_LR, default=3e-3, search=Range(1e-3, 5e-3, log=True)),
        replace(_BATCH_SIZE, search=Range(16, 65, log=True, integer=True)),
        replace(_WEIGHT_DECAY, default=1e-4, search=Range(1e-5, 1e-2, log=True)),
        replace(_DROPOUT, default=0.3, search=Choice((0.1, 0.3, 0.5))),
        replace(_AVERAGING, default="ema"),
    ),
    Regime.FINE_TUNING: (
        replace(_LR, default=5e-5),
        _BATCH_SIZE,
        _WEIGHT_DECAY,
        _DROPOUT,
        _AVERAGING,
    ),
    Regime.SMALL_IMAGES: (
        replace(_LR, default=1e-3, search=Range(10**-4.5, 10**-2.5, log=True)),
        replace(_BATCH_SIZE, default=64, search=Range(2**3, 2**9, log=True, integer=True)),
        replace(_WEIGHT_DECAY, search=None),
        replace(_DROPOUT, search=None),
        _AVERAGING,
    ),
}
