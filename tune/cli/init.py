"""`casn init`. It imports its libraries when it runs."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.record.metrics import known_metric
from casn.data import cli as data
from casn.errors import InputError
from casn.metrics import METRICS
from casn.signals import interruptible

app = typer.Typer()


@app.command()
@data.with_data_flags
def init(
    dataset: Annotated[
        str, typer.Argument(metavar="DATASET", help="A table, a folder or a built-in name.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The new file to write; by default NAME.yaml, after the data set."
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"The score to judge by: {', '.join(METRICS)}. By default one that fits the data.",
        ),
    ] = None,
    **given: Any,
) -> None:
    """Write a commented spec for a data set, and print its path."""
    options = data.options_from_flags(given)
    metric = None if metric is None else known_metric(metric).name
    with interruptible():
        from tune.cli.starter import write_starter

        try:
            written, trials = write_starter(
                dataset, options, output and output.expanduser(), metric
            )
        except InputError as error:
            error.args = (data.with_flags(str(error)),)
            raise
    print(written)
    command = f"casn sweep {shlex.quote(str(written))}"
    print(f"It plans {trials:,} trials. Next: read it, then `{command}`.", file=sys.stderr)
