"""How a run on features trains unless it is told otherwise, in a sweep and in an estimator."""

import math

import numpy as np

from casn.data.dataset import Dataset
from casn.data.problems import counted
from casn.data.splits import TRAIN
from casn.metrics import METRICS

STEPS, EVALUATIONS, PATIENCE = 1001, 20, 3
USUAL_EXAMPLES = 20_000
"""The steps grow with the square root of the examples beyond these."""
DOMAINS_PER_STEP = 8
UNEVEN = 4
"""Accuracy hides a class if another is this many times its size: with two, at a fifth or less."""


def default_steps(data: Dataset) -> int:
    return max(1, round(math.sqrt(len(data.y) / USUAL_EXAMPLES))) * (STEPS - 1) + 1


def default_domains_per_step(data: Dataset) -> int | None:
    return DOMAINS_PER_STEP if len(data.domains) > 2 * DOMAINS_PER_STEP else None


def default_balance(metric: str, data: Dataset) -> str | None:
    """The sampling that serves the metric."""
    if metric == "worst_group" and data.subgroup is not None:
        return "subgroups"
    return "classes" if METRICS[metric].gains_from_balance and rare_class(data) else None


def rare_class(data: Dataset) -> str | None:
    """A phrase on the rarest, if accuracy hides it. Of given splits, only train rows count."""
    labels = data.y if data.split is None else data.y[data.split == TRAIN]
    present, sizes = np.unique(labels, return_counts=True)
    if not len(sizes) or sizes.max() < UNEVEN * sizes.min():
        return None
    name = data.classes[present[sizes.argmin()]]
    return f"the class {name} is rare, with {sizes.min():,} of {counted(len(labels), 'example')}"
