"""`casn synthetic`. It imports its libraries when it runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from casn.errors import InputError
from casn.files import check_new, write_atomically

app = typer.Typer()


@app.command()
def synthetic(
    degrees: Annotated[
        list[float] | None,
        typer.Option(
            "--degree",
            metavar="S",
            help="How closely the spurious feature follows the true cause, from 0 to 1. "
            "Repeatable. By default 0.1, 0.3, 0.5 and 0.7.",
        ),
    ] = None,
    seeds: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="The number of runs for each algorithm and degree."),
    ] = 3,
    steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="The training steps in each run.")
    ] = 2000,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            help="The folder for correlations.csv and correlations.png. Earlier ones are replaced.",
        ),
    ] = Path("runs", "synthetic-experiment"),
) -> None:
    """Measure which cause CaSN recovers on the paper's synthetic data."""
    for degree in degrees or ():
        if not 0 <= degree <= 1:
            raise InputError(f"--degree must be from 0 to 1, not {degree:g}.")
    table, plot = out / "correlations.csv", out / "correlations.png"
    _prepare(out, table, plot)
    from casn.data.builtin.synthetic import DEGREES
    from casn.synthetic.experiment import run_experiment
    from casn.synthetic.report import as_csv, as_markdown, as_png

    results = run_experiment(sorted(set(degrees or DEGREES)), seeds, steps)
    print(as_markdown(results), flush=True)
    write_atomically(table, as_csv(results).encode())
    write_atomically(plot, as_png(results))
    print(f"\nWrote {table} and {plot}.", file=sys.stderr)


def _prepare(out: Path, table: Path, plot: Path) -> None:
    """Fail before the training, not after it."""
    from tempfile import TemporaryFile

    if not (table.is_file() and table.read_bytes().startswith(b"degree,algorithm,factor,")):
        check_new(table)
        check_new(plot)
    try:
        out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the folder {out}: {error.strerror}. Give another with --out."
        ) from None
