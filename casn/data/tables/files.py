"""The text of a table's file, which may be compressed or a workbook."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from pathlib import Path

from casn.data.charsets import decoded
from casn.errors import InputError, first_line

DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def table_name(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() in DECOMPRESS else path.stem


def read_text(path: Path) -> bytes:
    """In UTF-8."""
    content = path.read_bytes()
    if decompress := DECOMPRESS.get(path.suffix.lower()):
        try:
            content = decompress(content)
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise InputError(
                f"{path} is not a whole {path.suffix} file ({first_line(error)}). "
                "Copy or compress it again."
            ) from error
    match = decoded(content)
    text = str(match)
    # These three letters are the byte-order mark of a file that is damaged UTF-8.
    if match is None or "\0" in text or text.startswith("ï»¿"):
        fault = "has NUL bytes, so it is no" if b"\0" in content else "is no"
        raise InputError(f"{path} {fault} text in a known encoding. Save it again as CSV in UTF-8.")
    return content if match.encoding == "utf_8" and not match.bom else text.encode()


def read_sheets(path: Path) -> dict[str, bytes]:
    """Each visible sheet that has any cell, as CSV with a record for each row."""
    import openpyxl  # Other tables need not wait for it.

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are of styles.
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state too few rows.
                sheets[sheet.title] = list(sheet.values)
        except Exception as error:  # A damaged workbook raises nearly anything.
            raise InputError(
                f"{path} is not a whole .xlsx workbook ({first_line(error)}). "
                "Save it again without a password, or save the sheet as CSV."
            ) from error
    return {
        name: _as_csv(rows)
        for name, rows in sheets.items()
        if any(cell is not None for row in rows for cell in row)
    }


def uncomputed_formulas(path: Path, sheet: str) -> list[str]:
    """The cells whose formula has no result. A library that writes one saves nothing, or 0."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        parts = [name for name in archive.namelist() if name.endswith(".xml")]
        if not any(re.search(rb"<(\w+:)?f[\s>/]", archive.read(name)) for name in parts):
            return []
        settings = b"".join(archive.read(name) for name in parts if name.endswith("workbook.xml"))
    stand_ins = (None, 0) if re.search(rb'fullCalcOnLoad="(1|true)"', settings) else (None,)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        views = [
            openpyxl.load_workbook(file, read_only=True, data_only=results)[sheet]
            for results in (False, True)
        ]
        for view in views:
            view.reset_dimensions()
        return [
            written.coordinate
            for rows in zip(*(view.rows for view in views), strict=True)
            for written, saved in zip(*rows, strict=True)
            # The type str marks a result that is the empty text.
            if written.data_type == "f" and saved.data_type != "str" and saved.value in stand_ins
        ]


def _as_csv(rows: list[tuple[object, ...]]) -> bytes:
    text, width = io.StringIO(), max(map(len, rows))
    while all(cell is None for cell in rows[-1]):  # They only have a style.
        rows.pop()
    csv.writer(text).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return text.getvalue().encode()
