"""Numbers as people write them: with either decimal mark, marks between thousands, and units."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.tables.table import matching

NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
LISTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
OTHER = {".": ",", ",": "."}
TWO_WAYS = r"^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$"
"""1,234 is a little over one, or over a thousand."""
SPACES = " '’\u00a0\u2009\u202f"
"""Between thousands, these cannot be mistaken for a decimal mark."""
HEAD = 1000
"""The first rows, which usually tell what the rest would take long to."""
AMOUNT = re.compile(
    r"[+\-−]?(?P<before>[$€£¥]?) ?[+\-−]?[\d.,' ]*\d\s?"
    r"(?P<after>[%‰$€£¥]|(°|[^\W\d_])[^\W\d_]{0,6}\.?(/[^\W\d_]{1,6})?\^?[23²³]?)?"
)
FEW = 10
"""No more values than this may well be categories, however they look."""


def find_unit(sample: Sequence[str]) -> str:
    """What most of a column's distinct cells have beside their number, as in 12 mg or $5."""
    found = filter(None, map(AMOUNT.fullmatch, sample))
    units = [(one["before"] or one["after"] or "").lower() for one in found]
    counts = Counter(unit.removesuffix("s") if len(unit) > 3 else unit for unit in units if unit)
    size = counts.total()
    plain = len(counts) == 1 and size == len(sample) > 3
    return counts.most_common(1)[0][0] if plain or size > max(FEW, len(sample) / 2) else ""


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    unit = rf"\Q{unit}\E" + "s?" * (len(unit) > 2)
    return pc.replace_substring_regex(cells, rf"(?i)^([+\-−]?){unit}\pZ?|\pZ?{unit}$", r"\1")


def typed_numbers(cells: pa.Array) -> np.ndarray:
    """(rows, width), with NaN in each row that does not fit."""
    if any(test(cells.type) for test in NUMERIC):
        # A copy in float64 would double the room that embeddings take.
        floats = cells if pa.types.is_floating(cells.type) else cells.cast(pa.float64(), safe=False)
        return floats.to_numpy(zero_copy_only=False)[:, None]
    if any(test(cells.type) for test in LISTS):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        usual = np.bincount(lengths).argmax()
        if usual:
            fits = lengths == usual
            entries = typed_numbers(cells.filter(fits).flatten()).reshape(fits.sum(), -1)
            numbers = np.full((len(cells), entries.shape[1]), np.nan, entries.dtype)
            numbers[fits] = entries
            return numbers
    return np.full((len(cells), 1), np.nan)


def find_mark(columns: dict[str, pa.Array]) -> tuple[str, str, int] | None:
    """The decimal mark with the column and row of the first cell that proves it."""
    for column, cells in columns.items():
        proofs = {}
        for mark, other in OTHER.items():
            proofs[mark] = (_count(cells, mark) > 0) | (_count(cells, other) > 1)
            if proofs[mark].any():
                proofs[mark] &= matching(cells, _pattern(mark)) & ~matching(cells, TWO_WAYS)
        # By majority, so that the one slip is blamed and not all the other cells.
        mark = max(proofs, key=lambda mark: proofs[mark].sum())
        if proofs[mark].any():
            return mark, column, int(proofs[mark].argmax())
    return None


def find_doubtful(cells: pa.Array, marks: str) -> np.ndarray:
    """The rows in which one of `marks` may be a decimal mark or separate thousands."""
    rows = np.flatnonzero(sum(_count(cells, mark) for mark in marks))
    return rows[matching(cells.take(rows), TWO_WAYS)] if len(rows) else rows


def parse_numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """float64, with NaN for each cell that is no number."""
    with suppress(pa.ArrowInvalid):  # Nearly every column needs no more than this.
        if mark == ".":
            _as_floats(cells[:HEAD])  # Arrow is slow to fail on a long column.
            return _as_floats(cells)
        if not _count(cells, ".").any():
            return _as_floats(pc.replace_substring(cells, ",", "."))
    coded = cells.dictionary_encode(null_encoding="encode")
    return _parse_spellings(coded.dictionary, mark)[coded.indices.to_numpy()]


def _parse_spellings(cells: pa.Array, mark: str) -> np.ndarray:
    fits, numbers = matching(cells, _pattern(mark)), np.full(len(cells), np.nan)
    plain = pc.replace_substring_regex(cells.filter(fits), f"[{OTHER[mark]}{SPACES}]", "")
    numbers[fits] = _as_floats(
        pc.replace_substring(pc.replace_substring(plain, mark, "."), "−", "-")
    )
    numbers[matching(cells, "(?i)^true$")] = 1
    numbers[matching(cells, "(?i)^false$")] = 0
    return numbers


def _pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{OTHER[mark]}{SPACES}]\d{{3}})+)"
    return rf"^[+\-−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+\-−]?\d+)?$"


def _count(cells: pa.Array, mark: str) -> np.ndarray:
    if mark.encode() not in bytes(cells.buffers()[-1] or b""):  # Far quicker than cell by cell.
        return np.zeros(len(cells), np.int32)
    return pc.count_substring(cells, mark).fill_null(0).to_numpy()


def _as_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
