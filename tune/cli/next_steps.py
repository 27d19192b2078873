"""What `casn sweep` prints at its end: the result, and the commands to go on with."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from analysis.diagnostics.bounds import idle_shifts
from analysis.errors import ResultsError
from analysis.record.mlflow_uris import without_secrets
from analysis.record.reader import read_trial, trial_path
from analysis.record.sweep import Record
from analysis.selection.final import choose_final
from analysis.tables.answer import Answer
from analysis.tables.build import build_table
from analysis.tables.significance import compare
from analysis.tables.text import to_summary


def summary(record: Record) -> str:
    winners = []
    for one in filter(None, (record.rule.select(its.values()) for its in record.cells.values())):
        # The record has no bound terms, and only those of the winners are needed.
        with suppress(OSError, ValueError):
            metrics = read_trial(trial_path(record.folder, one.trial.key)).metrics
            winners.append(replace(one, trial=replace(one.trial, metrics=metrics)))
    return to_summary(build_table(record), idle_shifts(winners))


def next_steps(record: Record, path: Path, program: str, again: str | None, same: str) -> str:
    """`again` is the sweep's command if it can be printed, and `same` names it in words."""
    folder, steps = shlex.quote(str(path)), {}
    if (record.folder / "report.html").exists():
        steps["Open the report in a browser:"] = shlex.quote(str(path / "report.html"))
    steps["Browse the trials in MLflow:"] = f"{program} ui {folder}"
    if Answer(compare([build_table(record)])[0]).needs_seeds:
        command = again or f"run {same}, and add"
        option = f"--set seeds.within={record.manifest.metric.margin:g}"
        steps["Add seeds for a surer answer:"] = f"{command} {option}"
    with suppress(ResultsError):  # Where trials diverged, there may be no row to train.
        checkpoint = shlex.quote(f"{record.manifest.name}.safetensors")
        purpose = f"Train the best, {choose_final(record).row}, on all domains:"
        steps[purpose] = f"{program} refit {folder} --checkpoint {checkpoint}"
    width = max(map(len, steps))
    return "\n".join(["Next:", *(f"  {why:{width}}  {how}" for why, how in steps.items())])


def sweep_command(
    program: str, spec: Path, settings: Sequence[str], options: dict[str, object]
) -> str | None:
    """The user's command without its seeds. None if it has a login, which must stay out of logs."""
    words = ["sweep", str(spec)]
    for setting in settings:
        if setting.partition("=")[0].strip().lower().partition(".")[0] != "seeds":
            words += ["--set", setting]
    for option, value in options.items():
        if value is not None:
            words += [option, str(value)]
    if any("://" in word and without_secrets(word) != word for word in words):
        return None
    return f"{program} {shlex.join(words)}"
