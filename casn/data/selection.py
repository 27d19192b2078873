"""What is done to any kind of data once it is read: to its labels, domains and copies."""

from dataclasses import replace

import numpy as np

from casn.data.copies import with_copies
from casn.data.dataset import Dataset
from casn.data.labels import check_labels, plain_spelling, respelt
from casn.data.problems import Findings, counted, listed
from casn.errors import InputError, suggest

NEGATIVE = "other"
"""The name of class 0 under `positive`, if it joins several labels."""


def settled(source: str, data: Dataset, findings: Findings) -> Dataset:
    options = data.options
    if options.given_splits and data.split is None:
        raise InputError(
            f"`data.splits` is given, but {source} has no train, val and test folders or lists. "
            "Name a table's column in `data.split_column`, or leave the setting out."
        )
    if options.infer:
        check_labels(source, data, findings)
        classes, y = respelt("the label", data.classes, data.y, findings)
        domains, domain = respelt("the domain", data.domains, data.domain, findings)
        data = replace(data, classes=classes, y=y, domains=domains, domain=domain)
    if options.positive:
        data = _binary(source, data, options.positive, findings)
    if options.min_domain_size:
        data = _without_small_domains(source, data, options.min_domain_size, findings)
    if not findings.problems:  # Cells that were refused have no value, and so would all agree.
        data = with_copies(source, data, findings)
    options = replace(options, splits="random" if data.split is None else "given")
    return replace(data, options=options, notes=tuple(findings.notes))


def _binary(source: str, data: Dataset, positive: tuple[str, ...], findings: Findings) -> Dataset:
    # YAML and pandas may have made 1.0 of the label 1, or True of TRUE.
    spellings = {plain_spelling(label): label for label in data.classes}
    positive = tuple(
        label if label in data.classes else spellings.get(plain_spelling(label), label)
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
    findings.notes.append(f"the classes are {listed(ones)} against {listed(zeros)}")
    return replace(data, classes=(other, name), y=y, positive=tuple(ones), negative=tuple(zeros))


def _without_small_domains(source: str, data: Dataset, least: int, findings: Findings) -> Dataset:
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
    findings.notes.append(note)
    if kept.subgroup is not None:
        left, subgroup = np.unique(kept.subgroup, return_inverse=True)
        kept = replace(kept, subgroups=tuple(kept.subgroups[s] for s in left), subgroup=subgroup)
    return replace(
        kept,
        classes=tuple(data.classes[c] for c in present),
        y=y,
        domains=tuple(name for name, stays in zip(data.domains, large, strict=True) if stays),
        domain=(large.cumsum() - 1)[kept.domain],
    )
