"""A table of the page, and the forms in which it is copied and saved."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from analysis.diagnostics.settings import value_text
from analysis.tables.latex import grid_fragment
from analysis.tables.text import no_formula

CSV_HEADINGS = {"λ": "lambda", "δ": "delta"}
ABSENT = "–"


@dataclass(frozen=True)
class Entry:
    text: str
    value: float | None = None
    """What it sorts by and a CSV file holds, unrounded."""
    parts: Mapping[str, float | None] = field(default_factory=dict, kw_only=True)
    """Its other numbers, which each get a column in a CSV file."""
    note: str = field(default="", kw_only=True)
    link: str | None = field(default=None, kw_only=True)
    kind: str = field(default="", kw_only=True)
    """Its class in the style sheet."""
    fill: float | None = field(default=None, kw_only=True)
    """How much of it is shaded, from 0 to 1."""
    colour: str = field(default="", kw_only=True)

    @property
    def shown(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Body:
    lines: Sequence[Sequence[Entry]]
    source: str = ""
    """Where the lines come from, in a table of several sources."""
    published: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    bodies: Sequence[Body]
    files: Mapping[str, str] = field(default_factory=dict)
    """By suffix, for a table that `casn report` writes too."""

    @property
    def lines(self) -> list[Sequence[Entry]]:
        return [line for body in self.bodies for line in body.lines]

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*self.lines, strict=True)
        return [any(entry.value is not None for entry in column) for column in columns]

    @property
    def file_name(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower()).strip("-")[:80]

    def copied(self) -> str:
        """As it is shown, with tabs, for a spreadsheet or a document."""
        lines = [list(self.header)]
        for body in self.bodies:
            lines += [[body.source]] * bool(body.source)
            lines += [[entry.shown for entry in line] for line in body.lines]
        return _delimited(lines, "\t")

    def csv(self) -> str:
        if "csv" in self.files:
            return self.files["csv"]
        columns: list[list[Any]] = []
        for i, (title, numeric) in enumerate(zip(self.header, self.numeric, strict=True)):
            entries = [line[i] for line in self.lines]
            values = (one.value if numeric else one.text for one in entries)
            columns.append([CSV_HEADINGS.get(title, title), *values])
            for part in dict.fromkeys(name for one in entries for name in one.parts):
                columns.append([f"{title}, {part}", *(one.parts.get(part) for one in entries)])
        return _delimited(zip(*columns, strict=True), ",")

    def latex(self) -> str:
        if "tex" in self.files:
            return self.files["tex"]
        body = [[entry.shown for entry in line] for line in self.lines]
        return grid_fragment(self.title, self.header, body)


def number(value: float | None, form: str = "z.1f", **more: Any) -> Entry:
    return Entry(ABSENT) if value is None else Entry(format(value, form), value, **more)


def setting(value: Any) -> Entry:
    if value is None:
        return Entry(ABSENT)
    return Entry(value_text(value), value if type(value) in (int, float) else None)


def _delimited(lines: Iterable[Sequence[Any]], delimiter: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([no_formula(v) if isinstance(v, str) else v for v in line] for line in lines)
    return text.getvalue()
