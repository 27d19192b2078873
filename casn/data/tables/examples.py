"""A table as a data set: one example for each row, in the table's order."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from casn.data.dataset import Dataset, Examples, FeatureTable, ImageFolder, TextTable
from casn.data.images.validate import screen_images
from casn.data.labels import ONE_CLASS_EACH
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.splits import SPLIT_NAMES, SPLIT_SPELLINGS
from casn.data.tables.encoding import GAPS, stated_gaps
from casn.data.tables.files import table_name
from casn.data.tables.images import file_names, find_pattern, image_files, pattern_files
from casn.data.tables.inspection import inspect, stated_roles
from casn.data.tables.table import Table, as_text, is_text, plain_name, shown
from casn.errors import InputError

NO_SUBGROUP = "(missing)"
MOST_UNGROUPED = 0.2
"""More gaps in a column of groups may be merged cells, or a group's name written only once."""


def table_dataset(table: Table, options: DataOptions, findings: Findings) -> Dataset:
    columns = {role: name for name, role in stated_roles(table, options).items()}
    table, examples = _labelled(table, columns["label"], columns["domain"], options, findings)
    examples, features = inspect(table, examples, findings)
    examples, options = _divided(table, examples, findings), examples.options
    if options.image_path or options.image_column:
        return _with_images(table, examples, findings)
    if options.texts:
        texts = read_texts(table, options.texts, findings)
        if not any(texts):
            findings.refuse(f"{table.path} has no text there. Check `data.text_column`.")
        return TextTable(**examples.base_fields(), texts=tuple(texts))
    if not features or all(np.isnan(one.values).all() for one in features):
        left = [f"{n} ({kind})" for n, role, kind in examples.roles if role == "ignored" and kind]
        raise InputError(
            f"{table.path} has no column of features to learn from. Name them in "
            "`data.feature_columns`, texts in `data.text_column`, or make images' paths of ids "
            f"with `data.image_path`.{f' Left out: {listed(left)}.' * bool(left)}"
        )
    with np.errstate(over="ignore"):
        x = np.hstack([one.values for one in features], dtype=np.float32)
    return FeatureTable(
        **examples.base_fields(),
        x=x,
        columns=tuple((one.name, one.values.shape[1]) for one in features),
        categories={one.name: one.categories for one in features if one.categories is not None},
        units={one.name: one.unit for one in features if one.unit},
    )


def _labelled(
    table: Table, label: str, domain: str, options: DataOptions, findings: Findings
) -> tuple[Table, Examples]:
    """Without the rows that are empty, or refused for their label or domain."""
    size, empty = len(table.frame), table.empty_rows()
    table = table.without(empty)
    classes, y = read_names(table, label, "label", options.missing, findings)
    # A domain called ? is still a domain, but a row without a label is no example.
    domains, home = read_names(table, domain, "domain", None, findings)
    if not (named := (y >= 0) & (home >= 0)).any():
        raise InputError(f"{table.path} has no row with both a label and a domain.")
    table = table.without(np.flatnonzero(~named))
    # Numbered classes go by value and domains by name, as in a .npz table.
    if all(re.fullmatch(r"-?\d{1,18}(\.0+)?", name) for name in classes):
        order = np.argsort(np.array(classes, float), kind="stable")
        classes, y = tuple(classes[c] for c in order), order.argsort()[y]
    if len(domains) > 1 and (odd := sorted({*domains} & {*GAPS, "?"})):
        findings.mend(table.path, f"the rows whose {domain} is {odd[0]} count as one domain")
    return table, Examples(
        name=table.path.name if table.path.is_dir() else table_name(table.path),
        domains=domains,
        classes=classes,
        y=y[named],
        domain=home[named],
        places=table.places,
        origin=np.delete(np.arange(size), empty)[named] if len(table.frame) < size else None,
        text_labels=label in table.meanings or (table.typed and is_text(table.cells(label))),
        options=options,
    )


def read_names(
    table: Table, column: str, role: str, missing: Sequence[str] | None, findings: Findings
) -> tuple[tuple[str, ...], np.ndarray]:
    """The labels or domains, sorted, and each row's index into them, or -1 if it is refused."""
    if role == "label" and pa.types.is_nested(table.cells(column).type):
        raise InputError(f"{table.path}: {column} holds lists. {ONE_CLASS_EACH}")
    cells, codes = table.distinct(column)
    meanings, gaps = table.meanings.get(column), stated_gaps(missing, column)
    names = [_name(cell, meanings) for cell in cells]
    index = {name: code for code, name in enumerate(sorted(set(names) - {"", *gaps}))}
    found = np.array([index.get(name, -1) for name in names], np.int64)[codes]
    if rows := np.flatnonzero(found < 0).tolist():
        findings.refuse(
            f"{table.path} has {counted(len(rows), 'row')} with no {role} in the column {column}. "
            f"Fill in the {role}, as a name on one line or a number, or delete the row.",
            [f"{table.places[row]}: {shown(cells[codes[row]])}" for row in rows],
        )
    return tuple(index), found


def _name(cell: object, meanings: list[str] | None) -> str:
    if meanings and isinstance(cell, int | float):
        cell = meanings[int(cell)] if 0 <= cell < len(meanings) else None
    name = unicodedata.normalize("NFC", cell).strip() if isinstance(cell, str) else as_text(cell)
    # A name of several lines is two stray quotes, which have swallowed the rows between them.
    return name if len(name.splitlines()) == 1 else ""


