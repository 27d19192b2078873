"""`casn ui` and `casn sync`. Each imports its libraries when it runs."""

from typing import Annotated

import typer

from analysis.cli.options import Folder
from casn.signals import interruptible
from tune.cli.options import TrackingUri

app = typer.Typer()


@app.command()
def ui(
    folder: Folder,
    port: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=65535, help="The port, which only this machine can reach."
        ),
    ] = 5000,
) -> None:
    """Serve the MLflow UI for a sweep, and print its address."""
    from tune.tracking.server import serve

    with interruptible("The UI is closed."):
        serve(folder.expanduser().absolute(), port)


@app.command()
def sync(folder: Folder, tracking_uri: TrackingUri = None) -> None:
    """Add the runs and models that MLflow lacks, and rewrite the sweep's tables and report."""
    from tune.tracking.sync import sync_folder
    from tune.tracking.uris import choose_uri, recorded_uri

    folder = folder.expanduser().absolute()
    with interruptible("Run the same command to go on."):
        print(sync_folder(folder, recorded_uri(folder, tracking_uri) or choose_uri()))
