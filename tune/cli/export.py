"""`casn export`. It imports its libraries when it runs."""

import importlib.util
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from casn.errors import InputError
from casn.files import check_new
from casn.signals import interruptible
from tune.cli.models import AllowOutliers, Checkpoint, OtherBackbone, OwnAlgorithm, open_model

ONNX_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")
app = typer.Typer()


class Format(StrEnum):
    ONNX = "onnx"
    MLFLOW = "mlflow"


@app.command()
def export(
    checkpoint: Checkpoint,
    to: Annotated[
        Format,
        typer.Option(metavar="|".join(Format), case_sensitive=False, help="The format to write."),
    ],
    output: Annotated[
        Path, typer.Option(metavar="PATH", help="A new file for ONNX, or a new folder for MLflow.")
    ],
    algorithm: OwnAlgorithm = None,
    backbone: OtherBackbone = None,
    allow_outliers: AllowOutliers = False,
) -> None:
    """Write a model to deploy, which runs without CaSN installed."""
    with interruptible(), redirect_stdout(sys.stderr):
        check_new(output, folder=to is Format.MLFLOW)
        write = _to_onnx if to is Format.ONNX else _to_mlflow
        remarks = write(checkpoint, output, algorithm, backbone, allow_outliers)
    print(f"Wrote {output}. {remarks}")


def _to_onnx(
    checkpoint: Path,
    output: Path,
    algorithm: str | None,
    backbone: str | None,
    allow_outliers: bool,
) -> str:
    if absent := [name for name in ONNX_LIBRARIES if not importlib.util.find_spec(name)]:
        raise InputError(
            f"ONNX needs the extra casn[onnx], and {absent[0]} is not installed. "
            f"Run: pip install {' '.join(ONNX_LIBRARIES)}"
        )
    from tune.export.onnx_model import save_onnx

    model, _ = open_model(checkpoint, algorithm, backbone, "fp32", "cpu", allow_outliers)
    remarks = (
        "On made-up examples under onnxruntime, the largest difference from the model's "
        f"probabilities was {save_onnx(model, output):.1e}."
    )
    if model.header.backbone and model.header.precision == "bf16":
        remarks += " It runs in fp32, as `casn predict --precision fp32` does. Training used bf16."
    return remarks


def _to_mlflow(
    checkpoint: Path,
    output: Path,
    algorithm: str | None,
    backbone: str | None,
    allow_outliers: bool,
) -> str:
    from casn.models.convnets import SMALL_NETWORKS
    from tune.export.mlflow_model import save_model

    model, own = open_model(checkpoint, algorithm, backbone, "fp32", "cpu", allow_outliers)
    save_model(checkpoint, output, **vars(own), allow_outliers=allow_outliers)
    name = own.backbone or (model.header.backbone or {}).get("name")
    needs = f" That needs the backbone {name}." if name and name not in SMALL_NETWORKS else ""
    return f"Load it with mlflow.pyfunc.load_model.{needs}"
