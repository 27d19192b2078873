"""A table's feature columns as numbers or categories, with every cell that is neither named."""

import math
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.problems import Findings, counted, listed
from casn.data.tables.columns import TableFile, as_text, has_only, is_text, shown
from casn.data.tables.csv import DelimitedTable
from casn.data.tables.numbers import (
    HEAD,
    NUMERIC,
    OTHER,
    cite,
    decimal_mark,
    matching,
    parse_numbers,
    typed_numbers,
)

MAX_CASES = 1000
"""Bad cells that are named one by one. The rest are counted."""
GAPS = frozenset(
    spell(gap)
    for gap in ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
    for spell in (str, str.lower, str.upper, str.title)
)
"""How R, NumPy, pandas, spreadsheets and databases write a missing value. None may be an answer."""
LIKELY_GAPS = {"?", "-", "--", "–", "—", ".", "n.a.", "missing", "unknown", "\\n"}
"""Among numbers these are hardly anything else."""
CODE = r"^\pL+[-_. ]?\d"
MIN_CODES = 3
"""With this many different cells such as V57, numbers beside them are codes too."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: np.ndarray
    """float32 (rows, width), with NaN for a gap. A column of lists is wider than 1."""
    categories: tuple[str, ...] | None = None
    """Sorted. `values` indexes them."""

    @property
    def kind(self) -> str:
        if self.values.shape[1] > 1:
            return f"list of {self.values.shape[1]:,} numbers"
        gaps = int(np.isnan(self.values).sum())
        if gaps == len(self.values):
            return "empty"
        kind = "number" if self.categories is None else f"category ({len(self.categories):,})"
        return f"{kind}, {counted(gaps, 'gap')}" if gaps else kind


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What is settled before the cells are seen."""

    decimal: str | None
    missing: Sequence[str] = ()
    categorical: Collection[int] = ()
    trained: bool = False
    """A model has fixed each column's kind, so all but `categorical` hold numbers."""
    gaps: bool = True
    """Whether gaps can be filled."""


def read_features(
    table: TableFile, columns: list[int], reading: Reading, findings: Findings
) -> dict[int, Column]:
    cells = dict(zip(columns, table.read(columns), strict=True))
    gaps = GAPS | {as_text(gap) for gap in reading.missing}
    text = {
        column: _without_gaps(table, array, gaps)
        for column, array in cells.items()
        if is_text(array) and column not in reading.categorical
    }
    mark, source = decimal_mark(table, text, reading.decimal, findings)
    uncoded = [
        column
        for column, array in cells.items()
        if column not in reading.categorical or pa.types.is_nested(array.type)
    ]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:  # Arrow and NumPy release the GIL.
        parsed = threads.map(lambda c: _numbers(text.pop(c, cells[c]), mark, reading), uncoded)
        numbers = dict(zip(uncoded, parsed, strict=True))
    found, faults = {}, {}
    for column, array in cells.items():
        name = table.names[column]
        if column not in numbers:
            found[column] = _categories(name, array, gaps)
            continue
        values, wrong = numbers.pop(column)
        found[column] = Column(name, values)
        if not wrong.any():
            continue
        undecided = is_text(array) and not reading.trained
        if undecided and _are_words(table, name, array, values, wrong, findings):
            found[column] = _categories(name, array, gaps)
        else:
            faults[column] = np.flatnonzero(wrong)
    _refuse(table, cells, faults, source, reading, findings)
    return found


