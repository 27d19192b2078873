"""`casn evaluate`. It imports its libraries when it runs."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from casn.files import check_new, new_output
from casn.metrics import ACCURACY, METRICS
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

if TYPE_CHECKING:
    from casn.inference.evaluation import EvaluationResult

WIDEST_MATRIX = 12
"""With more classes, this many of the commonest mistakes are listed instead."""
HEADINGS = {"f1": "F1", "auroc": "AUROC"}
app = typer.Typer()


@app.command()
def evaluate(
    checkpoint: Checkpoint,
    dataset: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="Labelled data: a table, a folder of images or a built-in name."
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", metavar="", help="Print JSON, with shares from 0 to 1.")
    ] = False,
    errors: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the examples that the model gets wrong to this new CSV file.",
        ),
    ] = None,
    algorithm: OwnAlgorithm = None,
    backbone: OtherBackbone = None,
    precision: Precision = "auto",
    device: Device = "auto",
    decimal: Decimal = None,
    allow_outliers: AllowOutliers = False,
) -> None:
    """Score a model on labelled data: overall, by domain and by class."""
    with interruptible(), redirect_stdout(sys.stderr):
        if errors:
            check_new(errors)
        model, _ = open_model(checkpoint, algorithm, backbone, precision, device, allow_outliers)
        result = model.evaluate(dataset, decimal=decimal)
        wrong = result.errors
        if errors:
            with new_output(errors) as file:
                file.write_bytes(to_csv([wrong.index.name, *wrong], wrong.itertuples(name=None)))
    text = json.dumps(result.to_dict(), indent=2) if as_json else _describe(result)
    sys.stdout.buffer.write(f"{text}\n".encode("utf-8", "backslashreplace"))
    sys.stdout.flush()
    raise typer.Exit(int(wrong["predicted"].isna().any()))


def _describe(result: "EvaluationResult") -> str:
    domains, classes, confusion = result.domains, result.classes, result.confusion
    size, new = classes["examples"].sum(), domains["role"] == "new"
    parts = [*domains.itertuples(name=None)]
    if result.not_trained_on and 1 < new.sum() < len(domains):
        parts.append(("(new)", domains["examples"][new].sum(), "", *result.not_trained_on.values()))
    if len(domains) != 1:
        parts.append(("(overall)", size, "", *result.overall.values()))
    lines = [(*part[:3], *map(_figure, part[3:], result.overall)) for part in parts]
    if len(classes) <= WIDEST_MATRIX:
        header = ["true \\ predicted", *map(_cell, confusion)]
        matrix = _grid(header, confusion.itertuples(name=None))
    else:
        named = result.errors.astype(object).fillna("(no answer)").astype(str)
        pairs = named.value_counts(["label", "predicted"])
        commonest = pairs.head(WIDEST_MATRIX).reset_index().itertuples(index=False, name=None)
        matrix = _grid(["true", "predicted", "examples"], commonest)
    return "\n\n".join(
        [
            f"{len(result.errors):,} of {size:,} examples are wrong. Shares are in percent.",
            _grid(["domain", *map(_heading, domains)], lines),
            "\n".join(f"- {_cell(note)}" for note in result.notes),
            _grid(["class", *map(_heading, classes)], classes.itertuples(name=None)),
            matrix,
        ]
    )


def _heading(name: Any) -> str:
    return HEADINGS.get(name, name.replace("_", " "))


def _grid(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    from analysis.tables.text import markdown_grid

    return markdown_grid(header, [[*map(_cell, line)] for line in lines])


def _figure(score: float | None, name: str) -> str:
    metric = METRICS.get(name, ACCURACY)  # The calibration error is a share too.
    return "missing" if score is None or score != score else metric.format(metric.figure(score))


def _cell(value: Any) -> str:
    from analysis.tables.text import markdown_text

    if isinstance(value, str):
        return markdown_text(value)
    if value is None or value != value:
        return "missing"
    return f"{100 * value:.1f}" if isinstance(value, float) else f"{value:,}"
