"""Warns of figures that a model reaches without looking at its input."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from analysis.record.schema import Trial
from analysis.record.wording import listed
from casn.metrics import ACCURACY, Metric

MOST_NAMED = 3
ROUNDING = 1e-9


def majority_figures(trials: Iterable[Trial], metric: Metric) -> dict[str, float]:
    """By domain and over the seeds, the figure of always giving one answer."""
    by_seed: dict[str, dict[int, float]] = {}
    for trial in trials:
        for domain, scores in trial.majority.items():
            if (score := scores.get(metric.name)) is not None:
                by_seed.setdefault(domain, {})[trial.seed] = metric.figure(score)
    return {domain: fmean(scores.values()) for domain, scores in by_seed.items()}


def majority_warnings(
    figures: Mapping[str, Mapping[str, float]], floors: Mapping[str, float], metric: Metric
) -> list[str]:
    """`figures` are by domain and row, and `floors` by domain."""
    beaten: dict[str, list[str]] = {}
    for domain in (name for name in figures if name in floors):
        its, floor = figures[domain].items(), metric.merit(floors[domain]) + ROUNDING
        if rows := [row for row, figure in its if metric.merit(figure) <= floor]:
            beaten[domain] = rows
    warnings = [
        f"No better than the majority class on {domain}: {listed(rows)}. "
        f"Always giving one answer scores {metric.format(floors[domain])} there."
        for domain, rows in beaten.items()
    ]
    if len(warnings) > MOST_NAMED:
        counts = [
            f"{row} on {sum(row in rows for rows in beaten.values())}"
            for row in dict.fromkeys(row for rows in beaten.values() for row in rows)
        ]
        warnings = [
            f"No better than the majority class, which is always giving one answer: "
            f"{listed(counts)} of {len(figures)} domains ({listed(beaten)})."
        ]
    if warnings and metric is ACCURACY:
        warnings[-1] += (
            " Accuracy hides rare classes: give casn report the option --metric "
            "balanced_accuracy, or --metric auroc."
        )
    return warnings
