"""A model as MLflow's pyfunc flavour calls it. Saved models import `Served` by this name."""

import base64
import pkgutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from casn.errors import InputError, first_line
from casn.inference.loading import load_model
from casn.models.names import names_function

SHORTEST_BASE64 = 64
"""Shorter text is a path, even if it is also base64."""


class Served:
    """The arguments are the keys of MLflow's `model_config`."""

    def __init__(self, checkpoint: str, *, algorithm: Any, backbone: Any, **options: Any) -> None:
        own = isinstance(backbone, str) and names_function(backbone)
        try:
            self.model = load_model(
                checkpoint,
                algorithm=_imported(algorithm) if isinstance(algorithm, str) else algorithm,
                backbone=_imported(backbone) if own else backbone,
                **options,
            )
        except InputError as error:
            raise InputError(
                f"{error} In MLflow, `algorithm` and `backbone` are keys of `model_config`, and "
                "take the object or module:name."
            ) from error

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        if len(self.model.input_shape) == 1:
            return self.model.predict(model_input, probabilities=True)
        # Bytes would else be unpacked into the cache, which a server would fill.
        with tempfile.TemporaryDirectory() as folder:
            images = model_input.map(lambda cell: _unpacked(cell, folder))
            return self.model.predict(images, probabilities=True)


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name} cannot be imported ({first_line(error)}).") from error


def _unpacked(cell: Any, folder: str) -> Any:
    """An image's bytes, which JSON carries as base64, as a file. Anything else stays."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if isinstance(content, str) and len(content) >= SHORTEST_BASE64:
        with suppress(ValueError):
            decoded = base64.b64decode(content.replace("\n", ""), validate=True)
            content = content if _is_file(content) else decoded
    if not isinstance(content, bytes | bytearray):
        return cell
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(content)
    return file.name


def _is_file(text: str) -> bool:
    with suppress(OSError):  # Too long for a path.
        return Path(text).is_file()
    return False
