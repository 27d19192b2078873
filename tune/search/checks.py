"""Warnings about a valid spec that will not do what it seems to say."""

import math
from collections.abc import Iterator, Mapping

from analysis.record.rules import RULES, ValidationDomains
from casn.algorithms.hyperparameters import Choice
from casn.data.dataset import Dataset
from tune.search.needs import option_warnings
from tune.search.plan import splitter_of
from tune.search.pruner import rungs
from tune.search.samplers import grid_bound, tpe_history_size
from tune.search.space import AlgorithmSpec
from tune.spec.schema import Spec

HEAVY_DOMAINS = 32
"""With more in a step, the penalties on pairs of domains take seconds and gigabytes."""


def has_heavy_steps(spec: Spec, training_domains: int) -> bool:
    return min(training_domains, spec.train.domains_per_step or training_domains) > HEAVY_DOMAINS


def domain_warnings(spec: Spec, data: Dataset) -> Iterator[str]:
    if has_heavy_steps(spec, len(splitter_of(spec, data).pool) - 1):
        yield (
            f"Each step draws a batch from over {HEAVY_DOMAINS} domains, which is slow and takes "
            "much memory. Set train.domains_per_step to 8 or so."
        )
    if spec.val_domains and not RULES[spec.selection].needs_val_domains:
        yield (
            f"val_domains neither train nor validate under {spec.selection}. "
            f"Set selection to {ValidationDomains.name} to select by them."
        )


def spec_warnings(spec: Spec, rows: Mapping[str, AlgorithmSpec]) -> list[str]:
    found = [*_late_steps(spec, rows), *_wasted_budget(spec, rows), *_idle_stopping(spec)]
    for row in rows.values():
        found += option_warnings(spec, row.code.algorithm, row.space)
    return list(dict.fromkeys(found))


def _idle_stopping(spec: Spec) -> Iterator[str]:
    search, train = spec.search, spec.train
    if not search.early_stopping:
        return
    if not rungs(train.steps, train.eval_every):
        yield (
            "No trial can stop early, as none is evaluated between its first and its last step. "
            "Lower train.eval_every."
        )
    if search.method != "grid" and search.parallel >= search.trials:
        yield (
            "No trial can stop early, as none waits for another of its cell. "
            "Raise search.trials, or lower search.parallel."
        )


def _late_steps(spec: Spec, rows: Mapping[str, AlgorithmSpec]) -> Iterator[str]:
    steps = spec.train.steps
    for row in rows.values():
        for h in row.hyperparameters:
            search = row.space[h.name]
            if h.share_of_run is None or search == h.search:
                continue
            if (latest := float(search.nearest(2 * steps))) >= steps:
                yield (
                    f"space.{h.name} reaches {latest:g} in a run of {steps} steps, "
                    "too late to have an effect. Lower it, or raise train.steps."
                )


def _wasted_budget(spec: Spec, rows: Mapping[str, AlgorithmSpec]) -> Iterator[str]:
    search = spec.search
    if search.method == "grid":
        return
    if search.method == "tpe" and not tpe_history_size(search.trials - 1, search.parallel):
        yield (
            f"All {search.trials} trials of a cell are random, as TPE starts later. "
            "Raise search.trials, or lower search.parallel."
        )
    for row in rows.values():
        if row.row.is_majority:  # Its trials cost next to nothing.
            continue
        finite = all(isinstance(one, Choice) for one in row.space.values())
        if (points := grid_bound(row) if finite else math.inf) < search.trials:
            yield (
                f"{row.row.name} has at most {points} configurations, so some of its "
                f"{search.trials} trials repeat others exactly. `search.method: grid` runs each "
                "once."
            )
