"""Each trial's settings beside its scores, for each held-out domain and for all together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from analysis.diagnostics.bounds import term_of
from analysis.diagnostics.budget import SelectedByCell
from analysis.record.schema import Manifest, Trial, canonical
from analysis.record.ties import leaders
from analysis.selection.scoring import Scorer
from casn.metrics import mean_of_defined

SYMBOLS = {"lambda": "λ", "delta": "δ"}
WON, TIED = "won", "tied"


@dataclass(frozen=True, kw_only=True)
class Dot:
    """A trial at its selected step, or the mean of the same trial over the held-out domains."""

    trial: Trial
    validation: float
    held_out: float | None
    """Both are figures."""
    m: float | None
    mark: str = ""
    """WON if it validated best of its row and seed, and TIED if others did as well."""


def dots_by_domain(
    manifest: Manifest, selections: SelectedByCell, scorer: Scorer
) -> dict[tuple[str, ...], list[Dot]]:
    found: dict[tuple[str, ...], list[Dot]] = {group: [] for group in manifest.plan.test_domains}
    for cell, its in selections.items():
        found[cell.test_domains] += [
            Dot(
                trial=one.trial,
                validation=manifest.metric.figure(one.val_score),
                held_out=scorer.figure(one, one.trial.scored_domains),
                m=term_of(one, "bound/m"),
            )
            for one in filter(None, its.values())
        ]
    return {group: _marked(manifest, dots) for group, dots in found.items()}


def dots_together(manifest: Manifest, by_domain: Mapping[Any, Sequence[Dot]]) -> list[Dot]:
    """Means over the domains. TPE tries other settings for each, so its dots stay as they are."""
    every = [dot for dots in by_domain.values() for dot in dots]
    if manifest.settings.method == "tpe":
        return every
    same: dict[tuple[str, int, int, str], list[Dot]] = {}
    for dot in every:
        trial = dot.trial
        same.setdefault((trial.row, trial.seed, trial.index, canonical(trial.hparams)), []).append(
            dot
        )
    means = [
        Dot(
            trial=dots[0].trial,
            validation=fmean(dot.validation for dot in dots),
            held_out=mean_of_defined(dot.held_out for dot in dots),
            m=mean_of_defined(dot.m for dot in dots),
        )
        for dots in same.values()
        # A mean that lacks a hard domain would flatter.
        if len(dots) == len(by_domain)
    ]
    return _marked(manifest, means)


def varied(trials: Iterable[Trial]) -> list[str]:
    """The hyperparameters that take several values among them."""
    tried: dict[str, set[Any]] = {}
    for trial in trials:
        for name, value in trial.hparams.items():
            if isinstance(value, int | float | str):
                tried.setdefault(name, set()).add(value)
    return [name for name, values in tried.items() if len(values) > 1]


def value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)


def _marked(manifest: Manifest, dots: Sequence[Dot]) -> list[Dot]:
    metric, marked = manifest.metric, []
    rivals: dict[tuple[str, int], list[Dot]] = {}
    for dot in dots:
        rivals.setdefault((dot.trial.row, dot.trial.seed), []).append(dot)
    for its in rivals.values():
        merits = [metric.merit(dot.validation) for dot in its]
        best = leaders(merits, metric.figure(manifest.tie_tolerance))
        for place in best:
            its[place] = replace(its[place], mark=TIED if best[1:] else WON)
        marked += its
    return marked
