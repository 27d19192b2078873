"""Whatever a user hands to a model, as numbered examples."""

import math
import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from PIL import Image
from torch import Tensor

from casn.data.images.decode import SUFFIXES
from casn.data.images.folder import find_images
from casn.data.open import KINDS, table_files
from casn.data.problems import Findings, listed
from casn.data.tables.examples import read_texts
from casn.data.tables.images import image_files, pattern_fields, pattern_files
from casn.data.tables.npz import as_features, read_arrays
from casn.data.tables.read import read_table
from casn.data.tables.table import Table
from casn.errors import InputError
from casn.inference.images import Picture, Pictures, split_array
from casn.inference.preprocessor import Preprocessor
from casn.inference.rows import Features, Texts, table_features
from casn.inference.signature import Signature
from casn.models.text import TextBackbone

Inputs = (
    str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | pd.DataFrame | pd.Series
    | Sequence[Any]
)  # fmt: skip
Examples = Features | Pictures | Texts


def read_inputs(
    inputs: Inputs,
    preprocessor: Preprocessor,
    decimal: str | None,
    findings: Findings,
    extras: Sequence[str] = (),
) -> Examples:
    """Problems are raised, and warnings logged, before any example is labelled."""
    signature, frozen = preprocessor.signature, preprocessor.frozen
    try:
        if first := isinstance(inputs, str | os.PathLike):
            given = _from_path(os.fspath(inputs), signature, decimal, findings)
        else:
            given = _from_memory(inputs, signature)
        examples: Examples
        if signature.takes_images:
            examples = _pictures(given, signature, first)
        elif signature.texts:
            assert frozen is None or isinstance(frozen, TextBackbone)
            table = _text_table(given, signature)
            texts = read_texts(table, signature.texts, findings)
            examples = Texts(texts, table.frame.index, table, frozen, preprocessor.precision)
        else:
            # A tensor that fits is what `preprocess` returns, and so is encoded already.
            ready = isinstance(inputs, Tensor) and inputs.shape[1:] == signature.shape
            if signature.columns and not (ready or isinstance(given, Table)):
                given = _named(given, signature, first)
            if isinstance(given, Table):
                examples = table_features(given, signature, decimal, extras, findings)
            else:
                examples = _array_features(given, signature, first)
        findings.deliver()
    except InputError as error:  # The readers name a setting by its key in the spec.
        raise InputError(str(error).replace("`data.decimal`", "`decimal` (--decimal)")) from None
    except OSError as error:
        where = error.filename or "The input"
        raise InputError(f"{where} cannot be read ({error.strerror or error}).") from error
    return examples


def _from_path(given: str, signature: Signature, decimal: str | None, findings: Findings) -> Any:
    """A table, an array or a list of files."""
    # It may be a text, too long or odd for a path, at which pathlib would raise.
    if not os.path.exists(path := Path(os.path.expanduser(given))):  # noqa: PTH110, PTH111
        fix = "a list of texts" if signature.texts else "an image, a folder"
        raise InputError(f"{given[:200]} does not exist. Give {fix} or a table ({KINDS}).")
    if files := table_files(path):
        names = [*signature.columns] or [*signature.answers, *signature.texts]
        if signature.takes_images:
            names += pattern_fields(
                signature.image_path or f"{{{signature.image_column or 'image'}}}"
            )
        return read_table(path, files, names, decimal, findings, signature.answers[1])
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet. Save the sheet as CSV or .xlsx.")
    if not path.is_dir():
        return read_arrays(path, ())[0] if path.suffix.lower() == ".npz" else [path]
    found = Findings()
    files = [path.joinpath(*parts) for parts in find_images(path, found, math.inf)]
    findings.warnings += found.problems + found.warnings  # The rest can still be labelled.
    if not files:
        findings.deliver()
        raise InputError(f"{path} holds no tables or images ({' '.join(sorted(SUFFIXES))}).")
    return files


def _from_memory(inputs: Any, signature: Signature) -> Any:
    """A table, an array, or else a list or Series."""
    if isinstance(inputs, pd.Series) and not (signature.takes_images or signature.texts):
        # A column of vectors, or else one row, whose index has the features' names.
        vectors = len(inputs) and np.ndim(inputs.iloc[0])
        inputs = inputs.to_frame() if vectors else pd.DataFrame([inputs.to_dict()], [inputs.name])
    if isinstance(inputs, pd.DataFrame):
        if inputs.empty:
            raise InputError("The DataFrame is empty.")
        return Table.of(inputs, in_memory=True)
    if isinstance(inputs, Tensor) or (
        isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiub"
    ):
        return _as_array(inputs)
    inputs = [inputs] if isinstance(inputs, Image.Image) else inputs
    many = isinstance(inputs, Sequence | np.ndarray | pd.Series | pd.Index | ExtensionArray)
    if not many or isinstance(inputs, bytes) or not len(inputs):
        raise InputError(
            f"The input, of type {type(inputs).__name__}, has no examples. Give a path, a PIL "
            "image, a list of examples, an array or a DataFrame."
        )
    if all(isinstance(item, pd.Series | dict) or hasattr(item, "_fields") for item in inputs):
        return _from_memory(pd.DataFrame(list(inputs)), signature)  # Rows with names.
    return inputs if isinstance(inputs, pd.Series) else list(inputs)


