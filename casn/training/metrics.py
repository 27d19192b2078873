"""The metrics of one domain's predictions. docs/sweeps.md defines them."""

import numpy as np

Scores = dict[str, float | None]
"""By metric, from 0 to 1. None where it is undefined."""
NO_ANSWER = -1


def score(
    logits: np.ndarray, labels: np.ndarray, subgroups: np.ndarray | None, positive: bool
) -> Scores:
    """logits: (n, classes). With `positive`, F1 is that of class 1."""
    # argmax takes a NaN for the largest value, which must not count as an answer.
    answered = np.isfinite(logits).all(1)
    answers = np.where(answered, logits.argmax(1), NO_ANSWER)
    scores = score_answers(answers, labels, subgroups, positive)
    chances = probabilities(logits)
    chances[~answered] = 1
    chances[~answered, labels[~answered]] = 0
    return scores | {"auroc": auroc(chances, labels)}


def score_answers(
    answers: np.ndarray, labels: np.ndarray, subgroups: np.ndarray | None, positive: bool
) -> Scores:
    """The metrics that need only the predicted classes."""
    correct, width = answers == labels, max(answers.max(), labels.max(), 1) + 1
    sizes, hits = np.bincount(labels, minlength=width), np.bincount(labels, correct, width)
    given = np.bincount(answers[answers != NO_ANSWER], minlength=width)
    present, f1 = sizes > 0, 2 * hits / np.maximum(sizes + given, 1)
    recall = by_group = hits[present] / sizes[present]
    if subgroups is not None:
        _, group = np.unique(subgroups * width + labels, return_inverse=True)
        by_group = np.bincount(group, correct) / np.bincount(group)
    return {
        "accuracy": int(correct.sum()) / len(labels),
        "balanced_accuracy": float(recall.mean()),
        "f1": float(f1[1] if positive else f1[present].mean()),
        "worst_group": float(by_group.min()),
    }


def score_majority(labels: np.ndarray, subgroups: np.ndarray | None, positive: bool) -> Scores:
    """Of always answering the commonest of these labels. Class 1 stands in where it does better."""
    constants = {int(np.bincount(labels).argmax()), *[1] * positive}
    each = [score_answers(np.full_like(labels, c), labels, subgroups, positive) for c in constants]
    best: Scores = {name: max(one[name] or 0.0 for one in each) for name in each[0]}
    return best | {"auroc": 0.5 if labels.min() < labels.max() else None}


def probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)


def auroc(chances: np.ndarray, labels: np.ndarray) -> float | None:
    """The chance that a class's own example outranks another, where a tie counts half."""
    present = np.unique(labels)
    if len(present) < 2:
        return None
    areas = []
    for label in [1] if chances.shape[1] == 2 else present:
        column, own = chances[:, label], labels == label
        ours, others = column[own], np.sort(column[~own])
        beaten = others.searchsorted(ours, "left") + others.searchsorted(ours, "right")
        areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas))
