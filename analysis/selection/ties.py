"""Which scores count as equal."""

import math
from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")
TIE_TOLERANCE = 1e-12
"""Equal means can differ in their last bits, as 0.775 and 0.7749999999999999 do."""


def with_ties(scores: Mapping[K, float], tolerance: float) -> dict[K, float]:
    """The scores, with those that differ only by rounding made exactly equal."""
    tied, top = dict(scores), math.inf
    for key in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[key] < top - tolerance:
            top = scores[key]
        tied[key] = top
    return tied


def leaders(scores: Mapping[K, float], tolerance: float) -> list[K]:
    """All that tie for the highest score, in their order."""
    top = max(scores.values(), default=0.0)
    return [key for key, score in scores.items() if score >= top - tolerance]
