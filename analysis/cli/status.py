"""`casn status`, and the app that holds all commands that read results."""

import json
from dataclasses import asdict
from typing import Any

import typer

from analysis.cli import best, report
from analysis.cli.options import Folder, Json
from analysis.record.activity import describe_failure, describe_placement, read_activity
from analysis.record.sweep import Record
from analysis.record.wording import duration
from analysis.selection.outcomes import count_trials, describe_counts, is_complete, outcome
from analysis.sources.open import open_record

SHOWN = 20
app = typer.Typer()
app.add_typer(report.app)
app.add_typer(best.app)


@app.command()
def status(folder: Folder, as_json: Json = False) -> None:
    """Show a sweep's progress, running trials, failures with causes, and missing scores."""
    record = open_record(folder)
    state = _status(record)
    print(json.dumps(state, indent=2) if as_json else _text(state, record))


def _status(record: Record) -> dict[str, Any]:
    counts = count_trials(record.planned(), record.size)
    outcomes = [outcome(record, cell) for cell in record.cells]
    activity = read_activity(record.folder)
    # The driver's word is some seconds old.
    ended = {trial.key for trial in record.planned() if trial.status != "failed"}
    running = [one for one in activity.running if one.key not in ended] if activity else []
    return {
        "name": record.manifest.name,
        "complete": is_complete(counts),
        "trials": counts,
        "active": activity is not None,
        "placement": describe_placement(record),
        "running": list(map(asdict, sorted(running, key=lambda one: not one.silent))),
        "problems": [
            {"trial": trial.name, "key": trial.key, "status": trial.status, "cause": trial.error}
            | ({"log": trial.worker["log"]} if "log" in trial.worker else {})
            for trial in record.planned()
            if trial.error
        ],
        "missing": [
            {
                "algorithm": one.cell.row,
                "test_domain": one.cell.test_domain,
                "seed": one.cell.seed,
                "reason": one.reason,
            }
            for one in outcomes
            if one.winner is None
        ],
    }


def _text(status: dict[str, Any], record: Record) -> str:
    state = "complete" if status["complete"] else "not complete"
    lines = [f"{status['name']} is {state}: {describe_counts(status['trials'])}."]
    if status["placement"]:
        lines.append(status["placement"])
    steps = record.manifest.settings.steps
    sections = {
        "Running:": [_running(one, steps) for one in status["running"]],
        "Trials without a result:": [
            f"{trial.name} {trial.status}: {describe_failure(trial)}"
            for trial in record.planned()
            if trial.error
        ],
        "No score so far (algorithm/held-out domain/seed):": [
            f"{one['algorithm']}/{one['test_domain']}/seed{one['seed']}: {one['reason']}"
            for one in status["missing"]
        ],
    }
    for title, entries in sections.items():
        if entries:
            lines += ["", title, *(f"  {entry}" for entry in entries[:SHOWN])]
        if len(entries) > SHOWN:
            lines.append(f"  … and {len(entries) - SHOWN} more, which --json lists")
    if not status["complete"] and not status["active"]:
        lines += ["", "It does not seem to be running. To go on, repeat the command that began it."]
    return "\n".join(lines)


def _running(one: dict[str, Any], steps: int) -> str:
    step = "starting" if one["step"] is None else f"step {one['step']} of {steps}"
    host = f" on {one['host']}" if one["host"] else ""
    flag = f"; silent for {duration(one['seconds_since_step'])}" if one["silent"] else ""
    return f"{one['trial']}: {step}, {duration(one['seconds'])}{host}{flag}"
