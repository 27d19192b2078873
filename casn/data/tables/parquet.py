"""Parquet files, as pandas and Hugging Face's `datasets` write them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from casn.data.tables.table import Table, frame_of, numbered
from casn.errors import InputError, first_line

WRITERS = b"pandas", b"huggingface"


def read_parquet(path: Path) -> Table:
    with _opened(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        images = [field.name for field in schema if _is_image(field.type)]
        read = file.read([name for name in schema.names if name not in images] if images else None)
        about = {key: json.loads((schema.metadata or {}).get(key, "{}")) for key in WRITERS}
    names, columns = read.column_names + images, read.columns + [pa.nulls(rows)] * len(images)
    features = _look_up(about[b"huggingface"], "info", "features")
    meanings = {name: _look_up(features, name, "names") for name in names}
    meanings = {
        name: list(map(str, one)) for name, one in meanings.items() if isinstance(one, list)
    }
    index = _look_up(about[b"pandas"], "index_columns") or []
    kinds = _look_up(about[b"pandas"], "columns") or []
    return Table.of(
        frame_of(names, columns),
        path,
        partial(numbered, "row", range(1, rows + 1)),
        row_names=[name for name in names if name in index or name.startswith("__index_level_")],
        codes=[*meanings, *(c["name"] for c in kinds if c["pandas_type"] == "categorical")],
        meanings=meanings,
        streams={name: partial(_stream, path, name) for name in images},
    )


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _stream(path: Path, name: str) -> Iterator[Any]:
    with _opened(path) as file:
        for batch in file.iter_batches(64, columns=[name]):
            yield from batch.column(0).to_pylist()


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # Unbuffered, a whole row group of images would be read into memory at once.
    with path.open("rb") as source:
        try:
            yield pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(
                f"{path} is not a whole Parquet file ({first_line(error)}). Copy or save it again."
            ) from error


def _look_up(tree: Any, *keys: str) -> Any:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
