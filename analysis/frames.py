"""A sweep's trials, curves and predictions as DataFrames."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from analysis.errors import ResultsError
from analysis.record.predictions import StoredPredictions
from analysis.record.reader import predictions_path, read_trial, trial_path
from analysis.record.rules import held_out_score
from analysis.record.schema import Cell, Trial
from analysis.record.sweep import Record
from analysis.selection.outcomes import outcome
from analysis.selection.winners import kept_file
from casn.metrics import METRICS

PLACE = ("algorithm", "test_domain", "seed", "trial")
TRIAL_COLUMNS = (
    *PLACE, "status", "selected", "step", "val_accuracy", "test_accuracy", "seconds", "error", "key"
)  # fmt: skip
SCORES = ("val_score", "test_score")


def trials_frame(record: Record) -> pd.DataFrame:
    rule, winning = record.rule, _winning_steps(record)
    lines, scores = [], []
    for trial in _competing(record):
        best = rule.pick(trial)
        accuracies = (best.step, best.val_accuracy, best.test_accuracy) if best else (None,) * 3
        values = (
            *(*_place(trial), trial.status, trial.key in winning, *accuracies),
            *(trial.seconds, trial.error, trial.key),
        )
        lines.append(dict(zip(TRIAL_COLUMNS, values, strict=True)) | trial.hparams)
        scores.append((best.val_score, best.test_score) if best else (None, None))
    frame = pd.DataFrame(lines) if lines else pd.DataFrame(columns=list(TRIAL_COLUMNS))
    frame = pd.concat([frame, pd.DataFrame(scores, columns=list(SCORES), dtype=float)], axis=1)
    return frame.astype({"step": "Int64", "val_accuracy": float, "test_accuracy": float})


def curves_frame(record: Record) -> pd.DataFrame:
    rule, winning = record.rule, _winning_steps(record)
    scores = [f"{side}_{metric}" for metric in METRICS for side in ("val", "test")]
    lines: list[dict[str, Any]] = []
    for trial in (trial for trial in _competing(record) if trial.steps):
        validation = {name: rule.scores(trial, metric) for name, metric in METRICS.items()}
        # A record is read without the losses, which would fill most of its memory.
        path = trial_path(record.folder, trial.key)
        measured = (read_trial(path) if path.is_file() else trial).metrics
        for i, step in enumerate(trial.steps):
            line = dict(zip(PLACE, _place(trial), strict=True))
            line |= {"step": step, "selected": winning.get(trial.key) == step}
            for name, metric in METRICS.items():
                line[f"val_{name}"] = validation[name].get(step)
                line[f"test_{name}"] = held_out_score(trial, i, metric)
            lines.append(line | {k: series[i] for k, series in measured.items() if k not in line})
    first = [*PLACE, "step", "selected"]
    frame = pd.DataFrame(lines) if lines else pd.DataFrame(columns=[*first, *scores])
    return frame.astype(dict.fromkeys(frame.columns[len(first) :], float))


def predictions_frame(record: Record, cells: Sequence[Cell]) -> pd.DataFrame:
    return pd.concat([_predictions(record, cell) for cell in cells], ignore_index=True)


def _predictions(record: Record, cell: Cell) -> pd.DataFrame:
    found = outcome(record, cell)
    if found.winner is None:
        raise ResultsError(f"{cell} has no winner: {found.reason}. Ask for other cells.")
    path = kept_file(record, found.winner, predictions_path(record.folder, found.winner.trial.key))
    if path is None:
        raise ResultsError(
            f"The predictions of {cell} are not kept. Only a sweep's own folder can have them. "
            "Use `casn predict` on the winner's checkpoint."
        )
    stored, data = StoredPredictions.read(path), record.manifest.data
    classes = np.array(data.classes, dtype=object)
    chances = softmax(stored.logits.astype(float), axis=1)
    answered = np.isfinite(stored.logits).all(1)
    return pd.DataFrame({
        "algorithm": cell.row,
        "test_domain": cell.test_domain,
        "seed": cell.seed,
        "domain": np.array(data.domains, dtype=object)[stored.domain],
        "file" if stored.place.dtype.kind == "U" else "row": stored.place,
        "label": classes[stored.label],
        "predicted": np.where(answered, classes[stored.logits.argmax(1)], None),
        **{f"p:{name}": chances[:, i] for i, name in enumerate(classes)},
    })  # fmt: skip


def _competing(record: Record) -> Iterator[Trial]:
    return (trial for trial in record.planned() if trial.cell in record.cells)


def _winning_steps(record: Record) -> dict[str, int]:
    winners = (record.rule.select(trials.values()) for trials in record.cells.values())
    return {winner.trial.key: winner.step for winner in winners if winner}


def _place(trial: Trial) -> tuple[object, ...]:
    return trial.row, trial.cell.test_domain, trial.seed, trial.index
