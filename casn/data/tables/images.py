"""A table's column of images as files on disk."""

import glob
import hashlib
import string
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from casn.data.images.decode import SUFFIXES
from casn.data.tables.table import Table, as_text, shown
from casn.errors import InputError
from casn.files import cache_root, write_atomically


def image_files(table: Table, column: str) -> tuple[list[Path], list[str]]:
    """Each row's file, and what messages call it."""
    files, names = [], []
    for place, cell in zip(table.places, table.values(column), strict=False):  # type: ignore[call-overload]
        content, name = split_image_cell(cell)
        if content is None and name is None:
            raise InputError(
                f"{table.path}, {place}: the column {column} holds neither a path nor an image's "
                "bytes. Check `data.image_column`."
            )
        name = (name or "").strip()
        # An empty cell becomes an empty file, which is then reported with the damaged ones.
        files.append(_locate(table, name) if content is None and name else _unpack(content))
        names.append(f"{place}: {name}" if name else place)
    return files, names


def pattern_files(table: Table, pattern: str) -> tuple[list[Path], list[str]]:
    """As `image_files`, for paths that a pattern makes of columns."""
    pieces = list(string.Formatter().parse(pattern))
    filled = [
        _formatted(table, table.need(name, "The images' paths are made from it."), spec or "")
        for _, name, spec, _ in pieces
        if name
    ]
    names = [
        "".join(piece[0] + cell for piece, cell in zip(pieces, (*cells, ""), strict=False))
        for cells in zip(*filled, strict=True)
    ]
    places = [f"{table.places[row]}: {name}" for row, name in enumerate(names)]
    return [_locate(table, name) for name in names], places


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


def file_names(table: Table, files: Sequence[Path]) -> tuple[str, ...]:
    """The paths as the table gives them. It gives none if it holds the images themselves."""
    unpacked, root = _unpacked_folder(), _locate(table, "")
    if any(file.is_relative_to(unpacked) for file in files):
        return ()
    return tuple((f.relative_to(root) if f.is_relative_to(root) else f).as_posix() for f in files)


def _formatted(table: Table, column: str, spec: str) -> list[str]:
    """A spec such as 03 restores the zeros that a spreadsheet has dropped."""
    cells = []
    for row, cell in enumerate(map(as_text, table.values(column))):
        try:
            cells.append(format(int(cell), spec) if spec else cell)
        except ValueError:
            raise InputError(
                f"{table.path}, {table.places[row]}: the format :{spec} in `data.image_path` does "
                f"not fit {shown(cell)}. Use one for whole numbers, such as :03, or none."
            ) from None
    return cells


def find_pattern(table: Table, column: str) -> str | None:
    """If the first row's image lies in just one place near the table."""
    name, root = as_text(next(table.values(column))).replace("\\", "/"), _locate(table, "")
    if not name or Path(name).is_absolute():
        return None
    patterns = {
        f"{before}{{{column}}}{after}"
        for folders in ("", "*/", "*/*/")
        for found in root.glob(f"{folders}{glob.escape(name)}*")
        for before, _, after in [found.relative_to(root).as_posix().rpartition(name)]
        if not after or after.lower() in SUFFIXES
    }
    return patterns.pop() if len(patterns) == 1 else None


def split_image_cell(cell: Any) -> tuple[bytes | None, str | None]:
    """The bytes and the path, from either one or from Hugging Face's struct of both."""
    cell = str(cell) if isinstance(cell, Path) else cell
    content, name = (
        (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
    )
    if content is None and name is None:
        return b"", None
    return content if isinstance(content, bytes) else None, name if isinstance(name, str) else None


def _locate(table: Table, name: str) -> Path:
    """A table from Windows has backslashes."""
    return table.path.parent / name.replace("\\", "/")


def _unpacked_folder() -> Path:
    return cache_root() / "images" / "unpacked"


def _unpack(content: bytes | None) -> Path:
    """Workers and threads then read an image alone, and none holds the table in memory."""
    content = content or b""
    name = hashlib.sha256(content).hexdigest()[:32]
    path = _unpacked_folder() / name[:2] / name
    with suppress(OSError):
        if path.read_bytes() == content:
            return path
    # No fsync, which would take most of the time: the comparison above finds a torn file.
    try:
        write_atomically(path, content, durable=False)
    except OSError as error:
        raise InputError(
            f"The table's images cannot be unpacked into {cache_root()} ({error.strerror}). "
            "Set CASN_CACHE to another folder."
        ) from error
    return path
