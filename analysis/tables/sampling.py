"""How much a figure owes to the few examples that it was scored on."""

import math
from collections.abc import Mapping

from analysis.record.schema import Manifest
from analysis.record.wording import listed
from casn.metrics import ACCURACY, BalancedAccuracy, Metric, WorstGroup

NEGLIGIBLE = 2.0
"""A margin of fewer points gets no note."""
Z = 1.96


def describe_sampling_error(
    manifest: Manifest, figures: Mapping[str, Mapping[str, float]], metric: Metric
) -> str | None:
    """A note on the small domains, from the figures in percent by domain and row."""
    if not metric.is_share:
        return None
    sizes = {
        domain: _scored(parts, manifest.data.has_given_splits)
        for domain, parts in manifest.data.counts.items()
    }
    margins = {
        domain: max(sampling_margin(percent, examples) for percent in by_row.values())
        for domain, by_row in figures.items()
        if (examples := sizes.get(domain, 0) * _telling_share(manifest, domain, metric))
    }
    small = [
        f"±{margin:.1f} points on {domain} (n = {sizes[domain]:,})"
        for domain, margin in sorted(margins.items(), key=lambda item: -item[1])
        if margin >= NEGLIGIBLE
    ]
    if not small:
        return None
    data = manifest.settings.data
    few = "Few test examples" + " of the rarest class" * (metric is not ACCURACY)
    divided = isinstance(metric, WorstGroup) and data.get("subgroup_column")
    share = "" if manifest.data.has_given_splits else ", about four fifths of each domain"
    return (
        f"{few} add an uncertainty to each score that more seeds do not remove. At 95% "
        f"confidence it is up to {listed(small, 6)}."
        + f" Here n counts the examples that are scored{share}."
        + (
            " The uncertainty is larger if the examples of a group are alike."
            if manifest.settings.has_groups
            else ""
        )
        + (" The uncertainty is larger for a subgroup of that class." if divided else "")
    )


def sampling_margin(percent: float, examples: float) -> float:
    """The longer arm of Wilson's 95% interval for an accuracy, in points. It is not 0 at 100%."""
    share, extra = percent / 100, Z**2 / examples
    half = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return 100 * (half + extra * abs(share - 0.5)) / (1 + extra)


def _telling_share(manifest: Manifest, domain: str, metric: Metric) -> float:
    """Other metrics than accuracy are as exact as the rarest class, or as a mean of such."""
    if metric is ACCURACY:
        return 1.0
    data = manifest.data
    classes = len(data.classes) - len(data.lacking.get(domain, ()))
    averages = isinstance(metric, BalancedAccuracy) or classes > 2
    rarest = data.rarest.get(domain, 0)
    return rarest * classes if averages and not isinstance(metric, WorstGroup) else rarest


def _scored(parts: Mapping[str, int], given_splits: bool) -> int:
    if given_splits:
        return parts.get("test") or sum(parts.values())
    return parts["in"]
