"""The `casn` command, which mounts the commands of each package."""

import atexit
import gc
import logging
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from casn._shadowing import ROOT, check_visible, import_ours
from casn._version import __version__
from casn.errors import InputError, ProblemsError, each_labelled

ORDER_OF_USE = (
    "init", "data", "sweep", "status", "report", "best", "ui", "refit", "predict", "evaluate",
    "export", "submit", "job", "train", "sync", "synthetic",
)  # fmt: skip


def main() -> None:
    # `python -m casn` puts the working folder first, where a tune.py would hide our package.
    if __name__ == "__main__" and Path.cwd() != ROOT and sys.path[0] == str(Path.cwd()):
        sys.path.pop(0)
    try:
        check_visible("tune", "analysis")
    except ImportError as error:
        _stop(error, 2)
    atexit.register(gc.freeze)  # The last collections would walk all of torch, and free nothing.
    import_ours("cluster")
    from analysis.env import PRIVACY, defaulted
    from analysis.errors import ResultsError

    app = make_app()
    log = logging.getLogger("casn")
    log.addHandler(_Messages())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with defaulted(PRIVACY):
            app(prog_name="casn")
    except (InputError, ResultsError) as error:
        _stop(error, 2)
    except OSError as error:
        _stop(error, 2 if isinstance(error, PermissionError | NotADirectoryError) else 1)


def make_app() -> typer.Typer:
    from analysis.cli.status import app as reading
    from casn.data.cli import app as data
    from casn.synthetic.cli import app as synthetic
    from cluster.cli import app as submitting
    from tune.cli.sweep import app as running

    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    app.add_typer(running)
    app.add_typer(submitting)
    app.add_typer(reading)
    app.add_typer(data, name="data")
    app.add_typer(synthetic)
    return app


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(super().list_commands(ctx), key=ORDER_OF_USE.index)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", metavar="", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Sweeps of CaSN and its baselines for domain generalisation."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because the progress display redirects it.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _stop(error: Exception, status: int) -> NoReturn:
    several = isinstance(error, ProblemsError)
    print(each_labelled("Error", str(error)) if several else f"Error: {error}", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
