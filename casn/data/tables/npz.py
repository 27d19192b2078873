"""Feature tables in NumPy's .npz format, with the arrays x, y and domain."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from casn.data.dataset import FeatureTable
from casn.data.labels import NO_REGRESSION
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.tables.signs import follows, numbers_rows
from casn.errors import InputError, first_line


def read_npz(path: Path, options: DataOptions, findings: Findings) -> FeatureTable:
    if (subgroup := options.subgroup_column) in ("x", "y", "domain"):
        raise InputError(
            f"{path}: `data.subgroup_column` must name an array beside x, y and domain."
        )
    x, others = read_arrays(path, ["y", "domain", *filter(None, [subgroup])])
    x = as_features(path, x)
    if len(wrong := np.argwhere(~np.isfinite(x))):
        findings.refuse(
            f"{path} has {counted(len(wrong), 'value')} that no finite 32-bit number holds. Fill "
            "each or drop its row.",
            [f"x[{row}, {column}]" for row, column in wrong[:1000]],
        )
    (classes, y), (domains, domain) = _encode(others["y"]), _encode(others["domain"].astype(str))
    data = FeatureTable(
        name=path.stem,
        domains=domains,
        classes=classes,
        x=x,
        y=y,
        domain=domain,
        text_labels=others["y"].dtype.kind == "U",
        options=options,
    )
    whole = np.flatnonzero(~(x[:100] % 1).any(0)) if options.infer and not len(wrong) else ()
    for column in (c for c in whole if numbers_rows(x[:, c], data) and follows(x[:, c], y)):
        findings.refuse(
            f"{path}: x[:, {column}] numbers the rows, and gives their labels away. Remove it, or "
            "set `data.infer` to false if it is a measurement."
        )
    if subgroup:
        names, codes = _encode(others[subgroup])
        data = replace(data, subgroups=names, subgroup=codes)
    return data


def as_features(where: Path | str, x: np.ndarray) -> np.ndarray:
    """float32 (examples, features)."""
    if x.ndim != 2 or 0 in x.shape or x.dtype.kind not in "fiub":
        raise InputError(
            f"{where}: x must hold numbers in the shape (examples, features), "
            f"but holds {x.dtype} in the shape {x.shape}."
        )
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(x, dtype=np.float32)


def read_arrays(
    path: Path, needed: Sequence[str], optional: Sequence[str] = ()
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """x, and the other arrays, which have a name or a whole number for each of its rows."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Save it again with numpy.savez.")
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in ("x", *needed, *filter(archive.__contains__, optional)):
            if name not in archive:
                raise InputError(
                    f"{path} has no array {name}. It needs {listed(['x', *needed])}, "
                    f"and has {', '.join(archive) or 'none'}."
                )
            try:
                arrays[name] = archive[name]
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise InputError(
                    f"{path}: {name} cannot be read ({first_line(error)}). Save it again as "
                    "numbers or with .astype(str); Python objects are never unpickled."
                ) from error
    x = np.atleast_1d(arrays.pop("x"))
    return x, {name: _names(path, name, values, len(x)) for name, values in arrays.items()}


def _encode(values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    names, codes = np.unique(values, return_inverse=True)
    return tuple(map(str, names)), codes.astype(np.int64)


def _names(path: Path, name: str, values: np.ndarray, count: int) -> np.ndarray:
    if values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{path}: {name} must have one entry for each of x's {count} rows, "
            f"but has the shape {values.shape}."
        )
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f":
        wrong = np.flatnonzero(~np.isfinite(values) | (values != np.rint(values)))
        if len(wrong):
            raise InputError(
                f"{path}: {name}[{wrong[0]}] is {values[wrong[0]]}. Use names or whole numbers."
                + f" If it is an amount: {NO_REGRESSION}" * (name == "y")
            )
        return values.astype(np.int64)
    return values
