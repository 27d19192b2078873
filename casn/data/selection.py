"""The options that act on any kind of data: which domains stay, and which labels are positive."""

from dataclasses import replace

import numpy as np

from casn.data.dataset import Dataset
from casn.data.options import DataOptions
from casn.data.problems import counted, listed
from casn.errors import InputError, suggest

NEGATIVE = "other"
"""The name of class 0 under `positive`, if it joins several labels."""


def apply_options(source: str, data: Dataset, options: DataOptions) -> Dataset:
    if options.given_splits and data.split is None:
        raise InputError(
            f"`data.splits` is given, but {source} has no train, val and test folders or lists. "
            "Name a table's column in `data.split_column`, or leave the setting out."
        )
    if options.positive:
        data = _binary(source, data, options.positive)
    if options.min_domain_size:
        data = _without_small_domains(source, data, options.min_domain_size)
    return replace(data, options=options)


def _binary(source: str, data: Dataset, positive: tuple[str, ...]) -> Dataset:
    # YAML and pandas may have made 1.0 of the label 1, or True of TRUE.
    spellings = {_plain(label): label for label in data.classes}
    positive = tuple(
        label if label in data.classes else spellings.get(_plain(label), label)
        for label in positive
    )
    for label in (label for label in positive if label not in data.classes):
        hint = suggest(label, data.classes[:30])
        raise InputError(f"`data.positive` names {label!r}, which is no label of {source}. {hint}")
    ones = [label for label in data.classes if label in positive]
    zeros = [label for label in data.classes if label not in positive]
    if not zeros:
        raise InputError(f"`data.positive` lists every label of {source}. Leave one out.")
    name = " or ".join(ones)
    other = zeros[0] if len(zeros) == 1 else NEGATIVE if name != NEGATIVE else f"not {name}"
    y = np.array([label in positive for label in data.classes], np.int64)[data.y]
    note = f"the classes are {listed(ones)} against {listed(zeros)}"
    return replace(
        data, classes=(other, name), y=y, positive=tuple(ones), notes=(*data.notes, note)
    )


def _plain(label: str) -> str:
    return label.casefold().removesuffix(".0")


def _without_small_domains(source: str, data: Dataset, least: int) -> Dataset:
    sizes = np.bincount(data.domain, minlength=len(data.domains))
    large = sizes >= least
    if large.all():
        return data
    if large.sum() < 2:
        raise InputError(
            f"`data.min_domain_size` of {least:,} leaves {source} fewer than two domains. "
            f"Lower it to {np.sort(sizes)[-2:][0]:,} or less."
        )
    small = [name for name, stays in zip(data.domains, large, strict=True) if not stays]
    note = (
        f"left out for having under {least:,} examples: {counted(len(small), 'domain')} "
        f"({listed(small)}) with {counted(int(sizes[~large].sum()), 'example')}"
    )
    kept = data.take(np.flatnonzero(large[data.domain]))
    present, y = np.unique(kept.y, return_inverse=True)
    if gone := [data.classes[c] for c in np.setdiff1d(data.y, present)]:
        note += f", and with them all of {listed(gone)}"
    if kept.subgroup is not None:
        left, subgroup = np.unique(kept.subgroup, return_inverse=True)
        kept = replace(kept, subgroups=tuple(kept.subgroups[s] for s in left), subgroup=subgroup)
    return replace(
        kept,
        classes=tuple(data.classes[c] for c in present),
        y=y,
        domains=tuple(name for name, stays in zip(data.domains, large, strict=True) if stays),
        domain=(large.cumsum() - 1)[kept.domain],
        notes=(*data.notes, note),
    )
