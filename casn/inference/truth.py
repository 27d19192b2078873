"""The true classes, the domains and the subgroups of new data."""

import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from casn.data.builtin.registry import BUILT_IN
from casn.data.dataset import FeatureTable, ImageArray
from casn.data.images.folder import find_images
from casn.data.images.layout import POOLED, Entry
from casn.data.images.lists import find_lists, is_image_list, listed_images
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.columns import TableFile, as_text
from casn.data.tables.encoding import Encoder
from casn.data.tables.features import GAPS
from casn.data.tables.npz import read_arrays
from casn.data.tables.partitions import read_subgroups
from casn.data.tables.reader import read_names
from casn.errors import InputError
from casn.inference.checkpoint import Header
from casn.inference.inputs import Inputs
from casn.inference.signature import Signature
from casn.inference.tabular import FrameTable, find_column


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a checkpoint says about how its model is judged."""

    classes: tuple[str, ...]
    positive: tuple[str, ...]
    subgroup_column: str | None
    train_domains: tuple[str, ...]
    val_domains: tuple[str, ...]

    @classmethod
    def of(cls, header: Header) -> Self:
        return cls(
            classes=tuple(header.classes),
            positive=tuple(header.positive),
            subgroup_column=header.subgroup_column,
            train_domains=tuple(header.train_domains),
            val_domains=tuple(header.val_domains),
        )

    def classes_of(self, labels: Sequence[str]) -> list[int]:
        """Each label's class, or -1 if the checkpoint does not name it."""
        known = {name: c for c, name in enumerate(self.classes)} | dict.fromkeys(self.positive, 1)
        numbers = [*known.values(), -1]
        return [numbers[position] for position in positions(labels, list(known))]


@dataclass(frozen=True, kw_only=True)
class Truth:
    """Each array has an entry for each example."""

    y: np.ndarray
    """An index into the model's classes followed by `unseen`."""
    unseen: list[str]
    negative: list[str]
    """Under `positive`, the labels that count as class 0."""
    domains: np.ndarray | None
    subgroups: np.ndarray | None


