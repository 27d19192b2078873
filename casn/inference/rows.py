"""New rows of features, and new texts, in the form that the model was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from casn.data.images.feature_cache import embed
from casn.data.loaders import sparse_batch
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.csv import is_value
from casn.data.tables.encoding import Encoder, encode, positions
from casn.data.tables.features import Column, read_as_trained
from casn.data.tables.table import Table, plain_name
from casn.data.terms import count_terms
from casn.errors import InputError
from casn.inference.limits import Limits
from casn.inference.signature import Signature
from casn.models.text import TextBackbone

UNKNOWN_SHARE = 0.05
"""So many more rows than in training may have a category that the model does not know."""


@dataclass
class Features:
    x: np.ndarray
    index: pd.Index
    names: Sequence[str]
    """The column behind each feature."""
    table: Table | None = None
    limits: Limits | None = None
    unfit: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """By cause and column, the rows that `batches` has left out."""

    def place(self, row: int) -> str:
        return self.table.places[row] if self.table else f"row {self.index[row]}"

    def batches(self, size: int) -> Iterator[tuple[list[int], Tensor]]:
        for start in range(0, len(self.x), size):
            batch = torch.tensor(self.x[start : start + size])
            gaps = ~batch.isfinite()
            far = self.limits(batch.to(self.limits.low.device)).cpu() if self.limits else gaps
            for cause, cells in (("gaps", gaps), ("far", far & ~gaps)):
                for row, feature in cells.nonzero().tolist():
                    self.unfit.setdefault((cause, self.names[feature]), []).append(start + row)
            if (fit := ~(gaps | far).any(1)).any():
                yield (start + fit.nonzero().flatten()).tolist(), batch[fit]

    def report(self, findings: Findings, strict: bool) -> None:
        for cause, why in (
            ("gaps", "a gap, where the table of training had none at all. Fill each"),
            (
                "far",
                "a value far outside those of training. Check its unit and its code for a gap, or "
                "label such rows anyway with `allow_outliers` (--allow-outliers)",
            ),
        ):
            found = {name: {*rows} for (kind, name), rows in self.unfit.items() if kind == cause}
            cases = [
                f"{n}: {counted(len(r), 'row')}, from {self.place(min(r))}"
                for n, r in found.items()
            ]
            if size := len(set[int]().union(*found.values())):
                tell = findings.refuse if strict else findings.warn
                tell(f"No label for {counted(size, 'row')} with {why}.", cases)


@dataclass
class Texts:
    """They are embedded batch by batch, or without a backbone their terms are counted."""

    texts: list[str]
    index: pd.Index
    table: Table
    backbone: TextBackbone | None
    precision: str

    def place(self, row: int) -> str:
        return self.table.places[row]

    def batches(self, size: int) -> Iterator[tuple[list[int], Tensor]]:
        for start in range(0, len(self.texts), size):
            texts = self.texts[start : start + size]
            if self.backbone:
                batch = torch.from_numpy(embed(self.backbone, texts, self.precision))
            else:
                batch = sparse_batch(count_terms(texts))
            yield list(range(start, start + len(texts))), batch

    def report(self, findings: Findings, strict: bool) -> None:
        if self.backbone and (cut := self.backbone.cut_short(self.texts)):
            note = self.backbone.describe_cut(len(cut), len(self.texts))
            findings.warn(f"{note}.", [self.place(row) for row in cut])


def table_features(
    table: Table,
    signature: Signature,
    decimal: str | None,
    extras: Sequence[str],
    findings: Findings,
) -> Features:
    """`extras` are columns that are no features, in case those go by their position."""
    names = list(signature.columns) or _by_position(table, [*signature.answers, *extras], findings)
    coded = tuple(one.name for one in signature.encoders if one.categories is not None)
    options = DataOptions.of(
        {"decimal": decimal, "missing": signature.missing, "categorical_columns": coded}
    )
    columns = read_as_trained(table, names, options, signature.units, findings)
    findings.deliver()
    widths = {one.name: one.values.shape[1] for one in columns}
    if len(widths) < len(names):  # The table of training had both x and X.
        absent = [name for name in names if name not in widths]
        raise InputError(f"{table.path} has no column {listed(absent)}. Add or rename it.")
    for (name, width), found in zip(signature.columns.items(), widths.values(), strict=False):
        if width != found:
            raise InputError(
                f"{table.path}: the column {name} has {counted(found, 'number')} in each row, "
                f"and had {width:,} in training. Compute it as then."
            )
    if bare := [
        f"{c.name}: {c.unit}" for c in columns if c.unit and c.bare == c.cells and c.unit[0] in "%‰"
    ]:
        findings.warn(f"{table.path} lacks units that training had. They are assumed.", bare)
    if signature.encoders:
        x = _encoded(table, signature.encoders, columns, findings)
        return Features(x, table.frame.index, signature.feature_names, table)
    if (width := sum(widths.values())) != signature.shape[0]:
        raise InputError(
            f"{table.path} has {counted(width, 'feature')} ({listed(names)}), and the model takes "
            f"{signature.shape[0]:,}. Keep just those, in the order of training."
        )
    x = np.hstack([one.values for one in columns], dtype=np.float32)
    return Features(x, table.frame.index, np.repeat(names, [*widths.values()]).tolist(), table)


def _by_position(table: Table, others: Sequence[str], findings: Findings) -> list[str]:
    taken = set(map(plain_name, [*others, *table.row_names]))
    names = [name for name in table.names if plain_name(name) not in taken]
    if names == list(map(str, range(len(names)))):  # As pandas calls the columns of an array.
        return names
    if all(map(is_value, names)):
        raise InputError(
            f"{table.path}: {listed(names)} seem to be values, or column numbers out of order. "
            "Name the columns in a header, and keep the order of training."
        )
    if len(names) > 1:
        findings.warn(
            f"The checkpoint has no column names to check {table.path} against. Its features are "
            f"taken in the table's order ({listed(names)}), which must be that of training."
        )
    return names


def _encoded(
    table: Table, encoders: Sequence[Encoder], columns: list[Column], findings: Findings
) -> np.ndarray:
    size, categories, lost, empty, strange = len(table.frame), {}, [], [], []
    for encoder, column in zip(encoders, columns, strict=True):
        names, known = column.categories or (), encoder.categories or ()
        gaps = np.isnan(column.values[:, 0])
        if table.in_memory and "None" in known and "None" not in names and gaps.any():
            lost.append(f"{encoder.name}: read as {'gaps' if encoder.flag else 'None'}")
            if not encoder.flag:
                column.values[gaps], names, gaps = len(names), (*names, "None"), ~np.ones_like(gaps)
        if encoder.width and not encoder.flag and gaps.any():
            empty.append(f"{encoder.name}: {gaps.sum():,} of {counted(size, 'row')}")
        categories[encoder.name] = names
        if known and names:
            counts = np.bincount(column.values[~gaps, 0].astype(int), minlength=len(names))
            counts *= np.array(positions(names, known)) < 0
            if (share := counts.sum() / size) > encoder.rare + UNKNOWN_SHARE:
                new = [names[code] for code in np.argsort(-counts)[:6] if counts[code]]
                strange.append(f"{encoder.name}: {listed(new)}, in {share:.0%} of the rows")
    if lost:
        findings.warn(
            f"{table.path} has gaps where training had the category None, which pandas reads as "
            "a gap. Read the file with keep_default_na=False, or give its path.",
            lost,
        )
    if empty:
        findings.warn(
            f"{table.path} has gaps in columns that had none in training. Each counts as the "
            "median or as a rare category, which can change the answer. Fill them if you can.",
            empty,
        )
    if strange:
        what = "categories that the model does not know. Check that they are spelt as in training"
        findings.warn(f"{table.path} has {what}.", strange)
    return encode(encoders, [one.values.astype(np.float32) for one in columns], categories)
