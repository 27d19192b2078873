"""Data sets in CSV, Excel and Parquet tables: one row for each example, in the table's order."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.dataset import Dataset, Examples, FeatureTable, Places, TextTable
from casn.data.images.validate import screen_images
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.columns import Roles, TableFile, as_text, assign_roles, shown
from casn.data.tables.csv import DelimitedTable, Expected
from casn.data.tables.features import Column, Reading, read_features
from casn.data.tables.files import is_workbook, table_name
from casn.data.tables.hints import review_columns
from casn.data.tables.images import check_any_exists, file_names, image_files, pattern_files
from casn.data.tables.numbers import OTHER
from casn.data.tables.parquet import ParquetTable
from casn.data.tables.partitions import read_groups, read_splits, read_subgroups
from casn.errors import InputError

MISSING = {"na", "nan", "n/a", "#n/a", "<na>", "null", "none", "?"}
"""How R, NumPy, pandas, spreadsheets and databases write a missing value."""


def read_table(path: Path, options: DataOptions, findings: Findings) -> Dataset:
    check_decimal(options.decimal)
    names = options.label_column or "label", options.domain_column or "domain"
    table = open_table(path, Expected(names), findings, options.decimal)
    roles = assign_roles(table, options, findings)
    examples, rows = _read_examples(table, roles, options, findings)
    examples.check_spelling(path, findings, refuse_classes=None, refuse_domains=True)
    reading = Reading(
        decimal=options.decimal, missing=options.missing, categorical=roles.categorical
    )
    features = read_features(table, roles.features, reading, findings) if roles.features else {}
    examples = replace(
        examples,
        notes=review_columns(table, roles, features, examples.domain, rows, findings),
        roles=tuple(
            (name, roles.of(column), features[column].kind if column in features else "")
            for column, name in enumerate(table.names)
            if roles.of(column) not in ("feature", "unused")
            or column in features
            or not (roles.features or table.is_filler(column))
        ),
    )
    if roles.features:
        data = _with_features(path, examples, list(features.values()), rows, findings)
        return replace(data, missing=options.missing)
    if roles.text is not None:
        texts = read_texts(table, roles.text, findings)
        if not any(texts):
            findings.refuse(
                f"{path} has no text in {options.text_column}. Check `data.text_column`."
            )
        return TextTable(**examples.base_fields(), texts=tuple(texts[row] for row in rows))
    if options.image_path:
        files, called = pattern_files(table, options.image_path)
    elif roles.image is not None:
        files, called = image_files(table, roles.image)
    else:  # Its only features have no names, which is reported.
        raise InputError(f"{path} has no named column of features.")
    check_any_exists(table, None if options.image_path else roles.image, files, findings)
    examples = replace(examples, places=tuple(called[row] for row in rows))
    files = [files[row] for row in rows]
    kept = screen_images(path, examples, files, options.skip_damaged, findings, options.pixel_range)
    return replace(kept, paths=file_names(path, kept.files))


def _read_examples(
    table: TableFile, roles: Roles, options: DataOptions, findings: Findings
) -> tuple[Examples, np.ndarray]:
    """And the rows that they come from: all, unless some are refused."""
    labels = read_names(table, roles.label, "label", findings)
    homes = read_names(table, roles.domain, "domain", findings)
    for column, cells in ((roles.label, labels), (roles.domain, homes)):
        # A domain called ? is still a domain, but a row without a label is no example.
        _check_missing(table, column, cells, findings, options.missing * (column == roles.label))
    header = (table.names[column] for column in (roles.label, roles.domain))
    if again := pc.indices_nonzero(pc.and_(*map(pc.equal, (labels, homes), header))).to_pylist():
        findings.refuse(
            f"{table.path} repeats its header, as joined files do. Remove each repeat.",
            [table.place(row) for row in again],
        )
    named = pc.and_(pc.not_equal(labels, ""), pc.not_equal(homes, ""))
    rows = np.flatnonzero(named.to_numpy(zero_copy_only=False)).astype(np.int32)
    if not len(rows):
        raise InputError(f"{table.path} has no row with both a label and a domain.")
    classes, y = _encode(labels.take(rows), by_value=True)
    domains, domain = _encode(homes.take(rows), by_value=False)
    group = split = None
    if roles.group is not None:
        group = read_groups(table, roles.group, options.missing, findings)[rows]
    if roles.split is not None:
        split = read_splits(table, roles.split, options.split_values or {})[rows]
    elif options.split_values:
        raise InputError("`data.split_values` needs `data.split_column`. Name that column too.")
    examples = Examples(
        name=table_name(table.path),
        domains=domains,
        classes=classes,
        y=y,
        domain=domain,
        places=Places(table.place, rows),
        group=group,
        split=split,
    )
    if roles.subgroup is not None:
        names, subgroup = read_subgroups(table, roles.subgroup, options.missing, findings)
        examples = replace(examples, subgroups=names, subgroup=subgroup[rows])
    return examples, rows


def _with_features(
    path: Path, examples: Examples, columns: list[Column], rows: np.ndarray, findings: Findings
) -> FeatureTable:
    empty = [one.name for one in columns if np.isnan(one.values).all()]
    if empty and not findings.problems:
        (findings.refuse if len(empty) == len(columns) else findings.warn)(
            f"{path} has no value in {listed(empty)}. Fill such a column, or name it in "
            "`data.ignore_columns`."
        )
        for name in empty[: len(columns) - 1]:
            findings.suggest("ignore_columns", name, "empty")
    x = np.hstack([one.values for one in columns])
    return FeatureTable(
        **examples.base_fields(),
        x=x if len(rows) == len(x) else x[rows],
        columns=tuple((one.name, one.values.shape[1]) for one in columns),
        categories={one.name: one.categories for one in columns if one.categories is not None},
    )


def read_texts(table: TableFile, column: int, findings: Findings) -> list[str]:
    cells = table.read([column])[0]
    if pa.types.is_nested(cells.type):
        raise InputError(
            f"{table.path}: the column {table.names[column]} holds {cells.type}, not text. "
            "Give each row one string."
        )
    # Windows saves a line break inside a cell as two characters.
    texts = [re.sub(r"\r\n?", "\n", as_text(cell)) for cell in cells.to_pylist()]
    if empty := [table.place(row) for row, text in enumerate(texts) if not text]:
        findings.warn(
            f"{table.path} has {counted(len(empty), 'row')} without text in the column "
            f"{table.names[column]}. Each is taken as an empty text.",
            empty,
        )
    return texts


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, *OTHER):
        raise InputError(f"""`data.decimal` must be "." or ",", but is {decimal!r}.""")


def open_table(
    path: Path, expected: Expected, findings: Findings, decimal: str | None = None
) -> TableFile:
    if decimal == "," and is_workbook(path):
        raise InputError(
            f"{path} is a workbook, whose numbers have no decimal mark. Leave out `data.decimal`, "
            "and convert cells that hold a number as text."
        )
    parquet = path.suffix.lower() == ".parquet"
    return ParquetTable(path) if parquet else DelimitedTable(path, expected, findings)


def read_names(table: TableFile, column: int, role: str, findings: Findings) -> pa.Array:
    """Each row's label or domain. It is blank, and reported, where the cell is no name."""
    cells = table.read([column])[0]
    meanings = table.class_names(column) if isinstance(table, ParquetTable) else None
    try:
        distinct = cells.unique()
        codes = pc.index_in(cells, distinct)
    except pa.ArrowNotImplementedError:  # Such as lists, which Arrow cannot compare.
        distinct, codes = cells, np.arange(len(cells))
    names = pa.array([_name(cell, meanings) for cell in distinct.to_pylist()]).take(codes)
    unnamed = pc.indices_nonzero(pc.equal(names, "")).to_pylist()
    if blank := [row for row in unnamed if not as_text(cells[row].as_py())]:
        findings.refuse(
            f"{table.path} has {counted(len(blank), 'row')} with no {role}: the column "
            f"{table.names[column]} is empty there. Fill in the {role}, or delete the row.",
            [table.place(row) for row in blank],
        )
    if wrong := sorted(set(unnamed).difference(blank)):
        findings.refuse(
            f"{table.path} has {counted(len(wrong), 'row')} with an unusable {role} in the column "
            f"{table.names[column]}. A {role} is a name on one line, or a whole number. Correct "
            "it, or delete the row.",
            [f"{table.place(row)}: {shown(cells[row].as_py())}" for row in wrong],
        )
    return names


