"""Finding a model's input among a new table's columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from casn.data.images.decode import SUFFIXES
from casn.data.problems import Findings, counted, listed
from casn.data.tables.columns import TableFile, is_unnamed, pattern_fields, plain_name, repeated
from casn.data.tables.csv import DelimitedTable, Expected, is_value
from casn.data.tables.encoding import Encoder, encode
from casn.data.tables.features import Column, Reading, read_features
from casn.errors import InputError, suggest
from casn.inference.signature import Signature


class FrameTable:
    """A DataFrame, read as a table in a file is."""

    path = Path("The DataFrame")
    header = "its columns"
    usual_decimal: str | None = None

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.names = frame, [str(name).strip() for name in frame.columns]

    def read(self, columns: Sequence[int]) -> list[pa.Array]:
        return [_as_arrow(self.frame.iloc[:, column]) for column in columns]

    def stream(self, column: int) -> Iterator[Any]:
        return iter(self.frame.iloc[:, column])

    def place(self, row: int) -> str:
        return f"index {self.frame.index[row]}"

    def is_filler(self, column: int) -> bool:
        cells = self.frame.iloc[:, column]
        return is_unnamed(self.names[column]) and (cells.dtype.kind == "i" or not cells.count())

    def holds_images(self, column: int) -> bool:
        cell = self.frame.iloc[:, column].iloc[0]
        if isinstance(cell, str | PurePath):
            return PurePath(cell).suffix.lower() in SUFFIXES
        return isinstance(cell, Image.Image | bytes) or (isinstance(cell, dict) and "bytes" in cell)


def expected_header(signature: Signature) -> Expected:
    if signature.takes_images:
        fields = pattern_fields(signature.image_path) if signature.image_path else ()
        return Expected([*signature.answers, *fields, signature.image_column or "image"])
    if signature.columns:
        return Expected(list(signature.columns))
    return Expected(signature.answers, width=signature.shape[0])


def feature_matrix(
    table: TableFile, signature: Signature, decimal: str | None, findings: Findings
) -> np.ndarray:
    """float32 (rows, features), in the order of training."""
    if signature.columns:
        columns = _by_name(table, list(signature.columns))
    else:
        columns = _by_position(table, signature)
    reading = Reading(
        decimal=decimal,
        missing=signature.missing,
        categorical={
            column
            for column, encoder in zip(columns, signature.encoders, strict=False)
            if encoder.categories is not None
        },
        trained=True,
        gaps=bool(signature.encoders),
    )
    features = list(read_features(table, columns, reading, findings).values())
    findings.deliver()
    widths = [feature.values.shape[1] for feature in features]
    for (name, width), found in zip(signature.columns.items(), widths, strict=False):
        if width != found:
            raise InputError(
                f"{table.path}: the column {name} has {counted(found, 'number')} in each row, "
                f"and had {width:,} in training. Compute it as then."
            )
    if signature.encoders:
        return _encoded(table, signature.encoders, features, findings)
    names = [table.names[column] for column in columns]
    if sum(widths) != signature.shape[0]:
        raise InputError(
            f"{table.path} has {counted(sum(widths), 'feature')} ({listed(names)}), and the model "
            f"takes {signature.shape[0]:,}. Keep just those, in the order of training."
        )
    if not signature.columns and len(names) > 1 and not _counts_up(names):
        findings.warn(
            f"The checkpoint has no column names to check {table.path} against. Its features are "
            f"taken in the table's order ({listed(names)}), which must be that of training."
        )
    return np.hstack([feature.values for feature in features])


def _encoded(
    table: TableFile, encoders: Sequence[Encoder], features: list[Column], findings: Findings
) -> np.ndarray:
    blocks, categories, strange, lost, empty = [], {}, [], [], []
    for encoder, feature in zip(encoders, features, strict=True):
        gaps = np.isnan(feature.values)
        if isinstance(table, FrameTable) and "None" in (encoder.categories or ()) and gaps.any():
            names = feature.categories or ()
            if "None" not in names:
                lost.append(f"{encoder.name}: read as {'gaps' if encoder.flag else 'None'}")
                values = (
                    feature.values if encoder.flag else np.where(gaps, len(names), feature.values)
                )
                feature = replace(feature, values=values, categories=(*names, "None"))
        blocks.append(feature.values)
        if encoder.width and not encoder.flag and (rows := np.isnan(feature.values[:, 0]).sum()):
            empty.append(f"{encoder.name}: {rows:,} of {counted(len(gaps), 'row')}")
        categories[encoder.name] = names = feature.categories or ()
        if encoder.categories and names and max(encoder.positions(names)) < 0:
            strange.append(f"{encoder.name} has {listed(names)}, not {listed(encoder.categories)}")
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
        findings.warn(
            f"{table.path} has columns with no category that the model knows, which count as "
            "rare. Check that they are spelt as in training.",
            strange,
        )
    return encode(encoders, blocks, categories)


def has_pattern_columns(table: TableFile, pattern: str) -> bool:
    """If not, the table must hold the images or their whole paths."""
    fields = list(pattern_fields(pattern))
    present = {*map(plain_name, fields)} <= {*map(plain_name, table.names)}
    if not present and any(map(table.holds_images, range(len(table.names)))):
        return False
    return bool(_by_name(table, fields))


def image_column(table: TableFile, signature: Signature) -> int:
    if isinstance(table, DelimitedTable):
        for name in (name for name in table.names if PurePath(name).suffix.lower() in SUFFIXES):
            raise InputError(f"{table.path} begins with {name}. Add a header, such as `image`.")
    wanted = plain_name(signature.image_column or "image")
    found = [c for c in range(len(table.names)) if table.holds_images(c)]
    named = [c for c, name in enumerate(table.names) if plain_name(name) == wanted]
    # By its name first: the cell that `holds_images` looks at may be empty or lack a suffix.
    found = named or found
    if len(found) != 1:
        names = listed([table.names[column] for column in found] or table.names)
        raise InputError(
            f"This model takes images, and {table.path} has {'several' if found else 'no'} columns "
            f"of images or their paths ({names}). Call the right one {wanted}."
        )
    return found[0]


def find_column(table: TableFile, wanted: str) -> int | None:
    exact = [column for column, name in enumerate(table.names) if name == wanted]
    alike = [c for c, name in enumerate(table.names) if plain_name(name) == plain_name(wanted)]
    if len(found := exact or alike) > 1:
        raise InputError(repeated(table, wanted, found))
    return found[0] if found else None


def kept_columns(table: TableFile | None, names: Sequence[str]) -> dict[str, Any]:
    """The cells as the table has them, so that the id 007 does not become 7."""
    kept = {}
    for name in names:
        if table is None:
            raise InputError(f"The input is no table, so it has no column {name} to keep.")
        if (column := find_column(table, name)) is None:
            hint = suggest(name, table.names)
            hint = hint if hint.startswith("Did") else f"It has {listed(table.names, 12)}."
            raise InputError(f"{table.path} has no column {name} to keep. {hint}")
        kept[table.names[column]] = (
            table.frame.iloc[:, column].array
            if isinstance(table, FrameTable)
            else pd.Series(list(table.stream(column)), dtype=object).array
        )
    return kept


def _by_name(table: TableFile, wanted: list[str]) -> list[int]:
    exact, alike = defaultdict(list), defaultdict(list)
    for column, name in enumerate(table.names):
        exact[name].append(column)
        alike[plain_name(name)].append(column)
    # A table of training may have had both x and X, and then neither stands in for the other.
    spellings = defaultdict(list)
    for name in wanted:
        spellings[plain_name(name)].append(name)
    matches = {
        name: exact[name] or alike[plain_name(name)] * (len(spellings[plain_name(name)]) == 1)
        for name in wanted
    }
    if missing := [name for name, columns in matches.items() if not columns]:
        raise InputError(
            f"{table.path} lacks {counted(len(missing), 'column')} that the model was trained on: "
            f"{listed(missing)}. It has {listed(table.names, 12)}. Add or rename them."
        )
    for name, columns in matches.items():
        if len(columns) > 1:
            raise InputError(repeated(table, name, columns))
    return [columns[0] for columns in matches.values()]


def _by_position(table: TableFile, signature: Signature) -> list[int]:
    answers = set(map(plain_name, signature.answers + signature.extras))
    columns = [
        column
        for column, name in enumerate(table.names)
        if plain_name(name) not in answers and not table.is_filler(column)
    ]
    names = [table.names[column] for column in columns]
    if not columns:
        raise InputError(f"{table.path} has no column of features.")
    if all(map(is_value, names)) and not _counts_up(names):
        raise InputError(
            f"{table.path}, {table.header}: {listed(names)} seem to be values, or column numbers "
            "out of order. Name the columns in a header, and keep the order of training."
        )
    return columns


def _counts_up(names: list[str]) -> bool:
    """As pandas calls the columns of an array."""
    return names == list(map(str, range(len(names))))


def _as_arrow(cells: pd.Series) -> pa.Array:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, which the reader of text then names.
        array = pa.array(cells.map(str, na_action="ignore"), from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
