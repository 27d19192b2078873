"""The terms of CaSN's bound, from trials that were read with them."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from analysis.record.rules import SelectedTrial
from analysis.record.wording import listed

UPPER, HELD_OUT_RISK = "bound/upper", "test/bound/risk"
HIGH_M = 0.8
"""Above it, a shift counts as not acting."""


def is_vacuous(term: float) -> bool:
    return term > 1


def term_of(one: SelectedTrial, name: str) -> float | None:
    """At its selected step."""
    values = one.trial.metrics.get(name)
    return values[one.trial.steps.index(one.step)] if values else None


def terms_of(winners: Sequence[SelectedTrial], name: str) -> list[float]:
    """Empty unless all of them have the term."""
    values = [value for one in winners if (value := term_of(one, name)) is not None]
    return values if len(values) == len(winners) else []


def mean_curve(winners: Sequence[SelectedTrial], name: str) -> dict[int, float]:
    by_step: dict[int, list[float]] = {}
    for trial in (one.trial for one in winners):
        for step, value in zip(trial.steps, trial.metrics.get(name, ()), strict=False):
            if value is not None:
                by_step.setdefault(step, []).append(value)
    # A mean over only the trials that ran on would jump where one ended.
    return {step: fmean(values) for step, values in by_step.items() if len(values) == len(winners)}


def idle_shifts(winners: Iterable[SelectedTrial]) -> list[str]:
    """A warning if the shift did not act in most of a row's winners."""
    idle: dict[str, list[bool]] = {}
    for one in winners:
        if (m := term_of(one, "bound/m")) is not None:
            idle.setdefault(one.trial.row, []).append(m > HIGH_M)
    rows = [f"{row} ({sum(its)} of {len(its)})" for row, its in idle.items() if fmean(its) > 0.5]
    if not rows:
        return []
    return [
        f"CaSN's shift δ did not act in most winners of {listed(rows)}: it left over "
        f"{HIGH_M:.0%} of the answers unchanged."
    ]
