"""New texts, from a table or a list, as the features that the network was trained on."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pandas.api.extensions import ExtensionArray
from torch import Tensor

from casn.data.images.feature_cache import embed
from casn.data.open import is_table
from casn.data.problems import Findings, listed
from casn.data.tables.columns import TableFile
from casn.data.tables.csv import Expected
from casn.data.tables.reader import open_table, read_texts
from casn.errors import InputError
from casn.inference.signature import Signature
from casn.inference.tabular import FrameTable, find_column
from casn.models.text import TextBackbone

TAKES = "Give the path of a table, a DataFrame, or a list of strings."


class Texts:
    """Read by the rules of training, and embedded batch by batch."""

    def __init__(
        self, inputs: object, signature: Signature, backbone: TextBackbone, precision: str
    ) -> None:
        self.backbone, self.precision, findings = backbone, precision, Findings()
        wanted = signature.text_column or "text"
        try:
            if isinstance(inputs, str | os.PathLike):
                table = _table_at(inputs, Expected([*signature.answers, wanted]), findings)
            else:
                table = _in_memory(inputs, wanted)
            self.texts = read_texts(table, _column(table, wanted), findings)
        except OSError as error:
            raise InputError(f"{inputs} cannot be read ({error.strerror or error}).") from error
        findings.deliver()
        if not self.texts:
            raise InputError(f"The input has no texts. {TAKES}")
        rows = pd.RangeIndex(1, len(self.texts) + 1, name="row")
        self.index = table.frame.index if isinstance(table, FrameTable) else rows
        self.place, self.table = table.place, table

    def batches(self, size: int) -> Iterator[tuple[list[int], Tensor]]:
        for start in range(0, len(self.texts), size):
            features = embed(self.backbone, self.texts[start : start + size], self.precision)
            yield list(range(start, start + len(features))), torch.from_numpy(features)

    def report(self, findings: Findings, strict: bool) -> None:
        if cut := self.backbone.cut_short(self.texts):
            note = self.backbone.describe_cut(len(cut), len(self.texts))
            findings.warn(f"{note}.", [self.place(row) for row in cut])


def _table_at(given: str | os.PathLike[str], expected: Expected, findings: Findings) -> TableFile:
    # It may be a text, too long or odd for a path, at which pathlib would raise.
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    if not (os.path.isfile(path) and is_table(path)):  # noqa: PTH113
        raise InputError(
            f"This model takes texts, and {str(given)[:200]!r} is not the path of a table. {TAKES}"
        )
    return open_table(path, expected, findings)


def _in_memory(inputs: object, column: str) -> FrameTable:
    if isinstance(inputs, pd.DataFrame):
        return FrameTable(inputs)
    if isinstance(inputs, Sequence | np.ndarray | pd.Index | ExtensionArray):
        inputs = pd.Series(list(inputs), dtype=object).rename_axis("row")
    if not isinstance(inputs, pd.Series):
        raise InputError(f"This model takes texts, not a {type(inputs).__name__}. {TAKES}")
    for row, cell in inputs.dropna().items():
        if not isinstance(cell, str):
            raise InputError(
                f"This model takes texts, and row {row} holds a {type(cell).__name__}. {TAKES}"
            )
    table = FrameTable(inputs.to_frame(column))
    table.path = Path("The input")
    return table


def _column(table: TableFile, wanted: str) -> int:
    if (found := find_column(table, wanted)) is None:
        raise InputError(
            f"{table.path} lacks the column {wanted}, on whose texts the model was trained. "
            f"It has {listed(table.names, 12)}. Add or rename it."
        )
    return found