def _without_gaps(table: TableFile, cells: pa.Array, gaps: Collection[str]) -> pa.Array:
    if not isinstance(table, DelimitedTable):  # Which has trimmed them.
        cells = pc.utf8_trim_whitespace(cells)
    if gaps == GAPS and has_only(cells, "+", "9"):
        blank = pc.equal(pc.binary_length(cells), 0)
    else:
        blank = pc.is_in(cells, pa.array(gaps, cells.type))
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def _numbers(cells: pa.Array, mark: str, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which rows have neither a number nor a gap."""
    numbers = parse_numbers(cells, mark)[:, None] if is_text(cells) else typed_numbers(cells)
    with np.errstate(over="ignore"):
        values = numbers.astype(np.float32)
    wrong = np.asarray(~np.isfinite(values).all(axis=1))
    if not reading.gaps or pa.types.is_nested(cells.type):
        return values, wrong
    gap = cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    for spelling in reading.missing:
        with suppress(ValueError):  # -999 stands for -999.00 too.
            gap = gap | (numbers[:, 0] == float(spelling))
    values[gap] = np.nan
    return values, wrong & ~gap


def _are_words(
    table: TableFile,
    name: str,
    cells: pa.Array,
    values: np.ndarray,
    wrong: np.ndarray,
    findings: Findings,
) -> bool:
    """Whether a column in which some cells are no numbers is one of categories."""
    words, numbers = cells.filter(wrong).unique(), values[np.isfinite(values)]
    if "?" in words.to_pylist():
        findings.suggest("missing", "?", "? stands for a gap")
    if any(not np.isnan(parse_numbers(words[:HEAD], mark)).any() for mark in OTHER):
        return False  # They are numbers with the other decimal mark.
    if not len(numbers):
        return True
    coded = matching(words, CODE).sum() >= MIN_CODES
    # A test that few took is mostly one word for "not done", and still a column of numbers.
    if not coded and (len(numbers) >= wrong.sum() or len(words) < len(np.unique(numbers))):
        for word in words.to_pylist():
            if word.strip().lower() in LIKELY_GAPS:
                findings.suggest("missing", word.strip(), f"{word.strip()} stands for a gap")
        return False
    examples = listed([shown(word) for word in words[:3].to_pylist()])
    findings.warn(
        f"{table.path}: the column {name} mixes numbers with words ({examples}), and is read as "
        "categories. If that is right, name it in `data.categorical_columns`."
    )
    if coded:
        findings.suggest("categorical_columns", name, "codes, not amounts")
    return True


def _categories(name: str, cells: pa.Array, gaps: Collection[str]) -> Column:
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    coded = cells.dictionary_encode(null_encoding="encode")
    spellings = [as_text(cell) for cell in coded.dictionary.to_pylist()]
    names = sorted(set(spellings).difference(gaps))
    index = {category: code for code, category in enumerate(names)}
    codes = np.array([index.get(spelling, math.nan) for spelling in spellings], np.float32)
    return Column(name, codes[coded.indices.to_numpy(), None], tuple(names))


def _refuse(
    table: TableFile,
    cells: Mapping[int, pa.Array],
    faults: Mapping[int, np.ndarray],
    source: str,
    reading: Reading,
    findings: Findings,
) -> None:
    unusable, cases, count = [], list[tuple[int, int]](), 0
    for column, rows in faults.items():
        array = cells[column]
        scalar = is_text(array) or any(test(array.type) for test in NUMERIC)
        if len(rows) == len(array) and not scalar:
            first = shown(array[0].as_py())
            unusable.append(f"column {table.names[column]}: {table.place(0)} has {first}")
            findings.suggest("ignore_columns", table.names[column], "neither numbers nor words")
        else:
            count += len(rows)
            cases += [(row, column) for row in rows[: MAX_CASES // len(faults) + 1].tolist()]
    if not reading.trained:
        whole = "Name columns that are no features in `data.ignore_columns`."
        single = (
            "Mend each, or list a word that marks a gap in `data.missing`. If the column holds "
            "codes, name it in `data.categorical_columns`."
        )
    else:
        whole = "Give the features as in training."
        single = "Mend or empty each." if reading.gaps else "Fill each or drop its row."
    if unusable:
        findings.refuse(
            f"{table.path} has {counted(len(unusable), 'column')} without numbers. {whole}",
            unusable,
        )
    if cases:
        huge = any(_is_huge(cells[column][row].as_py()) for row, column in cases)
        findings.refuse(
            f"{table.path} has {counted(count, 'cell')} with something else where a number "
            f"belongs{source}. " + "A number must lie within ±3.4e38. " * huge + single,
            [cite(table, cells[column], column, row) for row, column in sorted(cases)],
        )


def _is_huge(cell: Any) -> bool:
    """Whether it is a number, but too large for float32."""
    if isinstance(cell, list):
        return any(map(_is_huge, cell))
    try:
        return abs(float(cell)) > float(np.finfo(np.float32).max)
    except (TypeError, ValueError):
        return False