def positions(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Of each name among the known ones, or -1. Spellings match as a column's categories do."""
    return Encoder(name="", width=len(known), categories=known).positions(names)


def split_answers(
    inputs: Inputs, signature: Signature, scoring: Scoring, findings: Findings
) -> tuple[Inputs, TableFile | None]:
    """What the model takes, and the answers as a table, unless the input is a table itself."""
    if not isinstance(inputs, str | os.PathLike):
        return inputs, None
    path, (label, domain) = Path(os.path.expanduser(inputs)), signature.answers  # noqa: PTH111
    answers: dict[str, Any]
    if (name := os.fspath(inputs)) in BUILT_IN:
        data = BUILT_IN[name](DataOptions())
        assert isinstance(data, FeatureTable | ImageArray)
        inputs = data.x
        answers = {label: np.take(data.classes, data.y), domain: np.take(data.domains, data.domain)}
    elif signature.takes_images and (path.is_dir() or is_image_list(path)):
        base, entries = _images(path, scoring, findings)
        inputs = [base.joinpath(*entry.path) for entry in entries]
        answers = {label: [e.label for e in entries], domain: [e.domain for e in entries]}
    elif path.suffix.lower() == ".npz" and path.is_file():
        wanted = {"y": label, "domain": domain}
        wanted |= {name: name for name in [scoring.subgroup_column] if name}
        answers = _arrays(path, wanted)
    else:
        return inputs, None
    frame = pd.DataFrame(answers)
    table = FrameTable(frame)
    table.path = path
    return inputs, table


def read_truth(
    table: TableFile | None, signature: Signature, scoring: Scoring, findings: Findings
) -> Truth:
    name = signature.answers[0]
    if table is None:
        raise InputError(
            f"The input has no labels. Give a table with the column {name}, a folder of class "
            "folders, or a .npz file with x and y."
        )
    label, domain = (find_column(table, wanted) for wanted in signature.answers)
    if label is None:
        raise InputError(
            f"{table.path} lacks the column {name}, which had the labels in training. It has "
            f"{listed(table.names, 12)}. Add or rename it, or use `casn predict` without labels."
        )
    cells = read_names(table, label, "label", findings).to_numpy(zero_copy_only=False)
    domains = None if domain is None else read_names(table, domain, "domain", findings)
    subgroups = None
    if scoring.subgroup_column and (at := find_column(table, scoring.subgroup_column)) is not None:
        groups, group = read_subgroups(table, at, signature.missing, findings)
        subgroups = np.array(groups, object)[group]
    codes, distinct = pd.factorize(cells, sort=True)
    labels: list[str] = distinct.tolist()
    y = np.array(scoring.classes_of(labels))
    # Under `positive` a gap would pass for one of the other labels.
    gaps = np.isin(labels, [*(GAPS - {""}), "?", *map(as_text, signature.missing)]) & (y < 0)
    if blank := np.flatnonzero(gaps[codes]).tolist():
        findings.refuse(
            f"{table.path} has {counted(len(blank), 'row')} whose {name} looks missing. Fill or "
            "remove each.",
            [f"{table.place(row)}: {cells[row]}" for row in blank],
        )
    findings.deliver()
    if scoring.positive:
        y[y < 0] = 0
    if (y < 0).all():
        raise InputError(
            f"{table.path} has the labels {listed(labels)}, and the model knows none of them. "
            f"Give them the names of training: {listed(scoring.classes, 12)}."
        )
    unseen = [labels[code] for code in np.flatnonzero(y < 0)]
    y[y < 0] = len(scoring.classes) + np.arange(len(unseen))
    return Truth(
        y=y[codes],
        unseen=unseen,
        negative=[labels[code] for code in np.flatnonzero(y == 0) if scoring.positive],
        domains=None if domains is None else domains.to_numpy(zero_copy_only=False),
        subgroups=subgroups,
    )


def _arrays(path: Path, columns: Mapping[str, str]) -> dict[str, np.ndarray]:
    """`columns` has the column's name for each array. Only y must be there."""
    size, found = len(np.atleast_1d(read_arrays(path, ("x", "y"))[0])), {}
    with np.load(path) as archive:
        names = [name for name in columns if name in archive]
    for name, values in zip(names, read_arrays(path, names), strict=True):
        if values.shape not in ((size,), (size, 1)):
            raise InputError(
                f"{path}: {name} must have one entry for each of x's {size:,} rows, "
                f"but has the shape {values.shape}."
            )
        found[columns[name]] = values.ravel()
    return found


def _images(path: Path, scoring: Scoring, findings: Findings) -> tuple[Path, list[Entry]]:
    """The classes are at the level whose folders the model knows, and the domains above them."""
    if not path.is_dir():
        return listed_images([path], findings)
    paths = find_images(path, findings)
    names = sorted({part for parts in paths for part in parts[:-1]})
    known = {name for name, c in zip(names, scoring.classes_of(names), strict=True) if c >= 0}
    hits = Counter(at for parts in paths for at, part in enumerate(parts[:-1]) if part in known)
    if not hits:
        if lists := find_lists([path]):
            return listed_images(lists, findings)
        raise InputError(
            f"{path} has no images in folders that are named as the model's classes "
            f"({listed(scoring.classes, 12)}). Lay them out as class/file or domain/class/file."
        )
    # The deepest, since numbered domains may be called like numbered classes.
    level = max(at for at, count in hits.items() if 2 * count >= max(hits.values()))
    if loose := ["/".join(parts) for parts in paths if len(parts) <= level + 1]:
        findings.warn(
            f"{path} has {counted(len(loose), 'image')} in no class folder, left out.", loose
        )
    entries, above = [], path.resolve().parts
    for parts in (parts for parts in paths if len(parts) > level + 1):
        home = next(one for one in reversed(above + parts[:level]) if one.lower() not in POOLED)
        entries.append(Entry(_text(home), _text(parts[level]), parts))
    return path, entries


def _text(folder: str) -> str:
    """A folder's name need not be valid UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode("utf-8", "backslashreplace"))
