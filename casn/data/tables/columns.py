"""A table's columns, whatever its format, and which of them plays which part."""

import itertools
import re
import reprlib
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from casn.data.options import DataOptions
from casn.data.problems import Findings, listed
from casn.errors import InputError, ProblemsError, suggest


class TableFile(Protocol):
    """Columns go by their position, since names may be blank or repeated."""

    path: Path
    names: list[str]
    header: str
    """Where the names stand, for messages."""
    usual_decimal: str | None
    """The mark that the format implies, where the numbers themselves do not tell."""

    @property
    def place(self) -> Callable[[int], str]:
        """Gives a row as the user would find it, such as "line 12"."""

    def read(self, columns: Sequence[int]) -> list[pa.Array]: ...

    def stream(self, column: int) -> Iterator[Any]:
        """The cells one by one, for a column that may not fit into memory."""

    def is_filler(self, column: int) -> bool:
        """Whether the column is no data: the index that pandas saved, or blank throughout."""

    def holds_images(self, column: int) -> bool: ...


@dataclass(frozen=True)
class Roles:
    label: int
    domain: int
    image: int | None
    text: int | None
    group: int | None
    subgroup: int | None
    split: int | None
    path: list[int]
    """Those in `image_path`."""
    features: list[int]
    categorical: set[int]
    ignored: set[int]

    def of(self, column: int) -> str:
        for role in ("label", "domain", "group", "subgroup", "split", "image", "text"):
            if column == getattr(self, role):
                return role
        if column in self.path:
            return "image path"
        return "ignored" if column in self.ignored else "feature" if self.features else "unused"


def assign_roles(table: TableFile, options: DataOptions, findings: Findings) -> Roles:
    if options.text_column and (options.image_column or options.image_path):
        raise InputError(
            f"{table.path}: a model takes texts or images, not both. Leave out `data.text_column` "
            "or the setting for the images."
        )
    named = {
        "label_column": options.label_column or "label",
        "domain_column": options.domain_column or "domain",
        "image_column": options.image_column,
        "text_column": options.text_column,
        "split_column": options.split_column,
        "group_column": options.group_column,
        "subgroup_column": options.subgroup_column,
    }
    wanted = {setting: name for setting, name in named.items() if name}
    lists = {
        "ignore_columns": options.ignore_columns,
        "categorical_columns": options.categorical_columns,
        "image_path": pattern_fields(options.image_path) if options.image_path else (),
    }
    asked = [*wanted.items(), *((key, name) for key, names in lists.items() for name in names)]
    matches = _matches(table.names, [name for _, name in asked])
    known = [name for name in table.names if name]
    faults = []
    for setting, name in asked:
        if not matches[name]:
            hint = suggest(name, known)
            hint = hint if hint.startswith("Did") else f"Its columns are {listed(known, 12)}."
            if "," in name and setting in ("ignore_columns", "categorical_columns"):
                hint = (
                    "Commas do not separate names here: repeat the option for each column, or in "
                    "a spec write a list, as in [a, b]."
                )
            faults.append(f"{table.path} has no column {name}. {hint} Check `data.{setting}`.")
        elif len(matches[name]) > 1 and setting not in ("ignore_columns", "categorical_columns"):
            faults.append(repeated(table, name, matches[name]))
    if faults:
        raise ProblemsError("\n".join(faults))
    chosen = {setting: matches[name][0] for setting, name in wanted.items()}
    for (one, first), (other, second) in itertools.combinations(chosen.items(), 2):
        # Copies of one text or image may well be a group.
        if first == second and not (other == "group_column" and one.startswith(("image", "text"))):
            raise InputError(
                f"{table.path}: `data.{one}` and `data.{other}` must name different columns."
            )
    ignored, categorical, path = (
        {column for name in names for column in matches[name]} for names in lists.values()
    )
    image = chosen.get("image_column")
    features = []
    if image is None and not path and not options.text_column:
        features = _features(table, {*chosen.values(), *ignored}, findings)
        if len(features) == 1 and table.holds_images(features[0]):
            image = features.pop()
        elif images := [table.names[column] for column in features if table.holds_images(column)]:
            findings.suggest("image_column", images[0], "it holds images")
            raise InputError(
                f"{table.path} has images in the column {images[0]}, and other columns too. Name "
                "it in `data.image_column` to train on the images, or in `data.ignore_columns`."
            )
    return Roles(
        label=chosen["label_column"],
        domain=chosen["domain_column"],
        image=image,
        text=chosen.get("text_column"),
        group=chosen.get("group_column"),
        subgroup=chosen.get("subgroup_column"),
        split=chosen.get("split_column"),
        path=sorted(path),
        features=features,
        categorical=categorical,
        ignored=ignored,
    )


def pattern_fields(pattern: str) -> tuple[str, ...]:
    """The columns that an `image_path` names."""
    try:
        names = [name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None]
    except ValueError:
        names = []
    if not names or not all(names):
        raise InputError(
            f"`data.image_path` is {pattern}, but must name columns in braces, "
            "as in images/{id}.png."
        )
    return tuple(dict.fromkeys(names))


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def has_only(cells: pa.Array, first: str, last: str) -> bool:
    """Whether all characters lie in that range of ASCII. Far quicker than a test cell by cell."""
    content = np.frombuffer(cells.buffers()[-1] or b"", np.uint8)
    return bool(content.min(initial=255) >= ord(first) and content.max(initial=0) <= ord(last))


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


def is_unnamed(name: str) -> bool:
    # pandas gives this name to a blank one, and it stays when the table is saved again.
    return not name or re.fullmatch(r"(?i)unnamed: \d+(\.\d+)*", name) is not None


def shown(cell: object) -> str:
    """A cell's content, short enough for a message."""
    if isinstance(cell, list):
        return f"a list of length {len(cell)}, {reprlib.repr(cell)}"
    if cell is None or cell == "":
        return "nothing"
    return reprlib.repr(cell if isinstance(cell, str | int | float | bytes) else str(cell))


def _matches(names: list[str], asked: list[str]) -> dict[str, list[int]]:
    columns = defaultdict(list)
    for column, name in enumerate(names):
        columns[plain_name(name)].append(column)
    return {name: columns[plain_name(name)] for name in asked}


def _features(table: TableFile, taken: set[int], findings: Findings) -> list[int]:
    features = [c for c in range(len(table.names)) if c not in taken and not table.is_filler(c)]
    if not features:
        raise InputError(
            f"{table.path} has no column of features or images beside the label and the domain."
        )
    by_name = defaultdict(list)
    for column in features:
        by_name[table.names[column]].append(column)
    for name, columns in by_name.items():
        if name and len(columns) > 1:
            findings.refuse(repeated(table, name, columns))
    if blank := by_name[""]:
        findings.refuse(
            f"{table.path}, {table.header}: column {blank[0] + 1} has values but no name. "
            "Name or remove it."
        )
    return [columns[0] for name, columns in by_name.items() if name]


def repeated(table: TableFile, name: str, columns: list[int]) -> str:
    places = listed([str(column + 1) for column in columns])
    return (
        f"{table.path}, {table.header}: the column {name} is a duplicate (columns {places}). "
        "Rename or remove all but one."
    )
