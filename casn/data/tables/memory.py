"""A DataFrame or an array as a table to train on."""

from typing import Any

import numpy as np
import pandas as pd

from casn.data.options import DataOptions
from casn.data.tables.table import Table
from casn.errors import InputError


def frame_table(frame: pd.DataFrame) -> Table:
    """An index that has a name may be the domain or a group, as in a Parquet file."""
    index = [str(name) for name in frame.index.names if name and name not in frame]
    levels = {name: frame.index.get_level_values(name) for name in index}
    return Table.of(frame.assign(**levels), row_names=index)


def name_of_column(values: Any) -> Any:
    """That of a Series or of a DataFrame's one column, and else None."""
    names = values.columns if isinstance(values, pd.DataFrame) else [getattr(values, "name", None)]
    return next(iter(names), None)


def with_answers(x: Any, y: Any, groups: Any, options: DataOptions) -> tuple[Any, DataOptions]:
    """A DataFrame with `y` and `groups` as further columns, and the options that name them.

    A Series keeps its name. If `x` has that very column, it is no feature any more.
    """
    frame, groups = pd.DataFrame(x), np.full(len(x), "all") if groups is None else groups
    for key, name, values in (("label_column", "label", y), ("domain_column", "domain", groups)):
        if np.shape(values) not in ((len(frame),), (len(frame), 1)):
            raise InputError(f"Give one {name} for each of the {len(frame):,} rows.")
        own = name_of_column(values)
        twin = name if own is None else own
        if twin in frame and pd.Index(np.ravel(frame[twin])).equals(pd.Index(np.ravel(values))):
            frame = frame.drop(columns=[twin])
        name = own if isinstance(own, str) else name
        while name.strip().lower() in (str(column).strip().lower() for column in frame):
            name += "_"
        frame = frame.assign(**{name: np.ravel(values)})
        options = DataOptions.of(vars(options) | {key: name})
    return frame, options
