"""`casn sweep` and `casn train`. Each imports its libraries when it runs."""

import gc
import json
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from casn.signals import interruptible
from tune.cli import evaluate, export, init, mlflow, predict, refit
from tune.cli.options import Settings, SpecFile, TrackingUri

if TYPE_CHECKING:
    from tune.spec.schema import Spec

app = typer.Typer()
for commands in (init, refit, predict, evaluate, export, mlflow):
    app.add_typer(commands.app)


@app.command()
def sweep(
    spec: SpecFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The sweep folder; by default runs/NAME.")
    ] = None,
    settings: Settings = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", metavar="", help="Say what would run and what it costs, and stop."
        ),
    ] = False,
    redo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROW", help="Set this row's trials aside and run it afresh. Repeatable."
        ),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="Join a Ray cluster: HOST:PORT or auto.")
    ] = None,
    tracking_uri: TrackingUri = None,
    wait_for_nodes: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0, help="How long to wait for a node that fits a trial."
        ),
    ] = None,
    submitted: Annotated[bool, typer.Option("--submitted", hidden=True)] = False,
) -> None:
    """Run, resume or extend a sweep, then print its table."""
    if not dry_run:  # This process then trains nothing, so its garbage is small.
        gc.set_threshold(50_000)  # At the usual 700, collecting takes a tenth of its time.
    with interruptible("Finished trials are saved. Run the same command to resume."):
        checked = _load(spec, settings)
        from analysis.results import Results
        from tune.cli.next_steps import next_steps, summary, sweep_command
        from tune.plan_summary import describe_plan
        from tune.sweep import prepare

        prepared = prepare(checked, out, redo or (), address, tracking_uri, dry_run)
        path = out or Path("runs", checked.name)
        if dry_run:
            from tune.dry_run import describe_sweep

            print(describe_sweep(prepared, path))
            return
        _say(f"{describe_plan(prepared)}\n")
        with redirect_stdout(sys.stderr):  # Ray prints news of lost workers to standard output.
            record = prepared.run(wait_for_nodes, submitted)
    _say("")
    print(summary(record), end="", flush=True)
    program, folder = _program(), shlex.quote(str(path))
    same = "the same command" + (" without --redo" if redo else "")
    if not Results(record).complete:
        _say(f"\nSome trials failed. To see why: {program} status {folder}")
        _say(f"To retry them, run {same}.")
        raise typer.Exit(1)
    options: dict[str, object] = {"--out": out, "--address": address}
    options |= {"--tracking-uri": tracking_uri, "--wait-for-nodes": wait_for_nodes}
    # A submitted sweep's user typed `casn submit`, and not this command.
    again = None if submitted else sweep_command(program, spec, settings or (), options)
    _say(f"\n{next_steps(record, path, program, again, same)}")


@app.command()
def train(
    spec: SpecFile,
    test_domain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The domain to hold out, unless the spec has one. It can repeat."
        ),
    ] = None,
    algorithm: Annotated[
        str | None,
        typer.Option(
            metavar="ROW", help="The row to train; by default the spec's first after erm."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The seed; by default the spec's first.")
    ] = None,
    settings: Settings = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the model at its selected step.")
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Take this step, and not the one that validates best."
        ),
    ] = None,
) -> None:
    """Train one configuration without Ray, and print its result as JSON."""
    with interruptible("Nothing was saved but cached features."):
        checked = _load(spec, settings)
        from tune.train import train_once

        result = train_once(checked, test_domain, algorithm, seed, checkpoint, step)
    print(json.dumps(result, indent=2))
    raise typer.Exit(0 if result["status"] == "finished" else 1)


def _load(spec: Path, settings: list[str] | None) -> "Spec":
    from tune.spec.loader import load_spec
    from tune.spec.yaml_file import parse_assignments

    return load_spec(spec, parse_assignments(settings or ()))


def _program() -> str:
    """What to type for this command: its path, if its environment is not activated."""
    called, found = Path(sys.argv[0]), shutil.which("casn")
    if called.name != "casn" or (found and Path(found).resolve() == called.resolve()):
        return "casn"
    return shlex.quote(sys.argv[0])


def _say(text: str) -> None:
    print(text, file=sys.stderr)
