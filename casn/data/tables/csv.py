"""CSV and TSV files as spreadsheets save them, read as text and nothing else."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from casn.data.images.decode import SUFFIXES
from casn.data.problems import Findings, counted, listed
from casn.data.tables.encoding import GAPS
from casn.data.tables.files import is_workbook, read_sheets, read_text, uncomputed_formulas
from casn.data.tables.table import Table, counted_rows, frame_of, has_only, matching, plain_name
from casn.errors import InputError

DELIMITERS = ",;\t|"
HEADER_ROWS = 100
"""The header is looked for among this many rows."""


@dataclass(frozen=True)
class _Header:
    """It finds the rows' lines too, and holds no cells of theirs, so a data set can keep it."""

    path: Path
    delimiter: str
    line: int
    cells: list[str]
    sheet: str | None = None
    dense: bool = False
    """Whether each line below it is one row."""
    quoting: bool = True
    """Else a quote is a letter like any other."""

    @cached_property
    def last_line(self) -> int:
        return self.line + len(re.findall(r"\r\n?|\n", ",".join(self.cells)))

    @cached_property
    def width(self) -> int:
        """Up to the last name."""
        return max(column + 1 for column, cell in enumerate(self.cells) if cell.strip())

    def fits(self, cells: list[str]) -> bool:
        enough = len(cells) >= self.width or not any(map(str.strip, cells))
        return enough and not any(map(str.strip, cells[len(self.cells) :]))

    def rows(self, content: bytes) -> Iterator[tuple[int, list[str]]]:
        """As for pandas, a row of empty cells counts and a blank line does not.

        In a table of one column, though, a blank line is how a spreadsheet writes a gap.
        """
        rows = _rows(
            self.path, content.rstrip(b"\r\n"), self.delimiter, self.last_line, self.quoting
        )
        return (
            row for row in rows if len(self.cells) == 1 or row[1][1:] or "".join(row[1]).strip()
        )

    def place(self, row: int) -> str:
        line = self.last_line + 1 + row if self.dense else self._lines[row]
        return f"row {line}" if self.sheet else f"line {line}"

    @cached_property
    def _lines(self) -> np.ndarray:
        """Arrow keeps no line numbers, so the file is read again when a message needs one."""
        content = read_sheets(self.path)[self.sheet] if self.sheet else read_text(self.path)
        lines = np.fromiter((at for at, cells in self.rows(content) if self.fits(cells)), np.int32)
        if not self.sheet:
            return lines
        records = csv.reader(_lines(content))  # A sheet's row may take several lines.
        return np.searchsorted([records.line_num for _ in records], lines) + 1


def read_delimited(path: Path, expected: Sequence[str], findings: Findings) -> Table:
    if is_workbook(path):
        content, header = _find_sheet(path, expected)
    else:
        content = read_text(path)
        header = _find_header(path, content, expected, DELIMITERS)
    _check_rows_above(header, content, findings)
    start = sum(len(line.encode()) for line in _lines(content, 0, header.last_line))
    if content.find(b'"', start) >= 0 and not header.sheet:
        header = replace(header, quoting=_has_quoting(header, content, findings))
    if _lacks_first_name(header, content):
        header = replace(header, cells=["", *header.cells])
    try:
        columns = _parse(content, start, header.delimiter, len(header.cells), header.quoting)
        lines = content.count(b"\n", start) + (not content.endswith(b"\n"))
        header = replace(header, dense=lines == len(columns[0]) and not header.sheet)
        if len(columns) == 1 and not header.dense:
            raise ValueError("Arrow has skipped the blank lines")
    except ValueError:
        columns = _parse(_tidied(header, content, findings), 0, ",", len(header.cells), True)
    frame, decimal = frame_of(header.cells, columns), "." if header.delimiter == "," else None
    table = Table.of(frame, path, header.place, typed=False, decimal=decimal)
    if len(rows := _header_rows(table)):
        what = f"{counted(len(rows), 'more row')} of the header left out"
        findings.mend(path, what, [table.places[row] for row in rows])
        table = table.without(rows)
    return replace(table, frame=counted_rows(table.frame))