def _text_table(given: Any, signature: Signature) -> Table:
    if isinstance(given, Table):
        return given
    texts = given if isinstance(given, pd.Series) else pd.Series([*given], _rows(given, 0), object)
    for row, cell in texts.dropna().items():
        if not isinstance(cell, str) or signature.texts[1:]:
            raise InputError(
                f"This model takes texts from {listed(signature.texts)}, and row {row} holds a "
                f"{type(cell).__name__}. Give a table's path, a DataFrame, or for one column a "
                "list of strings."
            )
    return Table.of(texts.to_frame(signature.texts[0]), "The input")


def _named(given: Any, signature: Signature, first: int) -> Any:
    """Rows without names as a table, unless their numbers can go to the model as they are."""
    names = list(signature.columns)
    if not (signature.encoders or signature.units) or isinstance(given[0], Path | Image.Image):
        return given
    array = np.atleast_2d(given if isinstance(given, np.ndarray) else np.array(given, object))
    if array.shape[1:] != (len(names),):
        raise InputError(
            f"The input has the shape {array.shape}, and the model takes rows of {len(names):,} "
            "columns as the table of training had them. Give a DataFrame or a table's path."
        )
    return Table.of(pd.DataFrame(array, _rows(array, first), names), "The input", in_memory=True)


def _array_features(given: Any, signature: Signature, first: int) -> Features:
    if isinstance(given, list) and isinstance(given[0], str | os.PathLike | Image.Image):
        raise InputError(
            f"This model was trained on a table, and cannot take images or paths. Give one "
            f"table ({KINDS}) with the same features."
        )
    x = as_features("The input", np.atleast_2d(_as_array(given)))
    if x.shape[1] != signature.shape[0]:
        raise InputError(
            f"The input has {x.shape[1]:,} features in a row, and the model takes "
            f"{signature.shape[0]:,}. Give those of training, in their order."
        )
    return Features(x, _rows(x, first), signature.feature_names)


def _pictures(given: Any, signature: Signature, first: int) -> Pictures:
    shape, pixel_range = signature.shape, signature.pixel_range
    table, index, places = None, getattr(given, "index", None), list[str]()
    if isinstance(given, Table):
        table, index = given, given.frame.index
        given, places = _pictures_in(table, signature)
    elif isinstance(given, np.ndarray):
        if first and given.ndim == 2:
            raise InputError("This model takes images, and the file holds features.")
        given = split_array(given, shape, single=False, pixel_range=pixel_range)
        index = _rows(given, first)
        return Pictures(given, index, [f"row {row}" for row in index], shape, pixel_range)
    pictures: list[Picture] = []
    for row, item in enumerate(given):
        if item is None or isinstance(item, float) or item is pd.NA:
            raise InputError(f"Row {row} holds {item}, which is no image. Remove that row.")
        if isinstance(item, str | os.PathLike):
            pictures.append(Path(item).expanduser())
        elif isinstance(item, Image.Image):
            pictures.append(item)
        else:
            pictures += split_array(_as_array(item), shape, single=True, pixel_range=pixel_range)
    places = places or [
        str(p) if isinstance(p, Path) else f"row {i}" for i, p in enumerate(pictures)
    ]
    if not isinstance(index, pd.Index):
        files = all(isinstance(one, Path) for one in pictures)
        index = pd.Index(places, dtype=object, name="file") if files else _rows(pictures, 0)
    return Pictures(pictures, index, places, shape, pixel_range, table)


def _pictures_in(table: Table, signature: Signature) -> tuple[Sequence[Any], list[str]]:
    """And what messages call them, if they are files."""
    found, pattern = [*filter(table.holds_images, table.names)], signature.image_path
    if pattern and (all(map(table.find, pattern_fields(pattern))) or not found):
        return pattern_files(table, pattern)
    for name in (name for name in table.names if PurePath(name).suffix.lower() in SUFFIXES):
        raise InputError(f"{table.path} begins with {name}. Add a header, such as `image`.")
    # By its name first: the cell that `holds_images` looks at may be empty or lack a suffix.
    wanted = signature.image_column or "image"
    if len(found := table.alike(wanted) or table.alike("image") or found) != 1:
        raise InputError(
            f"This model takes images, and {table.path} has {'several' if found else 'no'} columns "
            f"of images or their paths ({listed(found or table.names)}). Call one {wanted}."
        )
    cells = list(table.values(found[0])) if table.in_memory else []
    if any(isinstance(cell, Image.Image | os.PathLike | np.ndarray) for cell in cells):
        return cells, []
    return image_files(table, found[0])


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
        return np.asarray(values.numpy())
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError("The input's rows differ in length. Give each the same.") from error


def _rows(examples: Any, first: int) -> pd.Index:
    """A file's rows count from 1, and those in memory from 0."""
    return pd.RangeIndex(int(first), first + len(examples), name="row")
