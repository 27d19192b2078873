"""The metrics: how each is computed, which way is better, and how it is shown.

A subclass of `Metric` in this file is all that a new one takes. `analysis` reads the file too, so
it must not import torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

Scores = dict[str, float | None]
"""By the metric's name. None where it is undefined."""
NO_ANSWER = -1
LEAST_CHANCE = float(np.finfo(np.float64).eps)
"""As in scikit-learn, so that one sure mistake does not make the log loss infinite."""
PIECE_SIZE = 2**20
"""The most probabilities to hold at once."""


@dataclass(frozen=True)
class Answers:
    """A model's logits (n, classes) for some examples, beside the truth."""

    logits: Any
    """An array, or what has a `shape` and gives the array for a slice of the examples."""
    labels: np.ndarray
    subgroups: np.ndarray | None
    positive: bool
    """Whether class 1 is the one that the user looks for."""
    offsets: np.ndarray | int = 0
    """A final model adds these to the logits before it chooses the class."""

    @property
    def predicted(self) -> np.ndarray:
        return self._by_example[0]

    @property
    def chance_of_truth(self) -> np.ndarray:
        return self._by_example[1]

    @cached_property
    def correct(self) -> np.ndarray:
        return np.asarray(self.predicted == self.labels)

    @cached_property
    def _by_example(self) -> tuple[np.ndarray, np.ndarray]:
        predicted, of_truth = np.empty(len(self.labels), int), np.empty(len(self.labels))
        for rows, chosen, chances in self.pieces():
            predicted[rows] = chosen
            of_truth[rows] = chances[np.arange(len(chosen)), self.labels[rows]]
        return predicted, of_truth

    def pieces(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some examples at a time, with their predicted classes and their probabilities."""
        size = max(1, PIECE_SIZE // self.logits.shape[1])
        for rows in (slice(start, start + size) for start in range(0, len(self.labels), size)):
            logits = self.logits[rows]
            chosen, chances = (logits + self.offsets).argmax(1), probabilities(logits)
            if not (finite := np.isfinite(logits)).all():
                # argmax takes a NaN for the largest value. No answer is as wrong as can be.
                unanswered = ~finite.all(1)
                chosen[unanswered], chances[unanswered] = NO_ANSWER, 1
                chances[unanswered, self.labels[rows][unanswered]] = 0
            yield rows, chosen, chances

    def accuracy_by(self, groups: np.ndarray) -> np.ndarray:
        _, group = np.unique(groups, return_inverse=True)
        return np.bincount(group, self.correct) / np.bincount(group)


class Metric(ABC):
    """A score is what it computes. A figure is a score in the unit of the tables."""

    name: ClassVar[str]
    """In a spec."""
    title: ClassVar[str]
    """In a sentence."""
    meaning: ClassVar[str]
    """For the report's glossary."""
    greater_is_better: ClassVar[bool] = True
    is_share: ClassVar[bool] = True
    """Whether it lies from 0 to 1, and is shown in percent."""
    gains_from_balance: ClassVar[bool] = False
    """Whether it counts a rare class as much as a common one, so that training should too."""

    @abstractmethod
    def __call__(self, answers: Answers) -> float | None:
        """None where it is undefined."""

    def __str__(self) -> str:
        return self.title

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    @property
    def unit(self) -> str:
        return "%" if self.is_share else ""

    @property
    def in_unit(self) -> str:
        """To follow the name of a figure."""
        return " in %" if self.is_share else ""

    @property
    def digits(self) -> int:
        """The decimals of a figure."""
        return 1 if self.is_share else 3

    @property
    def margin(self) -> float:
        """Two figures that are surely this close count as the same."""
        return 1.0 if self.is_share else 0.01

    def merit(self, score: float) -> float:
        """A score or a figure, signed so that more is better."""
        return score if self.greater_is_better else -score

    def figure(self, score: float) -> float:
        return 100 * score if self.is_share else score

    def format(self, figure: float, sign: str = "") -> str:
        return f"{figure:{sign}z.{self.digits}f}"

    def shown(self, score: float | None) -> str:
        """As in 84.7%."""
        return "undefined" if score is None else self.format(self.figure(score)) + self.unit

    def points(self, difference: float, sign: str = "") -> str:
        """A difference of two figures, as in 1.5 points."""
        return self.format(difference, sign) + (" points" if self.is_share else "")


class Accuracy(Metric):
    name = title = "accuracy"
    meaning = "The share of right answers."

    def __call__(self, answers: Answers) -> float:
        return int(answers.correct.sum()) / len(answers.labels)


class BalancedAccuracy(Metric):
    name, title = "balanced_accuracy", "balanced accuracy"
    gains_from_balance = True
    meaning = (
        "The share of right answers within each class, averaged over the classes, so that a rare "
        "class counts as much as a common one."
    )

    def __call__(self, answers: Answers) -> float:
        return float(answers.accuracy_by(answers.labels).mean())


class F1(Metric):
    name, title = "f1", "F1"
    gains_from_balance = True
    meaning = (
        "Combines how many examples of a class are found with how many answers of that class are "
        "right."
    )

    def __call__(self, answers: Answers) -> float:
        labels, predicted, width = answers.labels, answers.predicted, answers.logits.shape[1]
        sizes = np.bincount(labels, minlength=width)
        given = np.bincount(predicted[predicted != NO_ANSWER], minlength=width)
        f1 = 2 * np.bincount(labels, answers.correct, width) / np.maximum(sizes + given, 1)
        return float(f1[1] if answers.positive else f1[sizes > 0].mean())


class AUROC(Metric):
    name, title = "auroc", "AUROC"
    gains_from_balance = True
    meaning = (
        "The chance that the model ranks an example of a class above one that is not of it. "
        "Guessing scores 50%, and a perfect model 100%."
    )

    def __call__(self, answers: Answers) -> float | None:
        pieces = ((rows, chances) for rows, _, chances in answers.pieces())
        return _auroc(pieces, answers.chance_of_truth, answers.labels, answers.logits.shape[1])


class WorstGroup(Metric):
    name, title = "worst_group", "worst-group accuracy"
    gains_from_balance = True
    meaning = (
        "The share of right answers in the class, or subgroup of a class, on which the model does "
        "worst."
    )

    def __call__(self, answers: Answers) -> float:
        subgroups = 0 if answers.subgroups is None else answers.subgroups
        groups = subgroups * answers.logits.shape[1] + answers.labels
        return float(answers.accuracy_by(groups).min())


class LogLoss(Metric):
    name, title = "log_loss", "log loss"
    meaning = (
        "How little probability the model gives to the true class: the mean of its negative "
        "logarithm. A perfect model scores 0, and a coin 0.693."
    )
    greater_is_better = is_share = False

    def __call__(self, answers: Answers) -> float:
        return float(-np.log(answers.chance_of_truth.clip(LEAST_CHANCE)).mean())


METRICS: dict[str, Metric] = {kind.name: kind() for kind in Metric.__subclasses__()}
ACCURACY = METRICS["accuracy"]


def score(
    logits: Any,
    labels: np.ndarray,
    subgroups: np.ndarray | None,
    positive: bool,
    offsets: np.ndarray | int = 0,
) -> Scores:
    answers = Answers(logits, labels, subgroups, positive, offsets)
    return {name: metric(answers) for name, metric in METRICS.items()}


def score_majority(labels: np.ndarray, subgroups: np.ndarray | None, positive: bool) -> Scores:
    """The best scores of giving all examples one answer: the classes' shares, or else class 1."""
    shares = np.bincount(labels, minlength=2) / len(labels)
    constants = [shares, np.array([0.0, 1.0])] if positive else [shares]
    logits = (np.log(one.clip(LEAST_CHANCE)) for one in constants)
    shape = len(labels), len(shares)
    each = [score(np.broadcast_to(one, shape), labels, subgroups, positive) for one in logits]
    return {
        name: max(
            (s for one in each if (s := one[name]) is not None), key=metric.merit, default=None
        )
        for name, metric in METRICS.items()
    }


def mean_of_defined(scores: Iterable[float | None]) -> float | None:
    """Over domains. AUROC is undefined for one whose examples all have one class."""
    defined = [score for score in scores if score is not None]
    return sum(defined) / len(defined) if defined else None


def probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)