def _has_quoting(header: _Header, content: bytes, findings: Findings) -> bool:
    """A TSV file often has none. In other files, a quote that swallows whole rows is refused."""
    mark, last = header.delimiter, header.last_line
    if mark != "\t" and not any(line.count('"') % 2 for line in _lines(content, last)):
        return True
    lines = ["", *_lines(content)]
    whole = [line.count(mark) + 1 == len(header.cells) > 1 for line in lines]
    plain = mark == "\t" and all(
        whole[at] for at, one in enumerate(lines) if at > last and one.strip()
    )
    try:
        starts = [at for at, _ in _rows(header.path, content, mark, last)]
    except InputError:
        if not plain:
            raise
        starts = []
    spans = [(a, b) for a, b in itertools.pairwise([*starts, len(lines)]) if b > a + 1]
    if plain and (spans or not starts):
        findings.notes.append("quotes read as part of the text")
        return False
    # Lines of a real text may have as many commas as a row, but not another row's label between.
    usual = {cell for at in starts[:200] for cell in enumerate(lines[at].strip().split(mark))}
    for first, end in (span for span in spans if all(whole[slice(*span)])):
        inner = (
            cell for one in lines[first + 1 : end] for cell in enumerate(one.strip().split(mark))
        )
        if end - first > 9 or any(cell in usual and cell[1] for cell in inner):
            findings.refuse(
                f"{header.path}, line {first}: a quote swallows the rows up to line {end - 1}. "
                "Remove it, or write it twice and put quotes around its cell."
            )
    return True


def _lacks_first_name(header: _Header, content: bytes) -> bool:
    """As R writes a table. Commas in numbers could look so too, but not behind a quoted name."""
    quoted = next(_lines(content, header.last_line), "").startswith('"')
    names, filled = set(), False
    for _, cells in header.rows(content) if quoted or header.delimiter != "," else ():
        if len(cells) != len(header.cells) + 1 or cells[0] in names:
            return False
        names.add(cells[0])
        filled |= bool(cells[-1].strip())
    return filled


def _header_rows(table: Table) -> list[int]:
    """The header again, as joined files have it, and rows of units or remarks right below it."""
    frame, words = table.frame, [c for c, name in enumerate(table.names) if not is_value(name)]
    if len(table.names) < 2:
        return []
    same = [frame.iloc[:, c] == table.names[c] for c in words[-2:]]
    rows = np.flatnonzero(same[0] & same[1]).tolist() if len(same) == 2 else []
    head = frame.iloc[:20].to_numpy(object)
    for row, cells in enumerate(head[:3]):
        said = [c for c, cell in enumerate(cells) if cell not in GAPS and cell not in "?-"]
        if any(is_value(cells[c]) or (frame.iloc[:, c] == cells[c]).sum() > 1 for c in said):
            break
        below = ([cell for cell in head[3:, c] if cell not in GAPS] for c in said)
        if any(column and all(map(is_value, column)) for column in below):
            rows.append(row)
    return sorted(set(rows))


def _find_sheet(path: Path, expected: Sequence[str]) -> tuple[bytes, _Header]:
    """The one sheet that has the most of the expected names."""
    sheets, wanted = read_sheets(path), set(map(plain_name, expected))
    if not sheets:
        raise InputError(f"{path} is empty, or is no table.")
    headers = {name: _find_header(path, text, expected, ",") for name, text in sheets.items()}
    found = {name: len(wanted & {*map(plain_name, one.cells)}) for name, one in headers.items()}
    best, *others = (name for name in sheets if found[name] == max(found.values()))
    if others:
        raise InputError(
            f"{path} has several sheets that may be the table: {listed([best, *others])}. "
            "Join them, hide all but one, or save the right one as CSV."
        )
    if cells := uncomputed_formulas(path, best):
        raise InputError(
            f"{path} has {counted(len(cells), 'formula')} without a saved result in the sheet "
            f"{best}: {listed(cells)}. Open it in a spreadsheet program, recalculate and save it."
        )
    return sheets[best], replace(headers[best], sheet=best)


