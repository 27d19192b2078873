"""`casn best`."""

import json
import logging
import sys
from dataclasses import asdict, fields
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.best import MOST_OFFERED, BestConfig, choose, describe, matching_cells, short
from analysis.cli.options import Experiment, Json, Selection
from analysis.errors import ResultsError
from analysis.record.schema import Cell, domain_label, short_label
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.outcomes import Outcome, outcome
from analysis.selection.retrain import write_spec
from analysis.sources.open import open_record
from analysis.tables.text import markdown_grid
from casn.metrics import Metric

app = typer.Typer()
FIRST = ("exogeneity", "lambda", "delta", "lr")
SETTINGS_WIDTH = 80
"""The characters that the table may spend on hyperparameters."""
MOST_NOTES = 20
log = logging.getLogger("casn")


@app.command()
def best(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A sweep folder or an MLflow URI.")
    ],
    algorithm: Annotated[
        str | None,
        typer.Option(
            metavar="ROW", help="Show only this row; casn means the best of its variants."
        ),
    ] = None,
    test_domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this held-out domain.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Show only this seed.")] = None,
    selection: Selection = None,
    experiment: Experiment = None,
    as_json: Json = False,
    spec: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write a spec that trains the best of these winners again."
        ),
    ] = None,
    all_domains: Annotated[
        bool,
        typer.Option(
            "--all-domains",
            metavar="",
            help="Make the spec that --spec writes train on all domains.",
        ),
    ] = False,
) -> None:
    """Show the winning configuration for each row, held-out domain and seed."""
    if all_domains and not spec:
        raise ResultsError("--all-domains is for the spec that --spec FILE writes. Add that.")
    record = open_record(source, selection, experiment)
    for warning in record.warnings:
        log.warning("%s", warning)
    if spec:
        if test_domain is None and len(groups := record.manifest.plan.test_domains) > 1:
            raise ResultsError(
                "Each held-out domain has its own winner. Say whose settings to take with "
                f"--test-domain: {listed(map(short_label, groups), MOST_OFFERED)}."
            )
        winner, basis = choose(record, algorithm, test_domain, seed)
        command = write_spec(record, winner, basis, spec.expanduser(), all_domains)
        chosen = describe(record, winner, algorithm, basis)
        print(json.dumps([asdict(chosen)], indent=2, default=str) if as_json else chosen)
        scores = " Those scores are the sweep's, and not the new model's." * all_domains
        print(f"\nWrote {spec}.{scores} Next: `{command}`", file=sys.stderr)
        return
    cells = matching_cells(record, algorithm, test_domain, seed)
    entries = [_entry(record, outcome(record, cell)) for cell in cells]
    if as_json:
        print(json.dumps(entries, indent=2, default=str))
        return
    metric = record.manifest.metric
    shown, hidden = _columns(entries, any(record.rows[cell.row].picks_among for cell in cells))
    held_out = ["held out"] * record.manifest.plan.holds_out
    sides = [f"{side} {metric.unit or metric}" for side in ("val", "test")]
    header = ["algorithm", *held_out, "seed", "trial", "step", *sides, *shown]
    pairs = list(zip(cells, entries, strict=True))
    lines = [_line(cell, entry, shown, metric) for cell, entry in pairs]
    print(markdown_grid(header, lines), end="\n\n")
    notes = [f"{cell} is {entry['note']}." for cell, entry in pairs if entry["note"]]
    for note in notes[:MOST_NOTES]:
        print(note)
    if notes[MOST_NOTES:]:
        print(f"{len(notes) - MOST_NOTES:,} more are missing or provisional, which --json lists.")
    if hidden:
        print(f"Not shown for lack of room: {', '.join(hidden)}.")
    print(f"Selection rule: {record.rule.describe(metric)}.")
    print("--json has every setting, the checkpoints and the MLflow runs.")
    which = "the best of one held-out domain" if held_out else "the best of these"
    print(f"--spec FILE writes a spec that trains {which} again.")
    commands = [entry["retrain"] for entry in entries if entry["retrain"]]
    if len(commands) == 1:
        print(f"\nOne winner has no checkpoint. To train it again:\n\n{commands[0]}")
    elif commands:
        print(f"{len(commands)} winners have none. --json has commands that train them again.")


def _entry(record: Record, one: Outcome) -> dict[str, Any]:
    cell = one.cell
    if one.winner:
        note = None if one.complete else f"provisional: {one.reason}"
        return asdict(describe(record, one.winner, cell.row)) | {"note": note}
    return dict.fromkeys(field.name for field in fields(BestConfig)) | {
        "algorithm": cell.row,
        "test_domain": domain_label(cell.test_domains) or None,
        "seed": cell.seed,
        "note": f"missing: {one.reason}",
    }


def _columns(entries: list[dict[str, Any]], combined: bool) -> tuple[list[str], list[str]]:
    """The hyperparameters that differ among the winners, or else all: those that fit, and not."""
    values: dict[str, list[Any]] = {}
    for entry in entries:
        for name, value in (entry["hparams"] or {}).items():
            if name != "exogeneity" or combined:  # Else the row says it.
                values.setdefault(name, []).append(value)
    differing = {name for name, its in values.items() if any(one != its[0] for one in its)}
    names = sorted(
        [name for name in values if not differing or name in differing or name == "exogeneity"],
        key=lambda name: (FIRST.index(name) if name in FIRST else len(FIRST), -len(values[name])),
    )
    widths = (3 + max(len(name), *(len(short(one)) for one in values[name])) for name in names)
    fitting = sum(total <= SETTINGS_WIDTH for total in accumulate(widths))
    return names[:fitting], names[fitting:]


def _line(cell: Cell, entry: dict[str, Any], shown: list[str], metric: Metric) -> list[str]:
    names = [cell.row, *[cell.label] * bool(cell.test_domains), str(cell.seed)]
    if entry["hparams"] is None:
        return [*names, "missing", *[""] * (3 + len(shown))]
    settings = (entry["hparams"].get(name, "") for name in shown)
    return [
        *names,
        str(entry["trial"]),
        str(entry["step"]),
        *(metric.shown(entry[side]).removesuffix("%") for side in ("val_score", "test_score")),
        *map(short, settings),
    ]