def _encode(cells: pa.Array, by_value: bool) -> tuple[tuple[str, ...], np.ndarray]:
    """Numbered classes go by value and domains by name, as in a .npz table."""
    names = sorted(cells.unique().to_pylist())
    if by_value and all(re.fullmatch(r"-?\d{1,18}(\.0+)?", name) for name in names):
        names.sort(key=float)
    return tuple(names), pc.index_in(cells, pa.array(names)).to_numpy().astype(np.int64)


def _check_missing(
    table: TableFile, column: int, names: pa.Array, findings: Findings, stated: Sequence[str]
) -> None:
    distinct = set(names.unique().to_pylist()) - {""}
    others = {name for name in distinct if name.lower() not in MISSING and name not in stated}
    if others == distinct:
        return
    rows = np.flatnonzero(pc.is_in(names, pa.array(distinct - others))).tolist()
    # Among words, NA can be North America. Among numbers it is a gap.
    numbered = bool(others) and all(re.fullmatch(r"-?[\d.,]+", name) for name in others)
    refused = numbered or not distinct.isdisjoint(stated)
    (findings.refuse if refused else findings.warn)(
        f"{table.path} has {counted(len(rows), 'row')} whose {table.names[column]} looks missing"
        + (". Fill or remove each." if refused else ", but is taken as a name."),
        [f"{table.place(row)}: {names[row].as_py()}" for row in rows],
    )


def _name(cell: Any, meanings: list[str] | None) -> str:
    if isinstance(cell, float):  # pandas stores whole numbers so, once one has been missing.
        cell = int(cell) if cell.is_integer() else None
    if isinstance(cell, int) and meanings:
        cell = meanings[cell] if 0 <= cell < len(meanings) else None
    if isinstance(cell, bytes):
        cell = cell.decode("utf-8", "backslashreplace")
    if cell is None or isinstance(cell, list | dict):
        return ""
    name = unicodedata.normalize("NFC", str(cell)).strip()
    # A name of several lines is two stray quotes, which have swallowed the rows between them.
    return name if len(name.splitlines()) == 1 else ""
