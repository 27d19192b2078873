"""The settings that a data set calls for, to be read and scored well, for `casn init`."""

from dataclasses import replace

import numpy as np

from casn.data.dataset import Dataset
from casn.data.open import examine_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings, Suggestion, counted
from casn.data.splits import MIN_DOMAIN_SIZE, TRAIN
from casn.metrics import METRICS

ROUNDS = 3
"""A setting can uncover the need for another, as `image_column` does for `image_path`."""
SIZES = (100, 50, 20)
SMALL_SHARE = 0.02
"""Domains under one of `SIZES` are left out if they hold no more than this of the examples."""
UNEVEN = 4
"""Accuracy hides a class if another is this many times its size: with two, at a fifth or less."""


def suggest_options(source: str, options: DataOptions) -> tuple[DataOptions, dict[str, str]]:
    """The user's options with the keys that the data calls for, and the reason for each of those.

    Nothing is raised or logged: opening the data with the result reports what is still wrong.
    """
    taken: list[Suggestion] = []
    for _ in range(ROUNDS):
        findings, before = Findings(), options
        data = examine_dataset(source, options, findings)
        if data is not None:
            _suggest_domain_size(data, findings)
        for suggestion in findings.suggestions:
            if (changed := _with(options, suggestion)) != options:
                options = changed
                taken.append(suggestion)
        if options == before or (data is not None and not findings.problems):
            break
    if data is not None and not data.roles and any("split" in note for note in data.notes):
        given, findings = replace(options, splits="given"), Findings()
        if given != options and examine_dataset(source, given, findings) and not findings.problems:
            options = given
            taken.append(Suggestion("splits", "given", "the data has its own splits"))
    reasons = {
        key: "; ".join(dict.fromkeys(one.reason for one in taken if one.key == key))
        for key in dict.fromkeys(one.key for one in taken)
    }
    return options, reasons


def suggest_metric(data: Dataset) -> tuple[str, str]:
    """With its reason, unless it is accuracy."""
    if data.subgroup is not None:
        return "worst_group", "the data has subgroups"
    if rare := _rare_class(data):
        # Unlike AUROC, it is defined even where a split has no example of that class.
        return "balanced_accuracy", rare
    return "accuracy", ""


def suggest_balance(data: Dataset, metric: str) -> tuple[str, str] | None:
    """The sampling that serves the metric, and its reason."""
    if metric == "worst_group" and data.subgroup is not None:
        return "subgroups", "training draws each pair of class and subgroup equally often"
    if METRICS[metric].gains_from_balance and _rare_class(data):
        return "classes", "training draws each class equally often"
    return None


def _rare_class(data: Dataset) -> str | None:
    """A phrase on the rarest, if accuracy hides it. Of given splits, only train rows count."""
    labels = data.y if data.split is None else data.y[data.split == TRAIN]
    present, sizes = np.unique(labels, return_counts=True)
    if not len(sizes) or sizes.max() < UNEVEN * sizes.min():
        return None
    name = data.classes[present[sizes.argmin()]]
    return f"the class {name} is rare, with {sizes.min():,} of {len(labels):,} examples"


def _with(options: DataOptions, suggestion: Suggestion) -> DataOptions:
    """A list grows, and any other setting that is made stands."""
    present = getattr(options, suggestion.key)
    if isinstance(present, tuple):
        value = tuple(dict.fromkeys((*present, suggestion.value)))
    else:
        value = suggestion.value if present in (None, "random") else present
    return DataOptions.of(vars(options) | {suggestion.key: value})


def _suggest_domain_size(data: Dataset, findings: Findings) -> None:
    sizes = np.bincount(data.domain, minlength=len(data.domains))
    for least in (*SIZES, MIN_DOMAIN_SIZE):
        small = sizes[sizes < least]
        slight = small.sum() <= SMALL_SHARE * sizes.sum() and len(sizes) - len(small) >= 3
        needed = least == MIN_DOMAIN_SIZE and len(sizes) - len(small) >= 2
        if len(small) and (slight or needed):
            reason = f"leaves out {counted(len(small), 'domain')} too small to score well"
            findings.suggest("min_domain_size", least, reason)
            return
