"""Probabilities of causation, for a binary cause C and a binary outcome Y.

The formulas are those of Tian and Pearl, Probabilities of Causation: Bounds and Identification
(2000). Y is *monotonic* in C if C never prevents Y. C is *exogenous* if nothing confounds it with
Y, as in a randomised experiment. Input that cannot be true raises `InputError`, a `ValueError`.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from casn.errors import InputError

__all__ = [
    "Causation",
    "bounds_from_data",
    "bounds_from_probabilities",
    "from_data",
    "from_probabilities",
]

_T = TypeVar("_T")
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Causation(Generic[_T]):
    """The three probabilities of causation, each as a number or as bounds `(low, high)`."""

    pn: _T | None
    """The probability of necessity: that a case with C=1 and Y=1 would have Y=0 without C. It is
    `None` if there are no such cases."""
    ps: _T | None
    """The probability of sufficiency: that a case with C=0 and Y=0 would have Y=1 with C. It is
    `None` if there are no such cases."""
    pns: _T
    """The probability of both: that a case has Y=1 with C and Y=0 without it."""


def from_probabilities(
    *, p_y_do1: float, p_y_do0: float, p_y: float, p_c1_y1: float, p_c0_y0: float
) -> Causation[float]:
    """Compute PN, PS and PNS from known probabilities, assuming that Y is monotonic in C.

    Args:
        p_y_do1: P(Y=1) when C is set to 1.
        p_y_do0: P(Y=1) when C is set to 0.
        p_y: P(Y=1), as observed.
        p_c1_y1: P(C=1, Y=1), as observed.
        p_c0_y0: P(C=0, Y=0), as observed.

    Example:
        >>> casn.pns.from_probabilities(p_y_do1=1, p_y_do0=0.5, p_y=0.75, p_c1_y1=0.5, p_c0_y0=0.25)
        Causation(pn=0.5, ps=1.0, pns=0.5)
    """
    _check_consistent(p_y_do1, p_y_do0, p_y, p_c1_y1, p_c0_y0)
    if not p_y_do0 - _ROUNDING <= p_y <= p_y_do1 + _ROUNDING:
        raise InputError(
            "These probabilities contradict monotonicity, which needs p_y_do0 ≤ p_y ≤ p_y_do1: "
            f"they are {p_y_do0:.10g}, {p_y:.10g} and {p_y_do1:.10g}. "
            "Use bounds_from_probabilities, which does not assume it."
        )
    return Causation(
        pn=_clip((p_y - p_y_do0) / p_c1_y1) if p_c1_y1 else None,
        ps=_clip((p_y_do1 - p_y) / p_c0_y0) if p_c0_y0 else None,
        pns=_clip(p_y_do1 - p_y_do0),
    )


def bounds_from_probabilities(
    *, p_y_do1: float, p_y_do0: float, p_y: float, p_c1_y1: float, p_c0_y0: float
) -> Causation[tuple[float, float]]:
    """Compute the tightest bounds on PN, PS and PNS from known probabilities, assuming nothing.

    Args:
        p_y_do1: P(Y=1) when C is set to 1.
        p_y_do0: P(Y=1) when C is set to 0.
        p_y: P(Y=1), as observed.
        p_c1_y1: P(C=1, Y=1), as observed.
        p_c0_y0: P(C=0, Y=0), as observed.

    Example:
        >>> casn.pns.bounds_from_probabilities(
        ...     p_y_do1=0.75, p_y_do0=0.25, p_y=0.5, p_c1_y1=0.375, p_c0_y0=0.375
        ... ).pns
        (0.5, 0.75)
    """
    _check_consistent(p_y_do1, p_y_do0, p_y, p_c1_y1, p_c0_y0)
    # Those whose Y follows C are seen either with C=1, Y=1 or with C=0, Y=0. These bound their
    # mass in each of the two. The groups do not constrain each other, so the sums bound PNS.
    necessary = max(0, p_y - p_y_do0), min(p_c1_y1, 1 - p_y_do0 - p_c0_y0)
    sufficient = max(0, p_y_do1 - p_y), min(p_c0_y0, p_y_do1 - p_c1_y1)
    return Causation(
        pn=_interval(necessary[0] / p_c1_y1, necessary[1] / p_c1_y1) if p_c1_y1 else None,
        ps=_interval(sufficient[0] / p_c0_y0, sufficient[1] / p_c0_y0) if p_c0_y0 else None,
        pns=_interval(necessary[0] + sufficient[0], necessary[1] + sufficient[1]),
    )


def from_data(cause: ArrayLike, outcome: ArrayLike) -> Causation[float]:
    """Estimate PN, PS and PNS from cases, assuming that C is exogenous and Y monotonic in it.

    Args:
        cause: Each case's C, as 0 or 1 or a boolean. Both values must occur.
        outcome: Each case's Y, in the same order.

    Example:
        >>> casn.pns.from_data([1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0]).pns
        0.5
    """
    p = _frequencies(cause, outcome)
    if p["p_y_do1"] < p["p_y_do0"]:
        raise InputError(
            f"The data contradict monotonicity: the outcome's rate is {p['p_y_do1']:.6g} with the "
            f"cause and {p['p_y_do0']:.6g} without it. Use bounds_from_data, which does not assume "
            "it. If the cause prevents the outcome, swap the cause's 0 and 1."
        )
    return from_probabilities(**p)


def bounds_from_data(cause: ArrayLike, outcome: ArrayLike) -> Causation[tuple[float, float]]:
    """Estimate the tightest bounds on PN, PS and PNS from cases, assuming that C is exogenous.

    The bounds ignore sampling error, so they are not confidence intervals.

    Args:
        cause: Each case's C, as 0 or 1 or a boolean. Both values must occur.
        outcome: Each case's Y, in the same order.

    Example:
        >>> casn.pns.bounds_from_data([1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0]).pns
        (0.5, 0.75)
    """
    return bounds_from_probabilities(**_frequencies(cause, outcome))


def _check_consistent(
    p_y_do1: float, p_y_do0: float, p_y: float, p_c1_y1: float, p_c0_y0: float
) -> None:
    """Refuse probabilities that no population has."""
    given = {
        "p_y_do1": p_y_do1,
        "p_y_do0": p_y_do0,
        "p_y": p_y,
        "p_c1_y1": p_c1_y1,
        "p_c0_y0": p_c0_y0,
    }
    for name, value in given.items():
        try:
            valid = bool(-_ROUNDING <= value <= 1 + _ROUNDING) and np.ndim(value) == 0
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
    p_c0_y1, p_c1_y0 = p_y - p_c1_y1, 1 - p_y - p_c0_y0
    # Setting C to the value that it has anyway changes no outcome, hence the last two.
    for name, low, high, reason in (
        ("p_c1_y1", 0, p_y, "0 to P(Y=1)"),
        ("p_c0_y0", 0, 1 - p_y, "0 to P(Y=0)"),
        ("p_y_do1", p_c1_y1, 1 - p_c1_y0, "P(C=1, Y=1) to 1 − P(C=1, Y=0)"),
        ("p_y_do0", p_c0_y1, 1 - p_c0_y0, "P(C=0, Y=1) to 1 − P(C=0, Y=0)"),
    ):
        if not low - _ROUNDING <= given[name] <= high + _ROUNDING:
            raise InputError(
                f"These probabilities are inconsistent: {name} is {given[name]:.10g}, but must be "
                f"from {reason}, here {low:.10g} to {high:.10g}. "
                "Check that they are unrounded and describe one population."
            )


def _frequencies(cause: ArrayLike, outcome: ArrayLike) -> dict[str, float]:
    c, y = _binary("cause", cause), _binary("outcome", outcome)
    if len(c) != len(y):
        raise InputError(f"cause has {len(c)} values and outcome has {len(y)}. They must be pairs.")
    if c.all() or not c.any():
        raise InputError(
            f"cause is always {int(c[0])}, so its effect is unknown. Give cases of both 0 and 1."
        )
    # Under exogeneity, setting C gives the same outcomes as seeing it.
    cases = {"p_y_do1": y[c], "p_y_do0": y[~c], "p_y": y, "p_c1_y1": c & y, "p_c0_y0": ~c & ~y}
    return {name: float(event.mean()) for name, event in cases.items()}


def _binary(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a sequence of 0s and 1s, or of booleans.") from None
    if array.ndim != 1 or not len(array):
        raise InputError(
            f"{name} must be a flat sequence with a value for each case, "
            f"but has the shape {array.shape}."
        )
    if len(wrong := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(
            f"{name} must hold only 0 and 1, but has {array[wrong[0]]:g} at position {wrong[0]}. "
            "Recode or drop such cases."
        )
    return array == 1


def _clip(probability: float) -> float:
    """After the checks, only rounding can have carried it outside."""
    return min(max(0.0, float(probability)), 1.0)


def _interval(low: float, high: float) -> tuple[float, float]:
    return _clip(low), _clip(max(low, high))
