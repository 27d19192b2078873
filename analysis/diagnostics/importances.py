"""Optuna's importance of each hyperparameter for validating well."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from analysis.diagnostics.ranges import Searched, Span, are_numbers, span_of
from analysis.diagnostics.scores import Seeds
from analysis.tables.significance import ALPHA

FEWEST_TRIALS = 20
TOP = 0.25
"""With the fewest trials, this leaves the five good ones that PED-ANOVA asks for."""
BINS, MOST_LISTED = 4, 8


def importances(seeds: Seeds, space: Mapping[str, Searched]) -> dict[str, float]:
    """Shares that add up to 1. Empty where the trials are too few, or tell nothing apart."""
    ranked = _ranked(seeds)
    beating = sum(rank > 0 for _, rank in ranked)
    if len(ranked) < FEWEST_TRIALS or len(space) < 2 or beating < TOP * len(ranked):
        return {}
    import optuna

    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of settings that only a trial or two have.
        return optuna.importance.get_param_importances(_study(ranked, space), evaluator=evaluator)


def beats_chance(seeds: Seeds, name: str, space: Mapping[str, Searched]) -> bool:
    """Whether the ranks differ among the setting's bins, by Kruskal and Wallis's test.

    Shares add up to 1 even on noise, where one setting often gets half.
    """
    from scipy.stats import kruskal

    ranked = [(hparams[name], rank) for hparams, rank in _ranked(seeds) if name in hparams]
    places = _bins([value for value, _ in ranked], space[name])
    ranks = [rank for _, rank in ranked]
    bins: dict[int, list[float]] = {}
    for place, rank in zip(places, ranks, strict=True):
        bins.setdefault(place, []).append(rank)
    if len(bins) < 2 or len(set(ranks)) < 2:
        return False
    return bool(kruskal(*bins.values()).pvalue < ALPHA / len(space))


def _bins(values: Sequence[Any], search: Searched) -> list[int]:
    if not isinstance(search, Span):
        listed = list(dict.fromkeys([*search, *values]))
        if len(listed) <= MOST_LISTED or not are_numbers(listed):
            return list(map(listed.index, values))
        search = span_of(listed)
    # The margin keeps a value on a border, such as the default λ, in the bin that starts there.
    return [int(min(max(BINS * search.share(value) + 1e-9, 0), BINS - 1)) for value in values]


def _ranked(seeds: Seeds) -> list[tuple[Mapping[str, Any], float]]:
    ranked = []
    for its in seeds:
        # Each seed has its own validation split, so only ranks compare across seeds.
        scores = [-math.inf if one.validation is None else one.validation for one in its]
        order = sorted(scores)
        ranked += [
            (one.hparams, bisect_left(order, score) / len(its))
            for one, score in zip(its, scores, strict=True)
        ]
    return ranked


def _study(ranked: list[tuple[Mapping[str, Any], float]], space: Mapping[str, Searched]) -> Any:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        name: FloatDistribution(0, 1) if isinstance(s, Span) else CategoricalDistribution(s)
        for name, s in space.items()
    }
    trials = []
    for hparams, rank in ranked:
        params = {
            name: min(max(s.share(hparams[name]), 0), 1) if isinstance(s, Span) else hparams[name]
            for name, s in space.items()
            if isinstance(hparams.get(name), int | float | str)
        }
        used = {name: distributions[name] for name in params}
        trials.append(optuna.trial.create_trial(params=params, distributions=used, value=rank))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(trials)
    return study
