"""Fitting a final model's probabilities and its choice of a class to validation rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from casn.algorithms.reference import ABSENT
from casn.metrics import Answers, Metric, probabilities

SCALE_SPREAD, BIAS_SPREAD = 1.0, 2.0
"""Of the normal priors on a scale's logarithm and on a bias. They keep both finite where the
validation rows have no mistake, or lack a class."""


def calibrate(members: Sequence[Answers], metric: Metric) -> dict[str, list[Any]]:
    """A header's `calibration`, from each member's answers on its own validation rows."""
    scales, biases = zip(*(_scale_and_bias(one.logits, one.labels) for one in members), strict=True)
    subgroups = [one.subgroups for one in members if one.subgroups is not None]
    each = zip(members, scales, biases, strict=True)
    pooled = Answers(
        np.concatenate([one.logits * scale + bias for one, scale, bias in each]),
        np.concatenate([one.labels for one in members]),
        np.concatenate(subgroups) if subgroups else None,
        members[0].positive,
    )
    return {
        "scales": list(scales),
        "biases": [bias.tolist() for bias in biases],
        "offsets": _offsets(pooled, metric).tolist(),
    }


def _scale_and_bias(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Those of least log loss. The bias gives each class its true share, which `balance` hid."""
    known = logits.max(0) > ABSENT / 2  # No scale can give the others a probability.
    sizes = np.bincount(y, minlength=len(known)).clip(1)
    z, y = logits[known[y]][:, known].astype(float), known.cumsum()[y[known[y]]] - 1
    own, spread = (np.arange(len(y)), y), np.r_[SCALE_SPREAD, [BIAS_SPREAD] * z.shape[1]]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = z * math.exp(point[0])
        logs = log_softmax(scaled + point[1:], 1)
        excess = np.exp(logs)
        excess[own] -= 1
        loss = np.square(point / spread).sum() / 2 - logs[own].sum()
        return loss, np.r_[(excess * scaled).sum(), excess.sum(0)] + point / spread**2

    bounds = [(-30, 30)] * len(spread)  # A trial step must not overflow.
    best = minimize(loss_and_gradient, np.zeros(len(spread)), jac=True, bounds=bounds).x
    # A second run, on the validation rows too, learns the other classes, perhaps under `balance`.
    bias = best[1:].max() + np.log(sizes / sizes.max())
    bias[known] = best[1:]
    return math.exp(best[0]), bias


def _offsets(answers: Answers, metric: Metric) -> np.ndarray:
    """To add to calibrated logits before the largest is chosen."""
    width = answers.logits.shape[1]
    if not metric.gains_from_balance:  # The likeliest class is right most often.
        return np.zeros(width)
    # Dividing each probability by its class's share gives the best balanced accuracy.
    shares = probabilities(answers.logits).mean(0).clip(1 / len(answers.labels))
    even = np.log(shares.max() / shares)
    if width == 2:
        others = [even + np.array([0, shift]) for shift in np.linspace(-6, 6, 49)]
    else:
        others = [even * power for power in np.linspace(0, 1.5, 7)]

    def merit(offsets: np.ndarray) -> float:
        return metric.merit(metric(replace(answers, offsets=offsets)) or 0)

    # F1 may gain from another rule, but a gain within a standard error is luck.
    best, luck = max(others, key=merit), 0.5 / math.sqrt(len(answers.labels))
    return best if merit(best) > merit(even) + luck else even
