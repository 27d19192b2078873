"""A table, whatever it came from: a DataFrame, and what its source says besides the cells."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from casn.data.dataset import Places
from casn.data.images.decode import SUFFIXES
from casn.data.problems import listed
from casn.errors import InputError, suggest

UNNAMED = re.compile(r"(?i)unnamed: \d+(\.\d+)*")
"""pandas calls a column so if it has no name, and that stays when the table is saved again."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    frame: pd.DataFrame
    """The cells of a CSV file or a workbook are all text. A file's rows count from 1."""
    path: Path
    places: Places
    """Each row as the user would find it, such as "line 12"."""
    typed: bool = True
    """Whether the source tells numbers from text."""
    in_memory: bool = False
    decimal: str | None = None
    """The mark that the format implies, where the numbers themselves do not tell."""
    row_names: Collection[str] = ()
    """The columns that are the index which pandas or R saved."""
    codes: Collection[str] = ()
    """The columns that the source calls categorical."""
    meanings: Mapping[str, list[str]] = field(default_factory=dict)
    """What a column's numbers stand for, if it is a ClassLabel of Hugging Face's."""
    streams: Mapping[str, Callable[[], Iterator[Any]]] = field(default_factory=dict)
    """Columns of images, which may not fit into memory. In `frame` they are empty."""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        path: Path | str = "The DataFrame",
        place: Callable[[int], str] | None = None,
        **stated: Any,
    ) -> Self:
        names = [str(name).strip() for name in frame.columns]
        names = [
            n or f"Unnamed: {c}" + ".1" * (f"Unnamed: {c}" in names) for c, n in enumerate(names)
        ]
        kept, row_names = list(range(len(names))), [*stated.pop("row_names", ())]
        for c in (c for c, name in enumerate(names) if UNNAMED.fullmatch(name)):
            cells = _as_arrow(frame.iloc[:, c].map(str, na_action="ignore"))
            leading = all(map(UNNAMED.fullmatch, names[:c])) or frame.dtypes.iloc[c].kind == "i"
            if not matching(cells, ".").any():  # Spreadsheets save columns that were once touched.
                kept.remove(c)
            elif leading and not matching(cells, r"^[+-]?\d*[.,]\d*[1-9]").any():
                row_names.append(names[c])
        place = place or partial(numbered, "index", frame.index)
        kinds = zip(names, frame.dtypes, strict=True)
        stated.setdefault("codes", [name for name, kind in kinds if kind == "category"])
        return cls(
            frame=frame.set_axis(names, axis=1).iloc[:, kept],
            path=Path(path),
            places=Places(place, np.arange(len(frame), dtype=np.int32)),
            row_names=row_names,
            **stated,
        )

    @cached_property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[plain_name(name)].append(name)
        return spellings

    def alike(self, name: str) -> list[str]:
        return self._spellings.get(plain_name(name), [])

    def find(self, name: str) -> str | None:
        """The column of this name, or else the one that is called so in another letter case."""
        if name in (found := self.alike(name)):
            return name
        if len(found) > 1:
            raise self.duplicate(name)
        return found[0] if found else None

    def need(self, name: str, why: str) -> str:
        if found := self.find(name):
            return found
        hint = suggest(name, self.names)
        hint = hint if hint.startswith("Did") else f"Its columns are {listed(self.names, 12)}."
        raise InputError(f"{self.path} has no column {name}. {hint} {why}")

    def duplicate(self, name: str) -> InputError:
        return InputError(
            f"{self.path}: the column {name} is a duplicate. Rename or remove all but one."
        )

    def column(self, name: str) -> pd.Series:
        if (cells := self.frame[name]).ndim > 1:
            raise self.duplicate(name)
        return cells

    def cells(self, name: str) -> pa.Array:
        return _as_arrow(self.column(name))

    def values(self, name: str) -> Iterator[Any]:
        """The cells one by one, as Python's objects."""
        if name not in self.streams:
            return (None if cell is pd.NA else cell for cell in self.column(name))
        rows = set(self.places.rows.tolist())
        return (cell for row, cell in enumerate(self.streams[name]()) if row in rows)

    def distinct(self, name: str) -> tuple[list[Any], np.ndarray]:
        """The values in their order of appearance, and each row's index into them."""
        cells = self.cells(name)
        if pa.types.is_nested(cells.type):
            raise InputError(
                f"{self.path}: the column {name} holds {cells.type}. Give each row one value."
            )
        coded = cells.dictionary_encode(null_encoding="encode")
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    def holds_images(self, name: str) -> bool:
        cell = next(iter(self.frame.iloc[:1, self.names.index(name)]), None)
        if isinstance(cell, str | PurePath):
            return PurePath(cell).suffix.lower() in SUFFIXES
        struct = isinstance(cell, dict) and "bytes" in cell
        return name in self.streams or struct or isinstance(cell, Image.Image | bytes)

    def empty_rows(self) -> np.ndarray:
        rows = np.arange(0 if self.streams else len(self.frame))
        for column in range(len(self.names)):
            if len(rows):
                cells = self.frame.iloc[:, column].iloc[rows if column else slice(None)]
                blank = cells.isna() if self.typed else cells == ""
                rows = rows[blank.to_numpy(bool)]
        return rows

    def without(self, rows: Sequence[int] | np.ndarray) -> Self:
        if not len(rows):
            return self
        kept = np.delete(np.arange(len(self.frame)), rows)
        places = Places(self.places.place, self.places.rows[kept])
        return replace(self, frame=self.frame.iloc[kept], places=places)

    def cite(self, row: int, name: str) -> str:
        return f"{self.places[row]}, column {name}: {shown(self.column(name).iloc[row])}"


def frame_of(names: Sequence[str], columns: Sequence[pa.Array]) -> pd.DataFrame:
    """Of a file's columns, which are not copied."""
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), copy=False)
    return counted_rows(frame.set_axis(list(names), axis=1))


def counted_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def numbered(word: str, numbers: Any, row: int) -> str:
    return f"{word} {numbers[row]}"


def _as_arrow(cells: pd.Series) -> pa.Array:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, which are then read as text.
        array = pa.array(cells.astype(object).map(str, na_action="ignore"), from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    array = array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def has_only(cells: pa.Array, first: str, last: str) -> bool:
    """Whether all characters lie in that range of ASCII. Far quicker than a test cell by cell."""
    content = np.frombuffer(cells.buffers()[-1] or b"", np.uint8)
    return bool(content.min(initial=255) >= ord(first) and content.max(initial=0) <= ord(last))


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern).fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def as_text(cell: object) -> str:
    """A cell as a CSV file would have it. pandas writes 7 as 7.0 once its column has a gap."""
    if isinstance(cell, bytes):
        cell = cell.decode("utf-8", "backslashreplace")
    if cell is None or cell != cell:
        return ""
    text = unicodedata.normalize("NFC", str(cell)).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal() else text


def plain_name(name: str) -> str:
    """Without the differences that saving and typing make."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def shown(cell: Any) -> str:
    """A cell's content, short enough for a message."""
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
    if isinstance(cell, list):
        return f"a list of length {len(cell)}, {reprlib.repr(cell)}"
    if pd.isna(cell) is True or cell == "":
        return "nothing"
    return reprlib.repr(cell if isinstance(cell, str | int | float | bytes) else str(cell))
