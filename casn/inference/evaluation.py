"""A model's scores on labelled data, and what a reader must know to judge them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casn.data.labels import typed
from casn.data.problems import counted, listed
from casn.data.tables.encoding import positions
from casn.inference.checkpoint import Header
from casn.inference.truth import Truth
from casn.metrics import METRICS, Scores, auroc, probabilities, score

NEVER = np.finfo(np.float32).min
"""The logit of a label that the model never saw. It is finite, and its probability is 0."""
UNANSWERED = "(no answer)"
BINS = 10
"""Of the calibration error."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluationResult:
    """What `Model.evaluate` found. A share goes from 0 to 1. What is undefined is missing."""

    overall: dict[str, float | None]
    """Each metric by name and the `calibration_error`, over all examples together."""
    not_trained_on: dict[str, float | None] | None
    """The same over the domains that neither trained nor validated the model, or `None` if there
    are none."""
    domains: pd.DataFrame
    """A DataFrame with each domain's `examples`, its `role` (train, validation or new) and each
    metric."""
    classes: pd.DataFrame
    """A DataFrame with each class's `examples`, `precision`, `recall`, `f1`, and `auroc` against
    the rest."""
    confusion: pd.DataFrame
    """A DataFrame of counts, with the true classes down and the predicted ones across."""
    errors: pd.DataFrame
    """A DataFrame of the wrong examples by file or row, the most confident first."""
    notes: tuple[str, ...]
    """Sentences on what to keep in mind, such as which domains the model was trained on."""

    def to_dict(self) -> dict[str, Any]:
        """Give the scores as the plain dictionary that `casn evaluate --json` prints.

        Example:
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> model.evaluate("rotated-digits").to_dict()["examples"]
            1797
        """
        return {
            "examples": int(self.classes["examples"].sum()),
            "overall": self.overall,
            "not_trained_on": self.not_trained_on,
            "domains": _by_row(self.domains[list(self.overall)]),
            "domain_examples": self.domains["examples"].to_dict(),
            "domain_roles": self.domains["role"].to_dict(),
            "classes": _by_row(self.classes),
            "confusion": _by_row(self.confusion),
            "notes": list(self.notes),
        }


def evaluate(
    logits: np.ndarray, offsets: np.ndarray, index: pd.Index, truth: Truth, header: Header
) -> EvaluationResult:
    """logits: (n, classes), with NaN where there is no answer. `offsets` are the calibrator's."""
    y, names = truth.y, [*header.classes, *truth.unseen]
    answered = np.isfinite(logits).all(1)
    chosen = (logits + offsets).argmax(1)
    answers = np.where(answered, chosen, len(header.classes))
    offsets = np.pad(offsets, (0, len(truth.unseen)))
    logits = np.pad(logits, ((0, 0), (0, len(truth.unseen))), constant_values=NEVER)
    chances = np.where(answered[:, None], probabilities(logits), np.nan)
    subgroups = None if truth.subgroups is None else pd.factorize(truth.subgroups)[0]

    def scores(rows: np.ndarray) -> Scores:
        within = None if subgroups is None else subgroups[rows]
        found = score(logits[rows], y[rows], within, bool(header.positive), offsets)
        rows = rows[answered[rows]]
        found["calibration_error"] = _calibration_error(chances[rows], y[rows])
        # Among the classes alone it would be another figure, and a higher one.
        return found | ({"worst_group": None} if header.subgroup_column and within is None else {})

    overall, right = scores(np.arange(len(y))), answered & (answers == y)
    rows = _rows_by_domain(truth)
    roles = _roles(list(rows), header)
    domains = pd.DataFrame(
        [{"examples": len(its), "role": roles[name], **scores(its)} for name, its in rows.items()],
        pd.Index(list(rows), dtype=str, name="domain"),
        ["examples", "role", *overall],
    ).astype(dict.fromkeys(overall, float))
    new = [its for name, its in rows.items() if roles[name] == "new"]

    given = [*header.classes, UNANSWERED]
    counts = np.bincount(y * len(given) + answers, minlength=len(names) * len(given))
    confusion = pd.DataFrame(
        counts.reshape(len(names), -1), pd.Index(names, name="label"), given
    ).iloc[:, : len(given) - int(answered.all())]
    values = typed(header.classes, header.label_type)
    errors = pd.DataFrame(
        {
            **({} if truth.domains is None else {"domain": truth.domains}),
            "label": np.array([*values, *truth.unseen], object)[y],
            "predicted": np.array([*values, None], object)[answers],
            "probability": chances[np.arange(len(y)), chosen],
        },
        index,
    )[~right]
    return EvaluationResult(
        overall=overall,
        not_trained_on=scores(np.concatenate(new)) if new else None,
        domains=domains,
        classes=_by_class(names, y, np.where(answered, answers, -1), chances),
        confusion=confusion.rename_axis(columns="predicted"),
        errors=errors.sort_values("probability", ascending=False, kind="stable"),
        notes=(
            *_notes_on_domains(roles, header),
            *filter(None, [what_to_expect(header)]),
            *_notes_on_labels(truth, header, answered),
            *_notes_on_scores(truth, header, right, rows),
        ),
    )


