"""A checkpoint as an MLflow pyfunc model, which takes raw rows, images or texts."""

import contextlib
import functools
import io
import tempfile
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

from casn._shadowing import ROOT
from casn._version import __version__
from casn.data.tables.images import pattern_fields
from casn.files import new_output, write_atomically
from casn.inference.checkpoint import Header, read_checkpoint

LOADER = "casn_pyfunc"
LOADER_SOURCE = '''"""Loads a CaSN model, with the copy of the package beside this file unless one is installed."""

import importlib.util
import os
import sys


def _load_pyfunc(path, model_config):
    if importlib.util.find_spec("casn") is None:
        sys.path.append(os.path.join(os.path.dirname(__file__), "casn.zip"))
    from casn.inference.serving import Served

    return Served(path, **model_config)
'''  # noqa: E501
LIBRARIES = (
    "mlflow", "charset-normalizer", "numpy", "pandas", "pillow", "pyarrow", "requests",
    "safetensors", "torch",
)  # fmt: skip
BACKBONE_LIBRARIES = ("huggingface-hub", "imagecodecs", "timm", "torchvision", "transformers")


def save_model(
    checkpoint: Path,
    output: Path,
    *,
    algorithm: str | None = None,
    backbone: str | None = None,
    files: Mapping[str, bytes] | None = None,
    link: bool = False,
    allow_outliers: bool = False,
) -> None:
    """Write the folder `output`, which must be new or empty, whole or not at all.

    `algorithm` and `backbone` name a user's own code as `module:name`, and `files` has its modules
    by their paths. Without them, whoever loads the model gives those two in `model_config`.
    `link` saves disk space, and is for a checkpoint that nobody will write over.
    """
    header = read_checkpoint(checkpoint).header
    libraries = LIBRARIES + (BACKBONE_LIBRARIES if header.backbone else ())
    libraries += ("scikit-learn",) * (header.takes_texts and not header.backbone)
    config: dict[str, object] = {
        "algorithm": algorithm,
        "backbone": backbone,
        "device": "auto",
        "precision": "auto",
    }
    config |= {"allow_outliers": allow_outliers}
    code = {**(files or {}), f"{LOADER}.py": LOADER_SOURCE.encode(), "casn.zip": _package()}
    with new_output(output, folder=True) as folder, tempfile.TemporaryDirectory() as scratch:
        for name, content in code.items():
            write_atomically(Path(scratch, name), content, durable=False)
        mlflow.pyfunc.save_model(
            folder,
            LOADER,
            data_path=checkpoint,
            code_paths=list(Path(scratch).iterdir()),
            # As `signature`, it would bring a warning that there is no example of the user's data.
            mlflow_model=Model(signature=ModelSignature(_inputs(header), _outputs(header))),
            metadata={key: getattr(header, key) for key in ("row", "classes", "train_domains")}
            | {"casn_version": __version__},
            model_config=config,
            pip_requirements=list(map(_pinned, libraries)),
            uv_project_path=scratch,  # Else the working folder's uv.lock would replace those.
        )
        if link:
            with contextlib.suppress(OSError):  # Another disk, or one without links.
                (folder / "link").hardlink_to(checkpoint.resolve())
                (folder / "link").replace(folder / "data" / checkpoint.name)


def _inputs(header: Header) -> Schema:
    """Columns are of any type, and our reader checks them.

    pandas reads one column as integers, floats or objects by where a file has gaps, and MLflow
    converts none of these to another.
    """
    signature = header.signature
    if header.takes_texts:
        names = list(signature.texts)
    elif signature.takes_images:  # Either the pattern's columns or the images themselves.
        fields = pattern_fields(signature.image_path) if signature.image_path else ()
        names = list(dict.fromkeys([*fields, signature.image_column or "image", "image"]))
        return Schema([ColSpec(AnyType(), name, required=len(names) == 1) for name in names])
    elif not (names := list(signature.columns)):
        return Schema([TensorSpec(np.dtype(np.float32), (-1, *signature.shape))])
    return Schema([ColSpec(AnyType(), name) for name in names])


def _outputs(header: Header) -> Schema:
    numbers = ["probability", *(f"p:{name}" for name in header.classes)]
    kind = {"int": "long", "float": "double", "bool": "boolean", "str": "string"}[header.label_type]
    return Schema([ColSpec(kind, "label"), *(ColSpec("double", name) for name in numbers)])


@functools.cache
def _pinned(library: str) -> str:
    """PyPI has no local versions, such as +cpu."""
    return f"{library}=={metadata.version(library).partition('+')[0]}"


@functools.cache
def _package() -> bytes:
    """Our own code travels with the model, since the name casn on PyPI need not be ours."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted((ROOT / "casn").rglob("*.py")):
            archive.write(file, file.relative_to(ROOT))
    return content.getvalue()
