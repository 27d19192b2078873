"""What a trial's MLflow run holds."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from analysis.record.mlflow_tags import LENGTH, PACKED_TRIAL, STARTED, TRIAL, pack
from analysis.record.rules import RULES, SelectedTrial, held_out_score, own_rule
from analysis.record.schema import MANY_DOMAINS, Cell, Manifest, Trial
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.winners import BestTrials
from casn.metrics import METRICS

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

NAME, NOTE = "mlflow.runName", "mlflow.note.content"
GIVEN_NOTE = "mlflow.casn.note"
"""The description that we last gave a summary or an experiment, which tells it from a user's."""
INDEX, SELECTED, STATUS, ERROR = "casn.index", "casn.selected", "casn.status", "casn.error"
REFUSED_IN_NAMES = re.compile(r"[^/\w.\- :]|(?<![^/])(/|\.+(?![^/]))|^\.\.|/$")
"""Characters, and what would make a name an irregular path."""
LONGEST_NAME = 250
"""SQLite takes longer ones, and PostgreSQL does not."""
Tags = Mapping[str, str | None]
"""None is for one to remove."""


class Point(NamedTuple):
    name: str
    value: float
    timestamp: int
    step: int


@dataclass(frozen=True, slots=True)
class RunState:
    """What tells whether a trial's run is up to date, without reading the trial's file."""

    key: str
    cell: Cell
    started: float
    labels: dict[str, str | None]
    """The tags that can change while the trial's result stays."""
    scores: dict[str, float]
    """Its selected step and the scores there, under the rule that it ran with."""


def run_state(record: Record, trial: Trial, selected: bool) -> RunState:
    pick = RULES[trial.selection](record).pick(trial) if trial.role == "main" else None
    tags = labels(trial) | {SELECTED: "true" if selected else None}
    return RunState(trial.key, trial.cell, trial.started, tags, _scores(pick) if pick else {})


def run_states(record: Record, best: BestTrials) -> list[RunState]:
    return [run_state(record, one, best.is_winner(one)) for one in record.everything()]


def _scores(pick: SelectedTrial) -> dict[str, float]:
    scores: dict[str, float | None] = {"step": pick.step}
    for name, metric in METRICS.items():
        scores[f"val_{name}"] = pick.rule.scores(pick.trial, metric).get(pick.step)
        scores[f"test_{name}"] = pick.held_out(metric)
    return {name: score for name, score in scores.items() if score is not None}


def labels(trial: Trial) -> dict[str, str | None]:
    return {TRIAL: trial.key, INDEX: str(trial.index), "casn.role": trial.role}


def result_tags(trial: Trial) -> dict[str, str | None]:
    """In the order of writing: a reader takes a run with STARTED to have the packed trial."""
    bounds = {name: series for name, series in trial.metrics.items() if "bound/" in name}
    return {
        STATUS: trial.status,
        "casn.selection": trial.selection,
        ERROR: trial.error and trial.error[:LENGTH].replace("\0", " "),  # PostgreSQL stores no NUL.
        **pack(PACKED_TRIAL, vars(trial) | {"metrics": bounds}),
        STARTED: repr(trial.started),
    }


def captions(cell: Cell, tags: Tags) -> dict[str, str | None]:
    """The name and the description that we give a run with these tags. Any others are a user's."""
    name, status, error = f"{cell}/trial{tags.get(INDEX)}", tags.get(STATUS), tags.get(ERROR)
    if not error:
        return {NAME: shortened(name), NOTE: None}
    # MLflow has one status for failed and diverged, and its list of runs shows no tags at first.
    return {NAME: shortened(f"{name} ({status})"), NOTE: f"{status}: {error}"}


def parameters(trial: Trial) -> dict[str, str]:
    values = {
        "algorithm": trial.row,
        "test_domain": trial.cell.label,
        # MLflow limits a value's length.
        "train_domains": listed(trial.train_domains, MANY_DOMAINS),
        **({"val_domains": listed(trial.val_domains, MANY_DOMAINS)} if trial.val_domains else {}),
        "seed": trial.seed,
        **trial.hparams,
    }
    return as_parameters(values)


def as_parameters(values: Mapping[str, Any]) -> dict[str, str]:
    """Without exponents, since MLflow sorts them as text, and so puts 9e-05 above 0.0003."""
    return {
        key_name(name): np.format_float_positional(v, trim="0") if isinstance(v, float) else str(v)
        for name, v in values.items()
    }


def curves(trial: Trial) -> Iterator[Point]:
    """Up to the last of its `steps`. A running trial's other lists may be longer."""
    evaluations = range(len(trial.steps))
    found: dict[str, Sequence[float | None]] = {}
    for name, metric in METRICS.items():
        found[f"val/{name}"] = list(map(own_rule(trial).scores(trial, metric).get, trial.steps))
        found[f"test/{name}"] = [held_out_score(trial, i, metric) for i in evaluations]
    found |= {key_name(name): series for name, series in trial.metrics.items()}
    for name, series in found.items():
        for value, when, step in zip(series, trial.times, trial.steps, strict=False):
            if value is not None:
                yield Point(name, value, milliseconds(when), step)


def points(trial: Trial, state: RunState) -> list[Point]:
    return [*curves(trial), *selected_points(trial, state)]


def selected_points(trial: Trial, state: RunState) -> Iterator[Point]:
    """MLflow's tables show a metric's last value, which is not the one that selection uses."""
    for name, score in state.scores.items():
        when, step = milliseconds(trial.times[-1]), int(state.scores["step"])
        yield Point(f"selected/{name}", score, when, step)


def dataset_input(manifest: Manifest) -> "DatasetInput":
    from mlflow.entities import Dataset, DatasetInput

    data = manifest.data
    source = json.dumps({"uri": manifest.settings.dataset})
    profile = json.dumps({"num_rows": data.examples})
    digest = data.fingerprint[:32]
    return DatasetInput(Dataset(shortened(data.name), digest, "local", source, profile=profile))


def key_name(name: str) -> str:
    """Of a metric or a parameter."""
    return REFUSED_IN_NAMES.sub("_", shortened(name))


def shortened(name: str) -> str:
    half = (LONGEST_NAME - 3) // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}...{name[-half:]}"


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
