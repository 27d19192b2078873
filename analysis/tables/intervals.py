"""Intervals for the difference between two rows' lowest true means, from a few seeds.

Scores have the shape (..., domain, seed). Only the seeds must be independent, so the domains may
share one model, and each may have its own noise.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit  # scipy.stats takes several times as long to import.

Floats = NDArray[np.float64]

LENIENCY = 1.5
"""How much more error a bound may have on a domain that does not look worst.

Without it, one of fifty domains nearly always has three seeds that scatter enough to hide a large
gain. An end of the interval can miss this much more often only if a noisy domain is truly the
worst and looks better than another.
"""
ROUNDING = 1e-5
"""Seeds that agree this closely show coarse scores, and not the absence of noise."""


def interval_of_minima(ours: ArrayLike, theirs: ArrayLike, alpha: float) -> tuple[Floats, Floats]:
    """An interval for our lowest true mean minus their lowest.

    With one domain this is the plain paired t interval. An end is infinite where the seeds give
    no estimate of the noise.
    """
    a, b = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    return _lower_bound(a, b, alpha / 2), -_lower_bound(b, a, alpha / 2)


def t_quantile(seeds: int, tail: float) -> float:
    return -float(stdtrit(seeds - 1, tail))


def _lower_bound(ours: Floats, theirs: Floats, tail: float) -> Floats:
    """The lowest of the t bounds on each of our domains' lead over their worst.

    It can only be too high if the bound on our truly worst domain is, so the error is not divided
    among the domains (an intersection-union test).
    """
    seeds = ours.shape[-1]
    leads = ours - _stand_ins_for_worst(theirs)
    mean, stderr = leads.mean(-1), _stderr(leads)
    looks_worst = mean == mean.min(-1, keepdims=True)
    t = np.where(looks_worst, t_quantile(seeds, tail), t_quantile(seeds, LENIENCY * tail))
    # A little weight on other domains must not pass for noise where the pairs themselves have none.
    their_means = theirs.mean(-1)
    their_worst = their_means == their_means.min(-1, keepdims=True)
    unknown = (stderr < ROUNDING) | (their_worst & (_stderr(ours - theirs) < ROUNDING))
    bound = np.where(unknown, -math.inf, mean - t * stderr).min(-1)
    return np.asarray(np.minimum(bound, ours.mean(-1).min(-1) - their_means.min(-1)))


def _stand_ins_for_worst(scores: Floats) -> Floats:
    """For each domain and seed, a weighted mean of the scores on the domains that may be worst.

    The domain that looks worst is partly the unluckiest. So a seed's weights come from the other
    seeds alone, and then its expected value is at least the lowest true mean. They fall smoothly,
    by a factor e for every two standard errors above the lowest, since a hard choice would make
    the seeds depend on each other. Each domain's own weight is raised to about half among ties,
    which keeps most of the pairing by data split.
    """
    domains, seeds = scores.shape[-2:]
    if domains == 1:
        return scores
    others = (scores.sum(-1, keepdims=True) - scores) / (seeds - 1)
    # An effect of the seed on all domains does not change their order.
    centred = scores - scores.mean(-2, keepdims=True)
    variance = centred.var(-1, ddof=1, keepdims=True).mean(-2, keepdims=True)
    scale = np.maximum(2 * np.sqrt(variance / (seeds - 1)), ROUNDING)
    weights = np.exp((others.min(-2, keepdims=True) - others) / scale)
    own = domains * weights
    total = (weights * scores).sum(-2, keepdims=True) + own * scores
    return np.asarray(total / (weights.sum(-2, keepdims=True) + own))


def _stderr(values: Floats) -> Floats:
    return np.asarray(values.std(-1, ddof=1) / math.sqrt(values.shape[-1]))
