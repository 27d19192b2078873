"""What `casn predict`, `evaluate` and `export` share: loading a model, and writing CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from casn.errors import InputError, with_full_stop
from casn.models.names import names_function

if TYPE_CHECKING:
    from casn.inference.model import Model

Checkpoint = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A trained model's .safetensors file.")
]
OwnAlgorithm = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.py:Class",
        help="The algorithm's class, if the model was trained with one of your own.",
    ),
]
OtherBackbone = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|PATH",
        help="Where to find the model's backbone, if it has moved, or FILE.py:function if it"
        " is your own.",
    ),
]
Precision = Annotated[
    str,
    typer.Option(
        metavar="auto|fp32|bf16",
        help="The precision of the backbone. auto is that of training, if this hardware has it.",
    ),
]
Device = Annotated[
    str,
    typer.Option(
        metavar="auto|cpu|cuda:N",
        help="Where the model runs. auto is a GPU if the model has a backbone and fits there.",
    ),
]
AllowOutliers = Annotated[
    bool,
    typer.Option(
        "--allow-outliers",
        metavar="",
        help="Label a table's rows even if a value lies far outside those of training.",
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        metavar="MARK", help="A CSV table's decimal mark, a point or a comma, if that is in doubt."
    ),
]


@dataclass
class OwnCode:
    """What the user gave beside the checkpoint, as another process can import it from `files`."""

    algorithm: str | None = None
    backbone: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)


def open_model(
    checkpoint: Path,
    algorithm: str | None,
    backbone: str | None,
    precision: str,
    device: str,
    allow_outliers: bool,
) -> "tuple[Model, OwnCode]":
    from casn.algorithms.base import Algorithm
    from casn.inference.loading import load_model
    from tune.search.rows import load_entry
    from tune.spec.plugins import user_function

    own, code, function = OwnCode(backbone=backbone), None, None
    if algorithm:
        try:
            code = load_entry(algorithm, [Path.cwd()])[0]
        except ValueError as error:
            raise _wrong("--algorithm", algorithm, error) from None
        own.algorithm = f"{code.algorithm.__module__}:{code.algorithm.__qualname__}"
        own.files |= code.files
    with ExitStack() as imports:  # The function can import its neighbours until this ends.
        if backbone and Path(backbone).exists():
            own.backbone = str(Path(backbone).absolute())
        elif backbone and names_function(backbone):
            try:
                function = imports.enter_context(user_function(backbone, [Path.cwd()]))
            except ValueError as error:
                raise _wrong("--backbone", backbone, error) from None
        model = load_model(
            checkpoint,
            algorithm=cast(type[Algorithm], code.algorithm) if code else None,
            backbone=function.function if function else backbone,
            device=device.lower(),
            precision=precision.lower(),
            allow_outliers=allow_outliers,
        )
        if function:
            own.backbone = f"{function.module}:{function.name}"
            own.files |= function.files()
    return model, own


def to_csv(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> bytes:
    """In UTF-8 whatever the terminal, and a file's name need not be valid in it."""
    import pandas as pd

    from analysis.tables.text import no_formula

    def shown(cell: Any) -> str:
        if pd.isna(cell) is True:
            return ""
        if isinstance(cell, int | float):
            return str(cell)
        # The writer does not quote a lone carriage return, which would then end the row.
        return no_formula(re.sub(r"\r(?!\n)", "\n", str(cell)))

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(shown, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8", "backslashreplace")


def _wrong(option: str, entry: str, error: ValueError) -> InputError:
    return InputError(f"{option} is {entry}, but {with_full_stop(error)}")
