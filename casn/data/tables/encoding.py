"""A raw table as the numbers that a network takes, fitted to a run's training rows alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from casn.data.dataset import Dataset, FeatureTable
from casn.data.labels import plain_spelling
from casn.errors import InputError

MIN_COUNT, MIN_SHARE = 3, 0.002
"""A category with fewer training rows, or a smaller share of them, is rare."""
MAX_CATEGORIES = 100
"""So is each beyond a column's most frequent ones."""
GAPS = frozenset(
    spell(gap)
    for gap in ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
    for spell in (str, str.lower, str.upper, str.title)
)
"""How R, NumPy, pandas, spreadsheets and databases write a missing value. None may be an answer."""
GAP_CODES = (
    -9,
    -99.9,
    -999.9,
    999.9,
    9999.9,
    *(s * (10**n - 1) for n in range(2, 8) for s in (1, -1)),
)
"""The numbers that people write for one."""


def stated_gaps(missing: Sequence[str] | None, column: str) -> list[str]:
    """The entries of `data.missing` for this column: all, and of chol=0 the 0 for chol alone."""
    parts = (entry.rpartition("=") for entry in missing or ())
    return [
        code if name.lower() == column.lower() else name + mark + code for name, mark, code in parts
    ]


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """Of one column. One that is empty in training gives no input at all."""

    name: str
    width: int
    """Of the result, without the flag."""
    median: float | None = None
    """Of numbers. It fills their gaps."""
    categories: Sequence[str] | None = None
    """Each has an input of its own. One that is rare or unseen sets none of them."""
    flag: bool = False
    """Whether a last input marks gaps. Without gaps in training, its weights would be untrained."""
    rare: float = 0
    """The share of the training rows whose category is rare."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray, categories: Sequence[str] | None) -> Self:
        if values.shape[1] > 1:  # Lists have no gaps.
            return cls(name=name, width=values.shape[1])
        filled = values[~np.isnan(values)]
        flag = 0 < len(filled) < len(values)
        if not len(filled):
            return cls(name=name, width=0, categories=())
        if categories is None:
            return cls(name=name, width=1, median=float(np.median(filled.astype(float))), flag=flag)
        counts = np.bincount(filled.astype(np.int64))
        # Codes are in the order of the names, so no other row can decide a tie.
        frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
        kept = frequent[counts[frequent] >= max(MIN_COUNT, MIN_SHARE * len(values))]
        names, rare = [categories[c] for c in kept], 1 - counts[kept].sum() / len(filled)
        return cls(name=name, width=len(kept), categories=names, flag=flag, rare=float(rare))

    def write(self, values: np.ndarray, categories: Sequence[str] | None, out: np.ndarray) -> None:
        """Into zeros (rows, width + flag). `values` indexes `categories`, if it has any."""
        gap = np.isnan(values[:, 0])
        if self.flag:
            out[:, -1] = gap
        if self.categories is None:
            out[:, : self.width] = values
            out[gap, 0] = self.median or 0
        elif self.categories and categories:
            inputs = np.array([*positions(categories, self.categories), -1])
            hot = inputs[np.where(gap, -1, values[:, 0]).astype(np.int64)]
            out[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1


def positions(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Of each name among the known ones, or -1. Saving a table again may respell one."""
    exact = {name: position for position, name in enumerate(known)}
    loose: dict[str, int] = {}
    for name, position in exact.items():
        loose[loosely(name)] = -1 if loosely(name) in loose else position
    return [exact[name] if name in exact else loose.get(loosely(name), -1) for name in names]


def encode(
    encoders: Sequence[Encoder],
    blocks: Sequence[np.ndarray],
    categories: Mapping[str, Sequence[str]],
) -> np.ndarray:
    """float32 (rows, inputs), from each column's values."""
    x = np.zeros((len(blocks[0]), sum(one.width + one.flag for one in encoders)), np.float32)
    outs = _cut(x, [one.width + one.flag for one in encoders])
    for encoder, values, out in zip(encoders, blocks, outs, strict=True):
        encoder.write(values, categories.get(encoder.name), out)
    return x


def fit_encoders(data: Dataset, rows: np.ndarray) -> tuple[Encoder, ...]:
    """One for each column, unless the data is no table or has only numbers without gaps."""
    if not isinstance(data, FeatureTable) or not data.columns:
        return ()
    if not (data.categories or data.options.missing or np.isnan(data.x.min())):
        return ()
    names, widths = zip(*data.columns, strict=True)
    blocks = zip(names, _cut(np.asfortranarray(data.x[rows]), widths), strict=True)
    encoders = tuple(Encoder.fit(name, block, data.categories.get(name)) for name, block in blocks)
    if not any(one.width or one.flag for one in encoders):
        raise InputError(
            "the training rows have nothing to learn from: each feature is empty there, or has "
            f"no category with {MIN_COUNT} rows. Check the columns with `casn data check`"
        )
    return encoders


def encode_table(data: Dataset, encoders: Sequence[Encoder]) -> Dataset:
    if not (isinstance(data, FeatureTable) and encoders):
        return data
    blocks = list(_cut(np.asfortranarray(data.x), [width for _, width in data.columns]))
    return FeatureTable(**data.base_fields(), x=encode(encoders, blocks, data.categories))


def loosely(category: str) -> str:
    """The same for TRUE and True, for 038 and 38, and for 250.10 and 250,1."""
    if number := re.fullmatch(r"\+?0*(\d+)(?:[.,](\d*?)0*)?", category):
        return f"{number[1]}.{number[2] or ''}"
    return plain_spelling(category)


def _cut(x: np.ndarray, widths: Sequence[int]) -> Iterator[np.ndarray]:
    """Views of the columns."""
    return iter(np.split(x, np.cumsum(widths)[:-1], axis=1))