def _divided(table: Table, examples: Examples, findings: Findings) -> Examples:
    """With their groups, subgroups and splits."""
    options = examples.options
    if options.group:
        group = _read_groups(table, table.need(options.group, ""), options.missing, findings)
        examples = replace(examples, group=group)
    if options.subgroup_column:
        column = table.need(options.subgroup_column, "")
        names, subgroup = read_subgroups(table, column, options.missing, findings)
        examples = replace(examples, subgroups=names, subgroup=subgroup)
    if options.split_column:
        column = table.need(options.split_column, "")
        return replace(examples, split=_read_splits(table, column, options.split_values or {}))
    if options.split_values:
        raise InputError("`data.split_values` needs `data.split_column`. Name that column too.")
    return examples


def _read_groups(
    table: Table, column: str, missing: Sequence[str] | None, findings: Findings
) -> np.ndarray:
    cells, codes = table.distinct(column)
    # A code for a gap may well be someone's number too.
    gaps = GAPS | {gap for gap in ("?", *stated_gaps(missing, column)) if not gap.isdecimal()}
    # Joining P7 and p7 can do little harm, and parting them would leak.
    index: dict[str, int] = {}
    names = map(as_text, cells)
    numbers = [-1 if n in gaps else index.setdefault(plain_name(n), len(index)) for n in names]
    group = np.array(numbers, np.int64)[codes]
    alone = np.flatnonzero(group < 0)
    group[alone] = len(index) + np.arange(len(alone))
    findings.notes.append(f"no {column} lies on both sides of a split")
    rows = f"{counted(len(alone), 'row')} without a {column}"
    places = [table.places[row] for row in alone.tolist()]
    if len(alone) > MOST_UNGROUPED * len(group):
        findings.refuse(
            f"{table.path} has {rows}. Fill each, with a value of its own if it stands alone, or "
            "set `data.group_column` to none if there are no groups.",
            places,
        )
    elif len(alone):
        findings.mend(table.path, f"{rows}, each taken as a group of its own", places)
    return group


def read_subgroups(
    table: Table, column: str, missing: Sequence[str] | None, findings: Findings
) -> tuple[tuple[str, ...], np.ndarray]:
    """Their names, sorted, and each row's index into them."""
    cells, codes = table.distinct(column)
    gaps, spellings = GAPS | {*stated_gaps(missing, column)}, dict[str, str]()
    cells = [
        NO_SUBGROUP if c in gaps else spellings.setdefault(plain_name(c), c)
        for c in map(as_text, cells)
    ]
    index = {name: number for number, name in enumerate(sorted(set(cells), key=plain_name))}
    subgroup = np.array([index[cell] for cell in cells], np.int64)[codes]
    if rows := np.flatnonzero(subgroup == index.get(NO_SUBGROUP)).tolist():
        what = f"{counted(len(rows), 'row')} without a {column} put in the subgroup {NO_SUBGROUP}"
        findings.mend(table.path, what, [table.places[row] for row in rows])
    return tuple(index), subgroup


def _read_splits(table: Table, column: str, values: Mapping[str, Sequence[str]]) -> np.ndarray:
    stated: dict[str, int] = {}
    for split, spellings in values.items():
        for spelling in spellings:
            side = SPLIT_NAMES.index(split)
            if stated.setdefault(plain_name(as_text(spelling)), side) != side:
                raise InputError(f"`data.split_values` gives {spelling} to two splits. Keep one.")
    cells, codes = table.distinct(column)
    sides = [(SPLIT_SPELLINGS | stated).get(plain_name(as_text(cell)), -1) for cell in cells]
    if unknown := [code for code, side in enumerate(sides) if side < 0]:
        cases = [f"{shown(cells[c])} in {table.places[(codes == c).argmax()]}" for c in unknown[:6]]
        raise InputError(
            f"{table.path}: the column {column} has values that are not train, val or test: "
            f"{listed(cases)}. Mend them, or say in `data.split_values` what they mean."
        )
    return np.array(sides, np.int8)[codes]


def read_texts(table: Table, columns: Sequence[str], findings: Findings) -> list[str]:
    """The cells of several columns become the lines of one text."""
    parts = []
    for column in columns:
        cells, codes = table.distinct(table.need(column, "The model was trained on its texts."))
        # Windows saves a line break inside a cell as two characters.
        parts.append(np.array([re.sub(r"\r\n?", "\n", as_text(c)) for c in cells], object)[codes])
    texts = ["\n".join(row).strip() for row in zip(*parts, strict=True)]
    if empty := [table.places[row] for row, text in enumerate(texts) if not text]:
        findings.mend(table.path, f"{counted(len(empty), 'row')} with an empty text", empty)
    return texts


def _with_images(table: Table, examples: Examples, findings: Findings) -> ImageFolder:
    pattern = examples.options.image_path
    column = "" if pattern else table.need(examples.options.image_column or "", "")
    files, called = pattern_files(table, pattern) if pattern else image_files(table, column)
    if not any(map(os.path.exists, files)):  # Then the folder is wrong, and not the files.
        if not (found := column and find_pattern(table, column)):
            raise InputError(
                f"None of the images that {table.path} names exists. The first was looked for at "
                f"{files[0].absolute()}. Give their paths from the table's folder in "
                "`data.image_path`, as in images/{id}.png."
            )
        options = replace(examples.options, image_path=found)
        return _with_images(table, replace(examples, options=options), findings)
    kept = screen_images(table.path, replace(examples, places=tuple(called)), files, findings)
    return replace(kept, paths=file_names(table, kept.files))