def what_to_expect(header: Header) -> str | None:
    """Of a final model, if its sweep held any domain out."""
    if not header.held_out:
        return None
    metric, scores = METRICS[header.held_out["metric"]], header.held_out["scores"]
    low, high = (
        f"{metric.shown(scores[domain])} on {domain}"
        for domain in (min(scores, key=scores.get), max(scores, key=scores.get))
    )
    found = f"ran from {low} to {high}" if len(scores) > 1 else f"was {low}"
    return (
        f"In the sweep, this row's held-out {metric} {found}. A new domain can fall outside that."
    )


def _calibration_error(chances: np.ndarray, y: np.ndarray) -> float | None:
    """How far the largest probability is from how often it is right, among those of like size."""
    if not len(y):
        return None
    largest = chances.max(1)
    bins = (largest * BINS).astype(int).clip(max=BINS - 1)
    return float(np.abs(np.bincount(bins, largest - (chances.argmax(1) == y))).sum() / len(y))


def _rows_by_domain(truth: Truth) -> dict[str, np.ndarray]:
    if truth.domains is None:
        return {}
    groups = pd.Series(truth.y).groupby(truth.domains).indices
    return {str(name): np.asarray(groups[name]) for name in sorted(groups, key=str)}


def _roles(names: list[str], header: Header) -> dict[str, str]:
    known = [*header.train_domains, *header.val_domains]
    roles = ["train"] * len(header.train_domains) + ["validation"] * len(header.val_domains)
    found = zip(names, positions(names, known), strict=True)
    return {name: roles[at] if at >= 0 else "new" for name, at in found}


def _by_class(
    names: list[str], y: np.ndarray, answers: np.ndarray, chances: np.ndarray
) -> pd.DataFrame:
    lines = []
    for c in range(len(names)):
        own, given = y == c, answers == c
        hits, size, calls = int((own & given).sum()), int(own.sum()), int(given.sum())
        chance = np.where(np.isnan(chances[:, c]), ~own, chances[:, c])  # No answer ranks worst.
        lines.append(
            {
                "examples": size,
                "precision": hits / calls if calls else None,
                "recall": hits / size if size else None,
                "f1": 2 * hits / (size + calls) if size + calls else None,
                "auroc": auroc(np.stack([1 - chance, chance], 1), own),
            }
        )
    frame = pd.DataFrame(lines, pd.Index(names, name="class"))
    return frame.astype(dict.fromkeys(frame.columns[1:], float))


def _notes_on_domains(roles: dict[str, str], header: Header) -> Iterator[str]:
    trained, validated = (
        [name for name in roles if roles[name] == role] for role in ("train", "validation")
    )
    if trained:
        yield (
            f"The model was trained on {listed(trained, 12)}. It may have learnt these very "
            "examples, so those figures, and the overall ones, are too high for a new domain."
        )
    elif roles:
        yield (
            "Going by their names, the model was trained on none of these domains, but on "
            f"{listed(header.train_domains, 12)}."
        )
    else:
        yield (
            f"The data names no domains. The model was trained on "
            f"{listed(header.train_domains, 12)}, and the figures are too high for a new domain "
            "if the examples come from there."
        )
    if validated:
        yield f"The model was chosen for its score on {listed(validated)}, so that is optimistic."


def _notes_on_labels(truth: Truth, header: Header, answered: np.ndarray) -> Iterator[str]:
    if header.positive:
        others = f"against {listed(truth.negative, 12)}" if truth.negative else "alone"
        yield f"The positive class is {header.classes[1]}, {others}. F1 is that of this class."
    if truth.unseen:
        size = counted(int((truth.y >= len(header.classes)).sum()), "example")
        yield f"The model never saw the label {listed(truth.unseen)}: {size}, counted as wrong."
    if not answered.all():
        yield f"{counted(int((~answered).sum()), 'example')} got no answer, counted as wrong."


def _notes_on_scores(
    truth: Truth, header: Header, right: np.ndarray, rows: dict[str, np.ndarray]
) -> Iterator[str]:
    parts = {"the data as a whole": np.arange(len(right))} | (rows if len(rows) > 1 else {})
    sizes = {name: np.bincount(truth.y[its]) for name, its in parts.items()}
    if single := [name for name, its in parts.items() if sizes[name].max() == len(its)]:
        yield f"AUROC is missing for {listed(single, 12)}: all examples there have one class."
    if weak := [name for name, its in parts.items() if right[its].sum() <= sizes[name].max()]:
        yield (
            f"On {listed(weak, 12)}, the accuracy is no better than always answering the commonest "
            "class there."
        )
    if truth.subgroups is not None:
        groups = pd.Series(right).groupby([truth.y, truth.subgroups]).agg(["mean", "size"])
        worst = groups.iloc[[int(groups["mean"].argmin())]]
        label, subgroup = worst.index[0]
        yield (
            f"The worst group overall is the class {[*header.classes, *truth.unseen][label]} with "
            f"{header.subgroup_column} {subgroup}: {counted(worst['size'].item(), 'example')}."
        )
    elif header.subgroup_column:
        yield f"The worst group is missing, since the data has no {header.subgroup_column}."


def _by_row(frame: pd.DataFrame) -> dict[Any, Any]:
    return frame.astype(object).where(frame.notna(), None).to_dict("index")