def auroc(chances: np.ndarray, labels: np.ndarray) -> float | None:
    """The chance that a class's own example outranks another, where a tie counts half."""
    of_truth = chances[np.arange(len(labels)), labels.astype(int)]
    return _auroc([(slice(None), chances.copy())], of_truth, labels.astype(int), chances.shape[1])


def _auroc(
    pieces: Iterable[tuple[slice, np.ndarray]], of_truth: np.ndarray, labels: np.ndarray, width: int
) -> float | None:
    sizes = np.bincount(labels, minlength=width)
    if np.count_nonzero(sizes) < 2:
        return None
    ranked = np.array([1]) if width == 2 else np.flatnonzero(sizes)
    own = labels == 1 if width == 2 else slice(None)
    # Complex numbers sort by their real part first, so that one search serves all classes.
    ours = np.sort(_pairs(ranked.searchsorted(labels[own]), of_truth[own]))
    place, beaten = ours.real.astype(int), np.zeros(len(ours), int)
    for rows, chances in pieces:
        chances[np.arange(len(chances)), labels[rows]] = np.inf  # None beats its own class.
        others = _pairs(np.arange(len(ranked))[:, None], np.sort(chances.T[ranked])).ravel()
        beaten += others.searchsorted(ours, "left") + others.searchsorted(ours, "right")
        beaten -= 2 * place * len(chances)
    means = np.bincount(place, beaten) / sizes[ranked]
    return float(np.mean(means / (2 * (len(labels) - sizes[ranked]))))


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pairs = np.empty(second.shape, complex)
    pairs.real, pairs.imag = first, second
    return pairs
