"""A metric by the name that a user typed."""

from analysis.errors import ResultsError
from casn.metrics import METRICS, Metric


def known_metric(name: str) -> Metric:
    if (metric := "_".join(name.lower().replace("-", " ").split())) not in METRICS:
        raise ResultsError(f"{name} is not a metric. Choose from {', '.join(METRICS)}.")
    return METRICS[metric]
