"""The terms of CaSN's risk bounds (Yang et al., Proposition 3.1 and Theorem 3.3)."""

import math
from collections.abc import Mapping

from torch import Tensor

EPSILON = 0.05
"""Theorem 3.3 holds with probability 1 − ε."""


def kl_from_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) ‖ N(0, I)) per example, in nats, summed over dimensions."""
    return 0.5 * (mean.square().sum(-1) + (log_variance.exp() - 1 - log_variance).sum(-1))


def mean_kl_from_prior(log_variance: Tensor, *means: Tensor) -> list[Tensor]:
    """Its mean over a batch, for Gaussians of one variance, in the fewest operations."""
    spread = (log_variance.expm1() - log_variance).mean() * (log_variance.shape[-1] / 2)
    flats = (mean.flatten() for mean in means)
    return [spread.add(flat.dot(flat), alpha=0.5 / len(means[0])) for flat in flats]


def zero_one_terms(at_c: Tensor, at_cbar: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Sufficiency, necessity and monotonicity per example, from the classes predicted."""
    return {"sf": at_c != y, "nc": at_cbar == y, "m": at_c == at_cbar}


def derived_terms(means: Mapping[str, float], examples: int) -> dict[str, float]:
    """The terms that follow from the means of sf and kl_c and, with c̄, of nc, m and kl_cbar."""
    sample = math.log(examples / EPSILON) / (2 * (examples - 1))
    if "m" not in means:
        return {"pac_sf": means["kl_c"] + sample}
    return {
        "risk": means["sf"] + means["nc"],
        "upper": means["m"] + 2 * means["sf"],
        "pac_sf": means["kl_c"] + sample,
        "pac_m": means["kl_c"] + means["kl_cbar"] + sample,
    }
