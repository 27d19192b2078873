"""`casn predict`. It imports its libraries when it runs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from casn.errors import InputError
from casn.signals import interruptible
from tune.cli.models import (
    AllowOutliers,
    Checkpoint,
    Decimal,
    Device,
    OtherBackbone,
    OwnAlgorithm,
    Precision,
    open_model,
    to_csv,
)

app = typer.Typer()


@app.command()
def predict(
    checkpoint: Checkpoint,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="A folder of images, a table, or image files."),
    ],
    probabilities: Annotated[
        bool,
        typer.Option(
            "--probabilities",
            metavar="",
            help="Add a column p:CLASS with the probability of each class.",
        ),
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Copy this column of the table to the output, such as an id. Repeatable.",
        ),
    ] = None,
    algorithm: OwnAlgorithm = None,
    backbone: OtherBackbone = None,
    precision: Precision = "auto",
    device: Device = "auto",
    decimal: Decimal = None,
    allow_outliers: AllowOutliers = False,
) -> None:
    """Label images, or a table's rows or texts, and print the labels as CSV."""
    with interruptible(), redirect_stdout(sys.stderr):
        from casn.data.open import table_files

        whole = [
            one
            for one in inputs
            if one.is_dir() or table_files(one) or one.suffix.lower() == ".npz"
        ]
        if whole and len(inputs) > 1:
            raise InputError(
                f"Give one folder or table, or several image files. {whole[0]} came with others."
            )
        model, _ = open_model(checkpoint, algorithm, backbone, precision, device, allow_outliers)
        frame = model.predict(
            inputs if len(inputs) > 1 else inputs[0],
            decimal=decimal,
            probabilities=probabilities,
            keep=keep or (),
        )
    # The columns p:CLASS keep all their digits, since rounding would tie the surest examples.
    frame["probability"] = frame["probability"].map("{:.6f}".format, na_action="ignore")
    sys.stdout.buffer.write(to_csv([frame.index.name, *frame], frame.itertuples(name=None)))
    sys.stdout.flush()
    raise typer.Exit(int(frame["label"].isna().any()))
