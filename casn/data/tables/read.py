"""The one reader of tables, for training and prediction: a file or a folder becomes a `Table`."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd

from casn.data.dataset import Places
from casn.data.problems import Findings, listed
from casn.data.splits import SPLIT_SPELLINGS
from casn.data.tables.csv import read_delimited
from casn.data.tables.files import is_workbook, read_text, table_name
from casn.data.tables.parquet import read_parquet
from casn.data.tables.table import UNNAMED, Table, counted_rows, numbered
from casn.errors import InputError


def read_table(
    path: Path,
    files: Sequence[Path],
    expected: Sequence[str],
    decimal: str | None,
    findings: Findings,
    domain: str,
) -> Table:
    """`expected` are names by which to tell the header. In a folder, `domain` may be added."""
    if decimal == "," and is_workbook(path):
        raise InputError(
            f"{path} is a workbook, whose numbers have no decimal mark. Leave out `data.decimal`, "
            "and convert cells that hold a number as text."
        )
    tables = [_read_file(file, expected, findings) for file in files]
    if not (tables := [one for one in tables if len(one.frame)]):
        raise InputError(f"{path} has no rows.")
    return _joined(path, tables, domain, findings) if path.is_dir() else tables[0]


def _read_file(path: Path, expected: Sequence[str], findings: Findings) -> Table:
    if path.suffix.lower() == ".parquet":
        return read_parquet(path)
    if not {".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return read_delimited(path, expected, findings)
    rows = {}
    for line, text in enumerate(read_text(path).splitlines(), 1):
        try:
            if text.strip():
                rows[line] = {**json.loads(text)}
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path}, line {line} is not one whole JSON object. Mend or remove it."
            ) from error
    frame = counted_rows(pd.DataFrame(list(rows.values()), dtype=object))
    return Table.of(frame, path, partial(numbered, "line", np.array(list(rows))))


def _joined(root: Path, tables: list[Table], domain: str, findings: Findings) -> Table:
    """A folder such as site=Lyon is a column. Else the first name in a path is the domain."""
    first, frames = tables[0], []
    names = [name for name in first.names if name not in first.row_names]
    for table in tables:
        own = {n: first.find(n) or n for n in table.names if n not in table.row_names}
        if odd := sorted(set(names) ^ set(own.values())):
            raise InputError(
                f"{first.path} and {table.path} differ in the columns {listed(odd)}. Give all "
                "tables the same columns, or move the odd one out of the folder."
            )
        *folders, _ = parts = table.path.relative_to(root).parts
        pairs = [unquote(folder).split("=", 1) for folder in folders if "=" in folder]
        more = {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
        stem = table_name(table.path)
        if not (first.find(domain) or domain.lower() in map(str.lower, more)):
            more[domain] = parts[0].rpartition("=")[2] if folders else stem
        if stem.lower() in SPLIT_SPELLINGS and more.get(domain) != stem and not first.find("split"):
            more["split"] = stem
        index = [name for name in table.row_names if not UNNAMED.fullmatch(name)]
        frames.append(table.frame[[*own, *index]].rename(columns=own).assign(**more))
    where = f", whose names give the {domain}" if domain in more and not pairs else ""
    findings.notes.append(f"{len(tables):,} tables joined{where}")
    ends = np.cumsum([0, *map(len, frames)])
    places = [(str(table.path.relative_to(root)), table.places) for table in tables]
    return replace(
        first,
        frame=counted_rows(pd.concat(frames)),
        path=root,
        places=Places(partial(_place, ends, places), np.arange(ends[-1], dtype=np.int32)),
        row_names=[name for name in first.row_names if not UNNAMED.fullmatch(name)],
        decimal=first.decimal if len({table.decimal for table in tables}) == 1 else None,
        streams={
            name: lambda name=name: itertools.chain(*(one.values(name) for one in tables))
            for name in first.streams
        },
    )


def _place(ends: np.ndarray, places: list[tuple[str, Places]], row: int) -> str:
    file = int(ends.searchsorted(row, "right")) - 1
    return f"{places[file][0]}, {places[file][1][row - ends[file]]}"
