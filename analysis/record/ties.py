"""Which scores count as equal."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

K = TypeVar("K")


def with_ties(scores: Mapping[K, float], tolerance: float) -> dict[K, float]:
    """The scores, with those that differ only by rounding made exactly equal."""
    tied, top = dict(scores), math.inf
    for key in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[key] < top - tolerance:
            top = scores[key]
        tied[key] = top
    return tied


def leaders(scores: Sequence[float], tolerance: float) -> list[int]:
    """The places of all that tie for the highest score."""
    top = max(scores)
    return [place for place, score in enumerate(scores) if score >= top - tolerance]
