"""A DataFrame as a spec's `dataset`."""

from pathlib import Path
from typing import Any

import pandas as pd

from analysis.record.reader import FRAME
from casn.data.tables.table import Table
from casn.errors import InputError


def take_frame(settings: dict[str, Any]) -> pd.DataFrame:
    """A copy that Parquet can hold. In its place, `dataset` gets the name of that file.

    Paths of images become absolute, as the file will lie in the sweep folder.
    """
    frame, settings["dataset"], data = settings["dataset"], FRAME, settings.get("data")
    if frame.empty:
        raise InputError("The DataFrame is empty.")
    if isinstance(data, dict) and isinstance(data.get("image_path"), str):
        data["image_path"] = str(Path(data["image_path"]).absolute())
    table = Table.of(frame)
    columns = {name: table.column(name) for name in table.names}
    for name, cells in columns.items():
        if table.holds_images(name) and isinstance(cells.iloc[0], str | Path):
            columns[name] = cells.map(lambda one: str(Path(one).absolute()), na_action="ignore")
        elif cells.dtype == object:
            columns[name] = table.cells(name).to_pandas().set_axis(frame.index)
    return pd.DataFrame(columns)
