"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.")]
Json = Annotated[bool, typer.Option("--json", metavar="", help="Print JSON.")]
Selection = Annotated[
    str | None,
    typer.Option(
        metavar="RULE",
        help="The rule that picks the winners: training-domain, validation-domains, "
        "leave-one-domain-out or oracle. By default the spec's.",
    ),
]
Experiment = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The sweep's experiment, if SOURCE is an MLflow URI."),
]
