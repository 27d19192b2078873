"""A raw table as the numbers that a network takes, fitted to a run's training rows alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from casn.data.dataset import Dataset, FeatureTable
from casn.data.labels import plain_spelling
from casn.errors import InputError

MIN_COUNT, MIN_SHARE = 3, 0.002
"""A category with fewer training rows, or a smaller share of them, is rare."""
MAX_CATEGORIES = 100
"""So is each beyond a column's most frequent ones."""
PIECE_ROWS = 4096
"""Of a table, to work on at once."""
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
    def fit(
        cls, name: str, column: np.ndarray, rows: np.ndarray, categories: Sequence[str] | None
    ) -> Self:
        if column.shape[1] > 1:  # Lists have no gaps.
            return cls(name=name, width=column.shape[1])
        values = column[:, 0][rows]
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


class EncodedRows:
    """It stands for the float32 array (rows, inputs), and encodes the rows that are asked for.

    That array is many times the raw table's size, and differs from trial to trial.
    """

    def __init__(
        self,
        raw: np.ndarray,
        widths: Sequence[int],
        encoders: Sequence[Encoder],
        categories: Mapping[str, Sequence[str]],
    ) -> None:
        """`raw` has columns of these widths, and in it a category is an index into `categories`."""
        inputs: list[int] = []
        numbers, flags, coded, fills, source, target = [], [], [], [], 0, 0
        for width, encoder in zip(widths, encoders, strict=True):
            if encoder.categories is None:
                numbers += [(source + i, target + i) for i in range(width)]
                fills += [encoder.median or 0] * width
            elif encoder.categories and (names := categories.get(encoder.name)):
                coded.append((source, len(inputs) + 1))
                found = positions(names, encoder.categories)
                inputs += [-1, *(target + one if one >= 0 else -1 for one in found)]
            if encoder.flag:
                flags.append((source, target + encoder.width))
            source, target = source + width, target + encoder.width + encoder.flag
        self.raw, self.shape, self.fills = raw, (len(raw), target), np.array(fills, np.float32)
        self.numbers, self.flags, self.coded = (
            np.array(pairs, int).reshape(-1, 2).T for pairs in (numbers, flags, coded)
        )
        """Each has raw columns, and their inputs. For `coded`, their first entries in `inputs`."""
        self.inputs = np.array(inputs, int)
        """Of each column's gap and then of its categories, or -1 for none."""

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        raw = self.raw[rows]
        x = np.zeros((len(raw), self.shape[1]), np.float32)
        for start in range(0, len(raw), PIECE_ROWS):
            self._write(raw[start : start + PIECE_ROWS], x[start : start + PIECE_ROWS])
        return x

    def _write(self, raw: np.ndarray, x: np.ndarray) -> None:
        numbers, codes = raw[:, self.numbers[0]], raw[:, self.coded[0]]
        x[:, self.numbers[1]] = np.where(np.isnan(numbers), self.fills, numbers)
        x[:, self.flags[1]] = np.isnan(raw[:, self.flags[0]])
        hot = self.inputs[np.fmax(codes, -1).astype(int) + self.coded[1]]  # fmax skips a NaN.
        x[np.nonzero(hot >= 0)[0], hot[hot >= 0]] = 1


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
    widths = [block.shape[1] for block in blocks]
    return EncodedRows(np.hstack(blocks), widths, encoders, categories)[:]


def fit_encoders(data: Dataset, rows: np.ndarray) -> tuple[Encoder, ...]:
    """One for each column, unless the data is no table or has only numbers without gaps."""
    if not isinstance(data, FeatureTable) or not data.columns:
        return ()
    if not (data.categories or data.options.missing or np.isnan(data.x.min())):
        return ()
    names, widths = zip(*data.columns, strict=True)
    blocks = np.split(data.x, np.cumsum(widths)[:-1], axis=1)
    encoders = tuple(
        Encoder.fit(name, block, rows, data.categories.get(name))
        for name, block in zip(names, blocks, strict=True)
    )
    if not any(one.width or one.flag for one in encoders):
        raise InputError(
            "the training rows have nothing to learn from: each feature is empty there, or has "
            f"no category with {MIN_COUNT} rows. Check the columns with `casn data check`"
        )
    return encoders


def encode_table(data: Dataset, encoders: Sequence[Encoder]) -> Dataset:
    """Its `x` is then `EncodedRows`, if there is anything to encode."""
    if not (isinstance(data, FeatureTable) and encoders):
        return data
    x: Any = EncodedRows(data.x, [width for _, width in data.columns], encoders, data.categories)
    return FeatureTable(**data.base_fields(), x=x)


def loosely(category: str) -> str:
    """The same for TRUE and True, for 038 and 38, and for 250.10 and 250,1."""
    if number := re.fullmatch(r"\+?0*(\d+)(?:[.,](\d*?)0*)?", category):
        return f"{number[1]}.{number[2] or ''}"
    return plain_spelling(category)