def _parse(content: bytes, start: int, delimiter: str, width: int, quoting: bool) -> list[pa.Array]:
    """The columns, without outer spaces. ValueError unless it is regular CSV."""
    # Arrow would let a stray quote swallow rows, and take a quote after a space for text.
    ends = rf"\x{{{ord(delimiter):x}}}\r\n"
    cell = rf'("([^"]|"")*"|[^"{ends}]*)'
    regular = f"^{cell}([{ends}]{cell})*$"
    body = pa.py_buffer(content)[start:]
    if quoted := quoting and content.find(b'"', start) >= 0:
        offsets = pa.py_buffer(np.array([0, body.size], np.int64))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
        if not matching(whole, regular)[0]:
            raise ValueError("a quote is out of place")
    types = {str(column): pa.large_string() for column in range(width)}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char=quoting and '"', newlines_in_values=quoted
        ),
        pyarrow.csv.ConvertOptions(column_types=types),
    )
    columns = table.columns
    del table  # So that each column is freed as its trimmed copy is made.

    def trim(column: int) -> None:
        whole = columns[column].combine_chunks()
        columns[column] = whole if has_only(whole, "!", "~") else pc.utf8_trim_whitespace(whole)

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list(threads.map(trim, range(width)))
    return list(columns)


def _tidied(header: _Header, content: bytes, findings: Findings) -> bytes:
    """The rows of an irregular file as regular CSV. Those that do not fit are named."""
    text, uneven, width = io.StringIO(), [], len(header.cells)
    writer = csv.writer(text)
    for line, cells in header.rows(content):
        if header.fits(cells):
            writer.writerow(cells[:width] + [""] * (width - len(cells)))
        else:
            uneven.append(f"line {line} has {counted(len(cells), 'cell')}")
    if uneven:
        commas = " Numbers with commas need quotes." if header.delimiter == "," else ""
        commas += "" if text.tell() else " Or the header lacks a name for the first column."
        findings.refuse(
            f"{header.path} has {counted(len(uneven), 'row')} without the {header.width} cells "
            f"of the header in line {header.line}. Mend or remove each.{commas}",
            uneven,
        )
    return text.getvalue().encode() or b"\n"  # Arrow refuses a file without a line.


def _find_header(path: Path, content: bytes, expected: Sequence[str], delimiters: str) -> _Header:
    """The first row with the expected names, or else the likeliest one."""
    wanted = set(map(plain_name, expected))
    stated = re.match(r'(?i)"?sep=([^\r\n])', next(_lines(content), ""))
    best, best_score = None, (-1, False, 0)
    for delimiter in stated[1] if stated else delimiters:
        with suppress(InputError):  # Under the wrong delimiter, a line may be too long for a cell.
            for line, cells in itertools.islice(_rows(path, content, delimiter), HEADER_ROWS):
                names = {plain_name(cell) for cell in cells} - {""}
                found, words = len(wanted & names), sum(not is_value(name) for name in names)
                score = found, len(cells) > 1, words
                if names and score > best_score and not (stated and line == 1):
                    best, best_score = _Header(path, delimiter, line, cells), score
                if found == len(wanted) and words > len(wanted):
                    break
    if best is None:
        raise InputError(f"{path} is empty, or is no table.")
    return best


def _check_rows_above(header: _Header, content: bytes, findings: Findings) -> None:
    """A title or a note does not fill the table's width. An example does."""
    rows = _rows(header.path, content, header.delimiter)
    above = itertools.takewhile(lambda row: row[0] < header.line, rows)
    named = sum(bool(cell.strip()) for cell in header.cells)
    full = [(line, cells) for line, cells in above if sum(map(bool, cells)) >= max(named, 2)]
    if lines := [f"line {line}" for line, cells in full if any(map(is_value, cells))]:
        findings.refuse(
            f"{header.path} has rows that look like examples above its header in line "
            f"{header.line}. Move the header to the top, or remove them.",
            lines,
        )
    elif full:
        what = f"{counted(len(full), 'full row')} above the header left out"
        findings.mend(header.path, what, [f"line {line}" for line, _ in full])


def _rows(
    path: Path, content: bytes, delimiter: str, skip: int = 0, quoting: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row and its first line. Below a skipped header, quotes must pair up."""
    lines, line = _lines(content, skip), skip + 1
    quote = '"' if quoting else None
    reader = csv.reader(
        lines, delimiter=delimiter, skipinitialspace=True, strict=skip > 0, quotechar=quote
    )
    try:
        for cells in reader:
            yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line} is not valid CSV ({error}). Look for a stray quote."
        ) from error


def _lines(content: bytes, start: int = 0, stop: int | None = None) -> Iterator[str]:
    return itertools.islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), start, stop)


def is_value(cell: str) -> bool:
    """A number or an image's path, which few columns are called."""
    number = re.fullmatch(r"[+-]?[\d.,]+([eE][+-]?\d+)?", cell.strip())
    return number is not None or PurePath(cell).suffix.lower() in SUFFIXES
