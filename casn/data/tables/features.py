"""A table's columns as numbers or categories, for training and prediction alike."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.encoding import GAPS, stated_gaps
from casn.data.tables.numbers import (
    HEAD,
    OTHER,
    find_doubtful,
    find_mark,
    parse_numbers,
    typed_numbers,
    without_unit,
)
from casn.data.tables.table import Table, as_text, has_only, is_text
from casn.errors import InputError

MAX_CASES = 1000
"""Bad cells that are named one by one. The rest are counted."""
DAYS = "days since 1970"
"""The unit of dates."""


@dataclass(eq=False)
class Column:
    name: str
    cells: pa.Array
    """With null for each usual spelling of a gap."""
    unit: str = ""
    values: np.ndarray = None  # type: ignore[assignment]
    """(rows, width), with NaN where there is no number. A column of lists is wider than 1."""
    wrong: np.ndarray = None  # type: ignore[assignment]
    """Whether each row has neither a number nor a gap."""
    categories: tuple[str, ...] | None = None
    """If it has any, `values` indexes them."""

    @classmethod
    def of(cls, table: Table, name: str, missing: Sequence[str] | None) -> "Column":
        cells, gaps = table.cells(name), GAPS | {*map(as_text, stated_gaps(missing, name))}
        if is_text(cells):
            cells = pc.utf8_trim_whitespace(cells) if table.typed else cells
            if gaps == GAPS and has_only(cells, "+", "9"):
                blank = pc.equal(pc.binary_length(cells), 0)
            else:
                blank = pc.is_in(cells, pa.array(gaps, cells.type))
            cells = pc.if_else(blank, None, cells) if blank.true_count else cells
        return cls(name, cells)

    @cached_property
    def sample(self) -> list[str]:
        """Distinct cells from all over a column of text."""
        rows = np.arange(
            0, len(self.cells) if is_text(self.cells) else 0, len(self.cells) // HEAD | 1
        )
        return list(self.cells.take(rows).unique().drop_null().to_pylist()) if len(rows) else []

    @cached_property
    def bare(self) -> pa.Array:
        return (
            without_unit(self.cells, self.unit) if self.unit and is_text(self.cells) else self.cells
        )

    @property
    def numbers(self) -> np.ndarray:
        """One for each row, in float64. NaN also stands for what no 32-bit number holds."""
        values = self.values[:, 0].astype(float, copy=False)
        return np.where(self.wrong, np.nan, values) if self.wrong.any() else values

    @property
    def kind(self) -> str:
        if self.values.shape[1] > 1:
            return f"list of {self.values.shape[1]:,} numbers"
        kind = "number" if self.categories is None else f"category ({len(self.categories):,})"
        gaps = int(np.isnan(self.values).sum())
        return f"{kind}, {counted(gaps, 'gap')}" if gaps else kind

    def parse(self, mark: str) -> None:
        if self.unit == DAYS:
            times = pd.to_datetime(self.cells.to_pandas(), "coerce", utc=True, format="ISO8601")
            self.values = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[
                :, None
            ] / 86400
        elif is_text(self.cells):
            self.values = parse_numbers(self.bare, mark)[:, None]
        else:
            self.values = typed_numbers(self.cells)
        self.wrong = ~np.all(abs(self.values) <= np.finfo(np.float32).max, axis=1)
        if not pa.types.is_nested(self.cells.type):
            self.wrong &= ~self.cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)

    def read_gaps(self, missing: Sequence[str] | None) -> np.ndarray:
        """Makes gaps of the cells that `missing` names, and says in which rows."""
        spellings, gap = stated_gaps(missing, self.name), np.zeros(len(self.cells), bool)
        if spellings and is_text(self.cells):
            gap = pc.is_in(self.cells, pa.array(spellings)).to_numpy(zero_copy_only=False)
        for spelling in spellings if self.values.shape[1] == 1 else ():
            with suppress(ValueError):  # -999 stands for -999.00 too.
                gap = gap | (self.values[:, 0] == float(spelling))
        if gap.any():
            self.values, self.wrong = np.where(gap[:, None], np.nan, self.values), self.wrong & ~gap
        return gap

    def categorise(self, missing: Sequence[str] | None) -> None:
        if pa.types.is_nested(self.cells.type):
            return
        coded = self.cells.dictionary_encode(null_encoding="encode")
        spellings = [as_text(cell) for cell in coded.dictionary.to_pylist()]
        gaps = GAPS | {*map(as_text, stated_gaps(missing, self.name))}
        index = {name: code for code, name in enumerate(sorted(set(spellings) - gaps))}
        codes = np.array([index.get(spelling, np.nan) for spelling in spellings], np.float32)
        self.values, self.categories = codes[coded.indices.to_numpy(), None], tuple(index)
        self.wrong, self.unit = np.zeros(len(self.values), bool), ""


@dataclass(frozen=True)
class Numbers:
    """A table's decimal mark, which is stated, proved by a cell, or implied by the format."""

    table: Table
    mark: str | None
    stated: bool = False
    source: str = ""
    """Words on where it comes from, if that could explain an unreadable cell."""

    @classmethod
    def of(cls, table: Table, columns: Collection[Column], decimal: str | None) -> "Numbers":
        if decimal not in (None, *OTHER):
            raise InputError(f"""`data.decimal` must be "." or ",", but is {decimal!r}.""")
        if decimal:
            return cls(table, decimal, True, f" (with `data.decimal` as {decimal!r})")
        text = {one.name: one.bare for one in columns if is_text(one.cells)}
        proof = find_mark({name: cells[:HEAD] for name, cells in text.items()}) or find_mark(text)
        if proof and proof[0] == ",":
            where = table.cite(proof[2], proof[1])
            return cls(table, ",", source=f" (with a decimal comma, as in {where})")
        return cls(table, "." if proof else table.decimal)

    def parse(self, columns: Collection[Column]) -> None:
        with ThreadPoolExecutor(pa.cpu_count()) as threads:  # Arrow and NumPy release the GIL.
            list(threads.map(lambda column: column.parse(self.mark or "."), columns))

    def check(self, columns: Collection[Column], fix: str, findings: Findings) -> None:
        """Refuse each cell that is no number, or could be either of two."""
        table, marks = self.table, OTHER[self.mark] if self.mark else ".,"
        text = [one for one in columns if is_text(one.cells) and one.categories is None]
        doubts = [(one.name, find_doubtful(one.bare, marks)) for one in text if not self.stated]
        if doubtful := [table.cite(rows[0], name) for name, rows in doubts if len(rows)]:
            findings.refuse(
                f"{table.path} has numbers whose mark may be a decimal mark or separate thousands. "
                """Set `data.decimal` to "." or ",", whichever is the decimal mark.""",
                doubtful,
            )
        faults = {one.name: np.flatnonzero(one.wrong) for one in columns if one.wrong.any()}
        cases = [(r, n) for n, rows in faults.items() for r in rows[: MAX_CASES // len(faults) + 1]]
        if cases:
            units = [f" {c.name} is in {c.unit}." for c in columns if c.unit and c.name in faults]
            size = counted(sum(map(len, faults.values())), "cell")
            findings.refuse(
                f"{table.path} has {size} with something else where a 32-bit number "
                f"belongs{self.source}.{''.join(units)} {fix}",
                [table.cite(row, name) for row, name in sorted(cases)],
            )


def read_as_trained(
    table: Table,
    names: Sequence[str],
    options: DataOptions,
    units: Mapping[str, str],
    findings: Findings,
) -> list[Column]:
    """All but `options.categorical_columns` hold numbers. `names` are as training spelt them."""
    absent = [name for name in names if not table.find(name)]
    why = f"The model was trained on {listed(absent, 12)}. Add or rename each."
    columns = [Column.of(table, table.need(name, why), options.missing) for name in names]
    numeric, categorical = [], set(options.categorical_columns)
    for name, column in zip(names, columns, strict=True):
        column.unit = units.get(name, "")
        if name in categorical and not pa.types.is_nested(column.cells.type):
            column.categorise(options.missing)
        else:
            numeric.append(column)
    numbers = Numbers.of(table, numeric, options.decimal)
    numbers.parse(numeric)
    for column in numeric:
        column.read_gaps(options.missing)
    numbers.check(numeric, "Mend or empty each.", findings)
    return columns
