"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SpecFile = Annotated[
    Path, typer.Argument(metavar="SPEC", help="The YAML file that describes the sweep.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key of the spec, as in search.trials=5. Repeatable.",
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(metavar="URI", help="The MLflow server or database to log the runs to."),
]
