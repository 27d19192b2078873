"""How a run on features trains unless it is told otherwise, in a sweep and in an estimator."""

import math

from casn.data.dataset import Dataset
from casn.metrics import METRICS

STEPS, EVALUATIONS = 1001, 20
USUAL_EXAMPLES = 20_000
"""The steps grow with the square root of the examples beyond these."""
DOMAINS_PER_STEP = 8


def default_steps(data: Dataset) -> int:
    return max(1, round(math.sqrt(len(data.y) / USUAL_EXAMPLES))) * (STEPS - 1) + 1


def default_domains_per_step(data: Dataset) -> int | None:
    return DOMAINS_PER_STEP if len(data.domains) > 2 * DOMAINS_PER_STEP else None


def default_balance(metric: str, data: Dataset) -> str | None:
    """The sampling that serves the metric."""
    if metric == "worst_group" and data.subgroup is not None:
        return "subgroups"
    return "auto" if METRICS[metric].gains_from_balance else None
