"""The true classes, the domains and the subgroups of new data."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casn.data.builtin.registry import BUILT_IN
from casn.data.dataset import FeatureTable, ImageArray
from casn.data.images.folder import find_images
from casn.data.images.layout import POOLED, Entry
from casn.data.images.lists import find_lists, is_image_list, listed_images
from casn.data.labels import MISSING
from casn.data.open import table_files
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.encoding import positions
from casn.data.tables.examples import read_names, read_subgroups
from casn.data.tables.npz import read_arrays
from casn.data.tables.table import Table
from casn.errors import InputError
from casn.inference.checkpoint import Header
from casn.inference.inputs import Inputs


@dataclass(frozen=True, kw_only=True)
class Truth:
    """Each array has an entry for each example."""

    rows: np.ndarray
    """The input's rows that are examples: all but the empty ones."""
    y: np.ndarray
    """An index into the model's classes followed by `unseen`."""
    unseen: list[str]
    negative: list[str]
    """Under `positive`, the labels that count as class 0."""
    domains: np.ndarray | None
    subgroups: np.ndarray | None


def _classes_of(labels: Sequence[str], header: Header) -> np.ndarray:
    """Each label's class, or -1 if the checkpoint does not name it."""
    known = {name: c for c, name in enumerate(header.classes)}
    known |= dict.fromkeys(header.negative, 0) | dict.fromkeys(header.positive, 1)
    return np.array([*known.values(), -1])[positions(labels, list(known))]


def split_answers(
    inputs: Inputs, header: Header, findings: Findings
) -> tuple[Inputs, Table | None]:
    """What the model takes, and the answers as a table, unless the input is a table itself."""
    if not isinstance(inputs, str | os.PathLike):
        return inputs, None
    path, (label, domain) = Path(os.path.expanduser(inputs)), header.signature.answers  # noqa: PTH111
    answers: dict[str, Any]
    if (name := os.fspath(inputs)) in BUILT_IN:
        data = BUILT_IN[name](DataOptions())
        assert isinstance(data, FeatureTable | ImageArray)
        inputs = data.x
        answers = {label: np.take(data.classes, data.y), domain: np.take(data.domains, data.domain)}
    elif header.signature.takes_images and (os.path.isdir(path) or is_image_list(path)):  # noqa: PTH112
        if table_files(path):
            return inputs, None
        base, entries = _images(path, header, findings)
        inputs = [base.joinpath(*entry.path) for entry in entries]
        answers = {label: [e.label for e in entries], domain: [e.domain for e in entries]}
    elif path.suffix.lower() == ".npz" and path.is_file():
        arrays = read_arrays(path, ["y"], ["domain", header.subgroup_column or "y"])[1]
        answers = {{"y": label, "domain": domain}.get(key, key): one for key, one in arrays.items()}
    else:
        return inputs, None
    return inputs, Table.of(pd.DataFrame(answers), path)


def read_truth(table: Table | None, header: Header, findings: Findings) -> Truth:
    (name, domain), missing = header.signature.answers, header.signature.missing
    if table is None:
        raise InputError(
            f"The input has no labels. Give a table with the column {name}, a folder of class "
            "folders, or a .npz file with x and y."
        )
    label = table.need(name, "It had the labels in training. Without any, use `casn predict`.")
    rows = np.delete(np.arange(len(table.frame)), empty := table.empty_rows())
    table, domains, subgroups = table.without(empty), None, None
    labels, codes = read_names(table, label, "label", missing, findings)
    if column := table.find(domain):
        names, homes = read_names(table, column, "domain", None, findings)
        domains = np.array([*names, ""], object)[homes]
    if column := table.find(header.subgroup_column or ""):
        names, parts = read_subgroups(table, column, missing, findings)
        subgroups = np.array(names, object)[parts]
    y = _classes_of(labels, header)
    # Under `positive` a gap would pass for one of the other labels.
    gaps = [code for code in np.flatnonzero(y < 0) if labels[code].lower() in MISSING]
    if blank := np.flatnonzero(np.isin(codes, gaps)).tolist():
        findings.refuse(
            f"{table.path} has {counted(len(blank), 'row')} whose {name} looks missing. Fill or "
            "remove each.",
            [f"{table.places[row]}: {labels[codes[row]]}" for row in blank],
        )
    findings.deliver()
    unseen = [labels[code] for code in np.flatnonzero(y < 0)]
    if (y < 0).all() or (header.positive and unseen and 1 not in y):
        known = [*header.positive, *header.negative] if header.negative else header.classes
        raise InputError(
            f"{table.path} has the labels {listed(unseen)}, and the model knows none of them. "
            f"Give them the names of training: {listed(known, 12)}."
        )
    y[y < 0] = 0 if header.positive else len(header.classes) + np.arange(len(unseen))
    return Truth(
        rows=rows,
        y=y[codes],
        unseen=[] if header.positive else unseen,
        negative=[labels[code] for code in np.flatnonzero(y == 0) if header.positive],
        domains=domains,
        subgroups=subgroups,
    )


def _images(path: Path, header: Header, findings: Findings) -> tuple[Path, list[Entry]]:
    """The classes are at the level whose folders the model knows, and the domains above them."""
    if not path.is_dir():
        return listed_images([path], findings)
    paths = find_images(path, findings)
    names = sorted({part for parts in paths for part in parts[:-1]})
    known = {name for name, c in zip(names, _classes_of(names, header), strict=True) if c >= 0}
    hits = Counter(at for parts in paths for at, part in enumerate(parts[:-1]) if part in known)
    if not hits:
        if lists := find_lists([path]):
            return listed_images(lists, findings)
        raise InputError(
            f"{path} has no images in folders that are named as the model's classes "
            f"({listed(header.classes, 12)}). Lay them out as class/file or domain/class/file."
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
